"""Search over policies' parameters, and over game trees."""

from fastrl._base.public import publish
from fastrl.search import policies, trees
from fastrl.search.policies import *  # noqa: F403
from fastrl.search.trees import *  # noqa: F403

__all__: list[str] = []
__all__ += policies.__all__
__all__ += trees.__all__
publish(__name__)
