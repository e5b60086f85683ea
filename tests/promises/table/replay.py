from functools import partial

import numpy as np

import fastrl

from . import add, add_checkpoint, numbers
from .updates import ROLLOUT

SCREENS = np.arange(2 * 7 * 40).reshape(2, 7, 40) % 100
STACKS = np.stack([SCREENS[:, t : t + 2] for t in range(6)]).astype(np.float32)
STEPS = {"obs": STACKS[:-1], "action": np.ones((5, 2), int), "reward": ROLLOUT["rewards"]}
STEPS |= {"next_obs": STACKS[1:], "terminated": ROLLOUT["terminated"]}
STEPS |= {"truncated": ROLLOUT["truncated"]}
STORING = {"capacity": 8, "n_step": 2, "discount": 0.5, "frame_stack": 2, "stack_axis": 0}
STORING |= {"num_envs": 2, "autoreset_mode": "next_step", "resets": "announced", "seed": 0}
DRAWING = {"batch_size": 3, "batches": 2, "length": 2, "n_step": 3}


def filled(kind):
    buffer = kind(**STORING)
    return used(buffer) and buffer


def used(buffer):
    buffer.extend(**STEPS)
    return buffer.sample(4, length=2)


def long_windows(kind, long):
    size = 100_000 if long else 1000
    buffer, zeros = kind(size, discount=1, n_step=size, seed=0), np.zeros(size)
    buffer.extend(zeros, zeros, zeros, zeros, zeros, zeros)
    return {"self": buffer, "batch_size": size, "n_step": None}


def many_steps(long):
    zeros = np.zeros(2**25 if long else 2**14)
    return dict.fromkeys(STEPS, zeros) | {
        "self": fastrl.ReplayBuffer(8, seed=0),
        "terminated": np.zeros(len(zeros), bool),
        "truncated": np.zeros(len(zeros), bool),
    }


UNIFORM = partial(filled, fastrl.ReplayBuffer)
PRIORITIZED = partial(filled, fastrl.PrioritizedReplayBuffer)
add("replay.ReplayBuffer", STORING, then=used)
add("replay.PrioritizedReplayBuffer", STORING | {"alpha": 0.5, "epsilon": 0.125}, then=used)
add(
    "replay.ReplayBuffer.add",
    {"self": PRIORITIZED} | {name: column[0] for name, column in STEPS.items()},
    per_step=True,
    stores="obs next_obs",
)
add(
    "replay.ReplayBuffer.extend",
    {"self": UNIFORM, **STEPS},
    large=many_steps,
    stores="obs next_obs",
)
add(
    "replay.ReplayBuffer.sample",
    {"self": UNIFORM, **DRAWING},
    large=partial(long_windows, fastrl.ReplayBuffer),
)
add(
    "replay.ReplayBuffer.sample",
    {"self": UNIFORM, "batch_size": 3, "out": {"reward": np.zeros(3, np.float32)}},
    writes="out",
    per_step=True,
)
add(
    "replay.PrioritizedReplayBuffer.sample",
    {"self": PRIORITIZED, **DRAWING, "beta": 0.5},
    large=partial(long_windows, fastrl.PrioritizedReplayBuffer),
)
add("replay.PrioritizedReplayBuffer.sample", {"self": PRIORITIZED, "batch_size": 1}, per_step=True)
add("replay.ReplayBuffer.get", {"self": UNIFORM, "ids": np.array([8, 8]), "length": 2, "n_step": 3})
add(
    "replay.PrioritizedReplayBuffer.update_priorities",
    {"self": PRIORITIZED, "ids": np.array([0, 8, 9]), "errors": numbers(3)},
    per_step=True,
)
add("replay.ReplayBuffer.mark_reset", {"self": UNIFORM, "mask": np.array([True, False])})
add_checkpoint("replay.ReplayBuffer", UNIFORM, used)
add_checkpoint("replay.PrioritizedReplayBuffer", PRIORITIZED, used)
