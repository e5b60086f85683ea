"""Replay for one environment, as one array per field. Resets are inferred from observations."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FIELDS = "obs", "action", "reward", "next_obs", "terminated", "truncated"
_DTYPES = {"reward": np.float32, "terminated": np.bool_, "truncated": np.bool_}


class ReplayBuffer:
    """The last `capacity` transitions. The one with a given id is in row `id % capacity`.

    Args:
        capacity, discount, n_step, seed: As in `fastrl.ReplayBuffer`.

    Example:
        >>> buffer = ReplayBuffer(8)
        >>> buffer.add(0, 0, 1.0, 1, False, False)
        >>> buffer.sample(2).reward.tolist()
        [1.0, 1.0]
    """

    def __init__(
        self, capacity: int, *, discount: float | None = None, n_step: int = 1, seed: Any = None
    ) -> None:
        self.capacity, self.n_step, self.discount = capacity, n_step, discount
        self.rng = np.random.default_rng(seed)
        self.arrays: dict[str, NDArray[Any]] = {}
        self.next_id = 0

    def __len__(self) -> int:
        return min(self.next_id, self.capacity)

    def add(self, *step: Any) -> None:
        """Store a transition.

        Args:
            *step: obs, action, reward, next_obs, terminated and truncated.

        Example:
            >>> buffer = ReplayBuffer(8)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> len(buffer)
            1
        """
        if not self.arrays:
            self._allocate(step)
        row = self.next_id % self.capacity
        for array, value in zip(self.arrays.values(), step, strict=True):
            array[row] = value
        self.next_id += 1

    def extend(self, *steps: Any) -> None:
        """Store consecutive transitions.

        Args:
            *steps: The arguments of `add`, each with a time axis first.

        Example:
            >>> buffer = ReplayBuffer(8)
            >>> buffer.extend(*np.zeros((6, 5)))
            >>> len(buffer)
            5
        """
        if not self.arrays:
            self._allocate([values[0] for values in steps])
        count = len(steps[0])
        rows = (self.next_id + np.arange(count)[-self.capacity :]) % self.capacity
        for array, values in zip(self.arrays.values(), steps, strict=True):
            array[rows] = values[-self.capacity :]
        self.next_id += count

    def get(self, ids: NDArray[np.int64]) -> SimpleNamespace:
        """Return the n-step transitions that start at these ids.

        Args:
            ids: As in `fastrl.ReplayBuffer.get`.

        Returns:
            A namespace with the fields of a `fastrl.replay.Batch`.

        Example:
            >>> buffer = ReplayBuffer(8)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> buffer.get(np.array([0])).next_obs.tolist()
            [1]
        """
        last, reward = ids, self._take("reward", ids)
        gamma = np.float64(self.discount or 0)
        for step in range(1, self.n_step):
            goes_on = self._goes_on(last)
            last = last + goes_on
            reward = reward + goes_on * gamma**step * self._take("reward", last)

        batch = {name: self._take(name, ids) for name in ("obs", "action")}
        batch |= {name: self._take(name, last) for name in ("next_obs", "terminated", "truncated")}
        if self.discount is not None:
            discount = np.where(batch["terminated"], 0, gamma ** (last - ids + 1))
            batch["discount"] = discount.astype(np.float32)
        return SimpleNamespace(**batch, reward=reward.astype(np.float32, copy=False), ids=ids)

    def sample(self, batch_size: int) -> SimpleNamespace:
        """Draw uniformly, with replacement.

        Args:
            batch_size: As in `fastrl.ReplayBuffer.sample`.

        Returns:
            A namespace with the fields of a `fastrl.replay.Batch`.

        Example:
            >>> buffer = ReplayBuffer(8)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> buffer.sample(2).ids.tolist()
            [0, 0]
        """
        return self.get(self.rng.integers(self.next_id - len(self), self.next_id, batch_size))

    def _take(self, name: str, ids: NDArray[np.int64]) -> NDArray[Any]:
        return self.arrays[name].take(ids % self.capacity, 0)

    def _goes_on(self, ids: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether the next row is stored, and belongs to the same episode."""
        ended = self._take("terminated", ids) | self._take("truncated", ids)
        same = self._take("next_obs", ids) == self._take("obs", ids + 1)
        return ~ended & (ids + 1 < self.next_id) & same.reshape(len(ids), -1).all(1)

    def _allocate(self, step: Any) -> None:
        for name, value in zip(_FIELDS, step, strict=True):
            value = np.asarray(value, _DTYPES.get(name))
            self.arrays[name] = np.zeros((self.capacity, *value.shape), value.dtype)


