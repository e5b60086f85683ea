"""A replay buffer from Numba code. A dict or tuple field is a tuple of its parts, in order."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._numba import c_table, cached
from fastrl._numba.fields import allocate, conform, flatten
from fastrl.jit._handles import ReplayHandle, address


class Sample(NamedTuple):
    """The fields of `fastrl.replay.Batch`. Those that the buffer cannot give are None."""

    obs: Any
    action: Any
    reward: NDArray[np.float32]
    next_obs: Any
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    discount: NDArray[np.float32] | None
    ids: NDArray[np.int64]
    weights: NDArray[np.float32] | None
    extras: tuple[Any, ...]


Batch = Sample  # The first release's pickles call it this.


@cached
def replay_size(buffer: ReplayHandle) -> int:
    """Count the transitions in a buffer, as `len` does.

    Args:
        buffer: Its handle.

    Returns:
        How many it holds.

    Example:
        >>> from numba import njit
        >>> buffer = fastrl.ReplayBuffer(9)
        >>> _ = buffer.add(0.5, 1, 2.0, 0.75, False, False)
        >>> njit(lambda replay: replay_size(replay))(handle(buffer))
        1
    """
    return c_table.count(c_table.REPLAY_SIZE, (address(buffer.anchor),))


@cached
def replay_add(
    buffer: ReplayHandle,
    obs: Any,
    action: Any,
    reward: Any,
    next_obs: Any,
    terminated: Any,
    truncated: Any,
    extras: Any = (),
) -> None:
    """Store one step, as `buffer.add` does. With `num_envs`, each argument has that axis first.

    Args:
        buffer: Its handle.
        obs, action, reward: The step. A dict or a tuple is a tuple of its parts, in order.
        next_obs: The true next observation, in every autoreset mode.
        terminated, truncated: Whether the episode has ended, or has been cut short.
        extras: The extra fields, in the order of `buffer.columns`.

    Example:
        >>> from numba import njit
        >>> buffer = fastrl.ReplayBuffer(9)
        >>> _ = buffer.add(0.5, 1, 2.0, 0.75, False, False)
        >>> njit(lambda replay: replay_add(replay, 0.75, 0, 1.0, 1.0, True, False))(handle(buffer))
        >>> len(buffer)
        2
    """
    envs = buffer.envs
    columns = (
        conform("obs", obs, buffer.obs, envs)
        + conform("next_obs", next_obs, buffer.obs, envs)
        + conform("action", action, buffer.action, envs)
        + conform("extras", extras, buffer.extras, envs)
    )
    (rewards,) = conform("reward", reward, buffer.reward, envs)
    (ended,) = conform("terminated", terminated, buffer.flag, envs)
    (cut,) = conform("truncated", truncated, buffer.flag, envs)
    c_table.call(c_table.REPLAY_ADD, (address(buffer.anchor), (1, columns, rewards, ended, cut)))


@cached
def replay_sample(buffer: ReplayHandle, batch_size: int, beta: float = 0.4) -> Sample:
    """Draw a batch, as `buffer.sample` does.

    Args:
        buffer: Its handle.
        batch_size: How many transitions.
        beta: The exponent of a prioritized buffer's importance weights.

    Returns:
        A named tuple of new arrays of `batch_size` rows, with the fields of a batch and `extras`.

    Example:
        >>> from numba import njit
        >>> buffer = fastrl.ReplayBuffer(9)
        >>> _ = buffer.add(0.5, 1, 2.0, 0.75, False, False)
        >>> njit(lambda replay: replay_sample(replay, 2).reward)(handle(buffer)).tolist()
        [2.0, 2.0]
    """
    rows: Any = np.int64(batch_size)
    if rows < 1 or rows != batch_size:
        raise ValueError("batch_size: must be an integer of at least 1")
    obs, next_obs = allocate(buffer.obs, rows), allocate(buffer.obs, rows)
    action, extras = allocate(buffer.action, rows), allocate(buffer.extras, rows)
    reward, ids = np.empty(rows, np.float32), np.empty(rows, np.int64)
    terminated, truncated = np.empty(rows, np.bool_), np.empty(rows, np.bool_)
    discount, weights = allocate(buffer.discount, rows), allocate(buffer.weights, rows)

    columns = flatten((obs, next_obs, action, extras))
    room = (rows, columns, reward, terminated, truncated, discount, ids, weights, None)
    options = (np.float64(beta), 0, 0, 0, None)
    c_table.call(c_table.REPLAY_SAMPLE, (address(buffer.anchor), room + options))
    return Sample(
        obs, action, reward, next_obs, terminated, truncated, discount, ids, weights, extras
    )


@cached
def replay_update_priorities(
    buffer: ReplayHandle, ids: NDArray[np.int64], errors: NDArray[Any]
) -> None:
    """Set the priorities of sampled transitions, as `buffer.update_priorities` does.

    Args:
        buffer: The handle of a prioritized buffer.
        ids: Those of a batch, (B,).
        errors: Its TD errors, (B,).

    Example:
        >>> from numba import njit
        >>> buffer = fastrl.PrioritizedReplayBuffer(9)
        >>> _ = buffer.add(0.5, 1, 2.0, 0.75, False, False)
        >>> update = njit(lambda replay, ids: replay_update_priorities(replay, ids, np.ones(2)))
        >>> update(handle(buffer), buffer.sample(2).ids)
    """
    rows = (len(ids),)
    clean_ids = conform("ids", ids, np.empty(0, np.int64), rows)[0]
    clean_errors = conform("errors", errors, buffer.reward, rows)[0]
    arguments = (address(buffer.anchor), len(ids), clean_ids, clean_errors)
    c_table.call(c_table.REPLAY_UPDATE_PRIORITIES, arguments)
