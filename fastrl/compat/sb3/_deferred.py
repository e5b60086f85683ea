"""The last action's distribution, for the scripts that look at it."""

import copy
import functools
from typing import Any

import torch


class Deferred:
    """Stands in for `action_dist.distribution`, which takes longer to build than a step takes.

    At its first use it builds that from `parameters`, the arrays for `proba_distribution`.
    """

    def __init__(self, action_dist: Any, *parameters: Any) -> None:
        self._action_dist, self._parameters = action_dist, parameters

    @functools.cached_property
    def _built(self) -> Any:
        tensors = map(torch.from_numpy, self._parameters)
        return copy.copy(self._action_dist).proba_distribution(*tensors).distribution

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # For `isinstance`.
        return type(self._built)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._built.__reduce_ex__(protocol)

    # With several choices it is a list.

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._built)

    def __getitem__(self, index: Any) -> Any:
        return self._built[index]