class PrioritizedReplayBuffer(ReplayBuffer):
    """A buffer that draws in proportion to priority, from a binary tree of sums.

    Args:
        capacity, discount, alpha, epsilon, n_step, seed: As in `fastrl.PrioritizedReplayBuffer`.

    Example:
        >>> buffer = PrioritizedReplayBuffer(8)
        >>> buffer.add(0, 0, 1.0, 1, False, False)
        >>> buffer.sample(2).reward.tolist()
        [1.0, 1.0]
    """

    def __init__(
        self,
        capacity: int,
        *,
        discount: float | None = None,
        alpha: float = 0.6,
        epsilon: float = 1e-6,
        n_step: int = 1,
        seed: Any = None,
    ) -> None:
        super().__init__(capacity, discount=discount, n_step=n_step, seed=seed)
        self.alpha, self.epsilon, self.largest = alpha, epsilon, 1.0
        self.depth = (capacity - 1).bit_length()
        self.tree = np.zeros(2 << self.depth)  # Node i has the children 2i and 2i + 1.

    def add(self, *step: Any) -> None:
        """Store a transition at the largest priority so far.

        Args:
            *step: obs, action, reward, next_obs, terminated and truncated.

        Example:
            >>> buffer = PrioritizedReplayBuffer(8)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> len(buffer)
            1
        """
        self.extend(*([value] for value in step))

    def extend(self, *steps: Any) -> None:
        """Store consecutive transitions at the largest priority so far.

        Args:
            *steps: The arguments of `add`, each with a time axis first.

        Example:
            >>> buffer = PrioritizedReplayBuffer(8)
            >>> buffer.extend(*np.zeros((6, 5)))
            >>> len(buffer)
            5
        """
        first = self.next_id
        super().extend(*steps)
        self._assign(np.arange(first, self.next_id), self.largest)

    def update_priorities(self, ids: NDArray[np.int64], errors: NDArray[Any]) -> None:
        """Set the priorities of those ids that are still stored.

        Args:
            ids, errors: As in `fastrl.PrioritizedReplayBuffer.update_priorities`.

        Example:
            >>> buffer = PrioritizedReplayBuffer(8, epsilon=0)
            >>> buffer.extend(*np.zeros((6, 2)))
            >>> buffer.update_priorities(np.array([0, 1]), np.array([0.0, 2.0]))
            >>> buffer.sample(3).ids.tolist()
            [1, 1, 1]
        """
        stored = ids >= self.next_id - self.capacity
        priorities = (np.abs(errors[stored]) + self.epsilon) ** self.alpha
        self.largest = priorities.max(initial=self.largest)
        self._assign(ids[stored], priorities)

    def sample(self, batch_size: int, *, beta: float = 0.4) -> SimpleNamespace:
        """Draw by priority, with replacement, and weight by importance.

        Args:
            batch_size, beta: As in `fastrl.PrioritizedReplayBuffer.sample`.

        Returns:
            A namespace with the fields of a `fastrl.replay.Batch`.

        Example:
            >>> buffer = PrioritizedReplayBuffer(8)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> buffer.sample(2).weights.tolist()
            [1.0, 1.0]
        """
        target, node = self.rng.random(batch_size) * self.tree[1], np.ones(batch_size, np.int64)
        for _ in range(self.depth):
            left = self.tree[2 * node]
            right = (target >= left) & (self.tree[2 * node + 1] > 0)
            target, node = target - right * left, 2 * node + right
        oldest = self.next_id - len(self)
        batch = self.get(oldest + (node - (1 << self.depth) - oldest) % self.capacity)
        weights = (len(self) * self.tree[node] / self.tree[1]) ** -beta
        batch.weights = (weights / weights.max()).astype(np.float32)
        return batch

    def _assign(self, ids: NDArray[np.int64], priorities: Any) -> None:
        node = (1 << self.depth) + ids % self.capacity
        self.tree[node] = priorities
        for _ in range(self.depth):
            node //= 2
            self.tree[node] = self.tree[2 * node] + self.tree[2 * node + 1]
