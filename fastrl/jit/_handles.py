"""Models and buffers in a form that an @njit function can take as an argument."""

import copyreg
import weakref
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from fastrl._numba import jitable
from fastrl.planning import MDP
from fastrl.replay import PrioritizedReplayBuffer, ReplayBuffer

Anchor = NDArray[np.uintp]


def _refuse_pickling(_: Any) -> NoReturn:
    raise TypeError("a handle cannot be pickled: send the model or buffer, and make a new handle")


class MDPHandle(NamedTuple):
    anchor: Anchor
    num_states: int


class ReplayHandle(NamedTuple):
    """Each field of a batch as an array of no rows, or a tuple of them, or None if it has none."""

    anchor: Anchor
    envs: tuple[int, ...]  # The axis of environments that a step has first, if any.
    obs: Any
    action: Any
    reward: Any
    flag: Any
    discount: Any
    weights: Any
    extras: Any


copyreg.pickle(MDPHandle, _refuse_pickling)
copyreg.pickle(ReplayHandle, _refuse_pickling)


def handle(source: MDP | ReplayBuffer) -> MDPHandle | ReplayHandle:
    """Make what an @njit function takes in place of a model or a buffer.

    Args:
        source: An MDP, or a replay buffer that knows its layout, from spaces or from one `add`.

    Returns:
        A handle, which keeps `source` alive. Pass it as an argument: it cannot be a global of the
        function, or be pickled.

    Example:
        >>> handle(fastrl.MDP([[[1.0]]], [[2.0]])).num_states
        1
    """
    if isinstance(source, MDP):
        return MDPHandle(_anchor(source), source.num_states)
    if not isinstance(source, ReplayBuffer):
        raise TypeError(f"source: must be an MDP or a replay buffer, not {type(source).__name__}")
    anchor = _anchor(source)
    # An empty batch has every field with no rows, in this order.
    fields = vars(source.get([], n_step=1))
    discount = fields.pop("discount", None)
    obs, action, floats, _, flag, _, *extras, _ = _as_tuples(fields)
    envs = () if source.num_envs is None else (source.num_envs,)
    weights = floats if isinstance(source, PrioritizedReplayBuffer) else None
    return ReplayHandle(
        anchor, envs, obs, action, np.empty(0), flag, discount, weights, tuple(extras)
    )


def _as_tuples(field: Any) -> Any:
    if isinstance(field, np.ndarray):
        return field
    return tuple(map(_as_tuples, field.values() if isinstance(field, dict) else field))


def _anchor(source: MDP | ReplayBuffer) -> Anchor:
    """An array of its own address and the source's, which keeps the source alive while it lives."""
    anchor = np.empty(2, np.uintp)
    anchor[:] = anchor.ctypes.data, source.handle
    weakref.finalize(anchor, id, source).atexit = False
    return anchor


@jitable
def address(anchor: Anchor) -> int:
    # Numba copies a global into the compiled code, where it may outlive the source or the process.
    if anchor[0] != anchor.ctypes.data:
        raise ValueError("a handle must reach an @njit function as an argument, not as a global")
    return anchor[1]
