"""A replay buffer from Numba code. A dict or tuple field is a tuple of its parts, in order."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._numba.cache import cached
from fastrl.jit import _table
from fastrl.jit._fields import allocate, conform, flatten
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


@cached
def replay_size(buffer: ReplayHandle) -> int:
    """`len(buffer)`."""
    return _table.count(_table.REPLAY_SIZE, (address(buffer.anchor),))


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
    """`buffer.add`, with any extra fields in a tuple. `next_obs` is the true one, in every mode."""
    envs = buffer.envs
    columns = (
        conform("obs", obs, buffer.obs, envs)
        + conform("next_obs", next_obs, buffer.obs, envs)
        + conform("action", action, buffer.action, envs)
        + conform("extras", extras, buffer.extras, envs)
    )
    steps = (
        1,
        columns,
        conform("reward", reward, buffer.reward, envs)[0],
        conform("terminated", terminated, buffer.flag, envs)[0],
        conform("truncated", truncated, buffer.flag, envs)[0],
    )
    _table.call(_table.REPLAY_ADD, (address(buffer.anchor), steps))


@cached
def replay_sample(buffer: ReplayHandle, batch_size: int, beta: float = 0.4) -> Sample:
    """`buffer.sample`: a named tuple of new arrays of `batch_size` rows."""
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
    _table.call(_table.REPLAY_SAMPLE, (address(buffer.anchor), room + options))
    return Sample(
        obs, action, reward, next_obs, terminated, truncated, discount, ids, weights, extras
    )


@cached
def replay_update_priorities(
    buffer: ReplayHandle, ids: NDArray[np.int64], errors: NDArray[Any]
) -> None:
    """`buffer.update_priorities`, on two arrays of shape (B,)."""
    rows = (len(ids),)
    clean_ids = conform("ids", ids, np.empty(0, np.int64), rows)[0]
    clean_errors = conform("errors", errors, buffer.reward, rows)[0]
    arguments = (address(buffer.anchor), len(ids), clean_ids, clean_errors)
    _table.call(_table.REPLAY_UPDATE_PRIORITIES, arguments)
