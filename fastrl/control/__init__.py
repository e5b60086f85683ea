"""Riccati solves, and the controllers and estimators built on them."""

from fastrl._base.public import publish
from fastrl.control import ilqr, learning, mpc, riccati
from fastrl.control.ilqr import *  # noqa: F403
from fastrl.control.learning import *  # noqa: F403
from fastrl.control.mpc import *  # noqa: F403
from fastrl.control.riccati import *  # noqa: F403

__all__: list[str] = []
__all__ += ilqr.__all__
__all__ += learning.__all__
__all__ += mpc.__all__
__all__ += riccati.__all__
publish(__name__)
