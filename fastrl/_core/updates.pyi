from typing import Any, TypeAlias

from numpy.typing import NDArray

_Arrays: TypeAlias = tuple[NDArray[Any] | None, ...]

def estimate(estimator: int, rollout: _Arrays, /, *options: float) -> bool:
    """The arrays and options are in the order of their structs in csrc/updates/returns.h."""

def targets(batch: _Arrays, discount: float, /) -> bool: ...
