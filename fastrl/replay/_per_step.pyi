from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from fastrl._core.replay import Storage
from fastrl.replay._batch import Batch
from fastrl.replay._layout import Layout, Trees
from fastrl.replay._options import Options

_Info: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
_T = TypeVar("_T")

class WritesPaused(Generic[_T]):
    def __init__(self, storage: Storage, describe: Callable[[], _T]) -> None: ...
    def __enter__(self) -> _T: ...
    def __exit__(self, *error: object) -> None: ...

class BufferBase:
    _options: Options
    _seed: list[int]
    _declared: Trees
    _layout: Layout | None
    _storage: Storage | None
    def _attach(self, options: Options, layout: Layout, storage: Storage) -> bool: ...
    def __len__(self) -> int: ...
    def add(
        self,
        obs: Any,
        action: Any,
        reward: ArrayLike,
        next_obs: Any,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        info: _Info | None = None,
        **extras: Any,
    ) -> None:
        """Store one step, over the oldest if the buffer is full.

        With `num_envs`, every array has that axis first.

        Args:
            obs: The observation: an array of any shape and dtype, or a nested dict of them.
            action: The action taken, in the same kind of form.
            reward: A finite number, stored as float32.
            next_obs: The observation that followed.
            terminated: Whether the episode ended, so that nothing is bootstrapped from `next_obs`.
            truncated: Whether it was cut short, as by a time limit.
            info: The step's, as a dict or a list of one for each environment. The "same_step"
                autoreset mode takes final observations from it.
            **extras: Further fields, which must then come with every step.

        Raises:
            ValueError: A value does not fit the layout, the environment has overwritten `obs`, or
                the step could be a transition or a reset. Nothing is stored.

        Example:
            >>> buffer = ReplayBuffer(100)
            >>> buffer.add([0.0, 0.0], 1, 0.5, [0.0, 1.0], False, False, log_prob=-0.7)
            >>> buffer.sample(2).log_prob.tolist()
            [-0.7, -0.7]
        """
    def extend(
        self,
        obs: Any,
        action: Any,
        reward: ArrayLike,
        next_obs: Any,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        info: Sequence[_Info] | None = None,
        **extras: Any,
    ) -> None:
        """Store T consecutive steps, as T calls of `add` would.

        Args:
            obs, action, reward, next_obs, terminated, truncated: As in `add`, each with a time axis
                first: (T, ...), or with `num_envs` (T, num_envs, ...).
            info: A list of the T steps' infos.
            **extras: Further fields, each with the time axis too.

        Raises:
            ValueError: As in `add`.

        Example:
            >>> buffer, cells, no = ReplayBuffer(100), np.arange(4), np.zeros(3, bool)
            >>> buffer.extend(cells[:-1], [1, 1, 1], [0, 0, 5], cells[1:], no, no)
            >>> len(buffer)
            3
        """
    def sample(
        self,
        batch_size: int,
        *,
        batches: int | None = None,
        length: int | None = None,
        n_step: int | None = None,
        out: Batch | Mapping[str, Any] | None = None,
    ) -> Batch:
        """Draw transitions uniformly, with replacement.

        Args:
            batch_size: How many to draw.
            batches: Draw this many batches, along a new first axis.
            length: Return sequences of this many steps, along a new axis, with a `mask` that is
                false once one has ended.
            n_step: Use this in place of the buffer's.
            out: A `Batch` or dict of arrays or CPU tensors to fill. Fields that it lacks are made.

        Returns:
            A `Batch`, whose arrays have an axis of `batch_size` first. It is `out` if that is one.

        Raises:
            ValueError: The buffer is empty, or `out` does not fit.

        Example:
            >>> buffer = ReplayBuffer(100)
            >>> buffer.add(np.zeros(3), 1, 0.5, np.ones(3), False, False)
            >>> buffer.sample(32).obs.shape, buffer.sample(32, length=8).obs.shape
            ((32, 3), (32, 8, 3))
        """
    def get(
        self,
        ids: ArrayLike,
        *,
        length: int | None = None,
        n_step: int | None = None,
        out: Batch | Mapping[str, Any] | None = None,
    ) -> Batch:
        """Return chosen transitions, in the form that `sample` gives.

        Args:
            ids: Which ones, (B,), from a batch's or the buffer's `ids`.
            length: Return sequences of this many steps, along a new axis, with a `mask` that is
                false once one has ended.
            n_step: Use this in place of the buffer's.
            out: A `Batch` or dict of arrays or CPU tensors to fill. Fields that it lacks are made.

        Returns:
            A `Batch`, whose arrays have an axis of B first.

        Raises:
            IndexError: An id was never added, has been overwritten, or is an environment's reset.

        Example:
            >>> buffer = ReplayBuffer(100, discount=0.5)
            >>> for t in range(3):
            ...     buffer.add(t, 0, 1.0, t + 1, False, False)
            >>> buffer.get(buffer.ids, n_step=3).reward.tolist()
            [1.75, 1.5, 1.0]
        """

class PrioritizedBase(BufferBase):
    def sample(
        self,
        batch_size: int,
        *,
        beta: float = 0.4,
        batches: int | None = None,
        length: int | None = None,
        n_step: int | None = None,
        out: Batch | Mapping[str, Any] | None = None,
    ) -> Batch:
        """Draw transitions in proportion to their priorities, with replacement.

            weight = (len(buffer) * probability) ** -beta, over the largest in its batch

        Args:
            batch_size: How many to draw. A sequence is drawn by the priority of its first step.
            beta: From 0 to 1. At 1 the weights fully correct for the unequal draws.
            batches: Draw this many batches, along a new first axis.
            length: Return sequences of this many steps, along a new axis, with a `mask` that is
                false once one has ended.
            n_step: Use this in place of the buffer's.
            out: A `Batch` or dict of arrays or CPU tensors to fill. Fields that it lacks are made.

        Returns:
            A `Batch` with importance `weights`, and the `ids` to pass to `update_priorities`.

        Raises:
            ValueError: The buffer is empty, every priority is 0, or `out` does not fit.

        Example:
            >>> buffer = PrioritizedReplayBuffer(100)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> buffer.sample(2, beta=0.5).weights.tolist()
            [1.0, 1.0]
        """
    def update_priorities(self, ids: ArrayLike, errors: ArrayLike) -> None:
        """Set the priorities of `ids` to (|errors| + epsilon) ** alpha.

        An id that has been overwritten since it was drawn is skipped. Of repeats, the last counts.

        Args:
            ids: A batch's `ids`, of any shape.
            errors: Their TD errors, of the same shape, or with a last axis of 1.

        Raises:
            ValueError: An error is not finite. Nothing changes.
            IndexError: An id was never added. Nothing changes.

        Example:
            >>> buffer = PrioritizedReplayBuffer(100, alpha=1, epsilon=0)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> buffer.update_priorities(buffer.sample(1).ids, [-3.0])
            >>> buffer.priorities.tolist()
            [3.0]
        """
