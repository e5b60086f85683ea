"""The parts of an agent's checkpoint that are not networks: its loop's counters, and its buffer."""

import numpy as np

from fastrl._base import checks
from fastrl._core import deep
from fastrl._learning import NEVER, State
from fastrl.replay import ReplayBuffer


def loop_state(loop: deep.Loop, next_id: int) -> State:
    """Copies of the loop's counters. `next_id` is the buffer's, which ties the two together."""
    return {
        "random": loop.random.copy(),
        "progress": np.array([loop.updates, loop.updates_due, next_id]),
        "loss": np.array(loop.loss),
        "streaks": np.array([loop.target_age, loop.limit.overruns]),
        "offline": np.array([loop.idle_updates, loop.first_unclipped]),
        "value_scale": np.array(loop.limit.scale),
    }


def restore_loop(loop: deep.Loop, saved: State) -> int:
    """The inverse of `loop_state`. Returns the `next_id` that the saved buffer must have."""

    def counts(name: str) -> list[int]:
        return [checks.integer(name, count, 0, NEVER) for count in saved[name]]

    loop.updates, loop.updates_due, next_id = counts("progress")
    loop.loss, loop.first_unclipped = float(saved["loss"]), next_id
    if "streaks" in saved:  # The first release saved none of these.
        loop.idle_updates, loop.first_unclipped = counts("offline")
        loop.target_age, loop.limit.overruns = counts("streaks")
        loop.limit.scale = checks.number("value_scale", saved["value_scale"].item(), 0)
    loop.random[:] = saved["random"]
    if not loop.random.any():
        raise ValueError("its random state is all zeros")
    return next_id


def require_same_layout(saved: ReplayBuffer, new: ReplayBuffer) -> None:
    """Refuse a saved buffer that differs from a new agent's, whose layout the kernels rely on."""
    for name, ours in vars(new._options).items():
        # A buffer of format 1 does not name its `resets`, and infers them too.
        if name != "resets" and (theirs := getattr(saved._options, name)) != ours:
            raise ValueError(f"{name}: is {theirs} in the saved buffer, so cannot be {ours}")
    theirs, ours = ([(c.name, c.shape, c.dtype) for c in b.columns] for b in (saved, new))
    if theirs != ours:
        raise ValueError("env: its spaces differ from those of the saved buffer")
