"""What a buffer's `sample` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

    import numpy as np
    from numpy.typing import NDArray

_ONLY_IF = {
    "discount": "the buffer was made with discount=",
    "weights": "a PrioritizedReplayBuffer drew it",
    "mask": "it was drawn with length=",
}


class Batch:
    """Transitions side by side, with an attribute for each extra field too.

    B stands for (batch_size,), or (batches, batch_size) if `batches` was given. Sequences add an
    axis of their length after B, except to `ids` and `weights`, which are their first step's.
    """

    obs: Any
    """B + obs.shape, in a dict or tuple if the observation is one."""
    action: Any
    """B + action.shape"""
    reward: NDArray[np.float32]
    """B. The discounted sum over the k <= n_step steps that follow `obs` in its episode."""
    next_obs: Any
    """B + obs.shape, after those k steps."""
    terminated: NDArray[np.bool_]
    """B, of the last of those steps."""
    truncated: NDArray[np.bool_]
    """B, of the last of those steps."""
    discount: NDArray[np.float32]
    """B. What multiplies the value of `next_obs`: discount**k, or 0 if terminated."""
    mask: NDArray[np.bool_]
    """B + (length,). False where a sequence has ended, and every field is zero."""
    ids: NDArray[np.int64]
    """B. add_index * num_envs + env: from 0, and never reused."""
    weights: NDArray[np.float32]
    """B. Importance weights, of which the largest in each batch is 1."""

    def __init__(self, /, **fields: Any) -> None:
        vars(self).update(fields)

    def map(self, function: Callable[[Any], Any]) -> Batch:
        """A batch of `function(array)` for every array in this one."""
        return Batch(**_map(function, vars(self)))

    def to_torch(self, device: Any = None) -> Batch:
        """The same batch as PyTorch tensors. On the CPU they share its memory."""
        import torch

        return Batch.map(self, lambda array: torch.as_tensor(array, device=device))

    def __getattr__(self, name: str) -> Any:
        if name in _ONLY_IF:
            raise AttributeError(f"a batch has {name} only if {_ONLY_IF[name]}")
        raise AttributeError(f"this batch has no {name!r}, only {', '.join(vars(self))}")

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map(function, part) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_map(function, part) for part in tree)
    return function(tree)
