"""What a buffer's `sample` returns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags

_ONLY_IF = {
    "discount": "the buffer was made with discount=",
    "weights": "a PrioritizedReplayBuffer drew it",
    "mask": "it was drawn with length=",
}


class Batch:
    """Transitions side by side, which a buffer's `sample` and `get` return.

    B stands for (batch_size,), or (batches, batch_size) if `batches` was given. Sequences add an
    axis of their length after B, except to `ids` and `weights`, which are their first step's. Each
    extra field is an attribute too.

    Args:
        **fields: The arrays by name. Build a batch yourself to pass as `out`.

    Attributes:
        obs: B + obs.shape, in a dict or tuple if the observation is one.
        action: B + action.shape.
        reward: B, float32. The discounted sum over the k <= n_step steps that follow `obs`.
        next_obs: B + obs.shape, after those k steps.
        terminated: B, of the last of those steps.
        truncated: B, of the last of those steps.
        discount: B, float32. What multiplies the next value: discount**k, or 0 if terminated.
        mask: B + (length,). False where a sequence has ended, and every field is zero.
        ids: B, int64. add_index * num_envs + env: from 0, and never reused.
        weights: B, float32. Importance weights, of which the largest in each batch is 1.

    Example:
        >>> buffer = ReplayBuffer(100, discount=0.5)
        >>> buffer.add(0, 1, 3.0, 1, False, False)
        >>> batch = buffer.sample(2)
        >>> (batch.reward + batch.discount * 10).tolist()  # Targets, for a next value of 10.
        [8.0, 8.0]
    """

    obs: Any
    action: Any
    reward: NDArray[np.float32]
    next_obs: Any
    terminated: Flags
    truncated: Flags
    discount: NDArray[np.float32]
    mask: Flags
    ids: NDArray[np.int64]
    weights: NDArray[np.float32]

    def __init__(self, /, **fields: Any) -> None:
        vars(self).update(fields)

    def map(self, function: Callable[[Any], Any]) -> "Batch":
        """Apply a function to every array, including the parts of a dict or tuple.

        Args:
            function: Takes one array.

        Returns:
            A new batch of the results.

        Example:
            >>> Batch(obs={"x": np.zeros((8, 3))}, reward=np.zeros(8)).map(np.shape)
            Batch(obs={'x': (8, 3)}, reward=(8,))
        """
        return Batch(**map_tree(function, vars(self)))

    def to_torch(self, device: Any = None) -> "Batch":
        """Convert every array to a PyTorch tensor.

        Args:
            device: Where to put them. On the CPU, the default, they share this batch's memory.

        Returns:
            A new batch of tensors.

        Example:
            >>> Batch(reward=np.ones(2, np.float32)).to_torch().reward
            tensor([1., 1.])
        """
        import torch

        return Batch.map(self, lambda array: torch.as_tensor(array, device=device))

    def __getattr__(self, name: str) -> Any:
        if name in _ONLY_IF:
            raise AttributeError(f"a batch has {name} only if {_ONLY_IF[name]}")
        raise AttributeError(f"this batch has no {name!r}, only {', '.join(vars(self))}")

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each leaf of nested dicts and tuples."""
    if isinstance(tree, dict):
        return {key: map_tree(function, part) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_tree(function, part) for part in tree)
    return function(tree)
