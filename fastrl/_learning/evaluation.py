"""Plays whole episodes under a fixed policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base import checks, memory
from fastrl._base.arrays import Floats
from fastrl.envs import Batch, Discrete, Environment
from fastrl.envs.internal import check_time_limit

_COPIES = 256  # Of a compiled environment, played together. A Python one has only itself.
# A greedy policy easily walks in circles, so without a time limit an episode this long is an error.
_LONGEST_EPISODE = 100_000


def play(
    env: Environment,
    policy: Callable[[Batch], ArrayLike],
    episodes: int,
    time_limit: int | None,
    seed: Any,
) -> Floats:
    """The undiscounted returns, where `policy` gives an action for each copy of a batch."""
    episodes = checks.integer("episodes", episodes, 1)
    returns = memory.zeros("episodes: a result of this size", episodes)
    seeds = np.random.SeedSequence(checks.random_state(seed))
    copies = _COPIES if env.compiled else env._copies if env._vector else 1
    limit = check_time_limit(time_limit) or env.time_limit
    for first in range(0, episodes, copies):
        totals = returns[first : first + copies]
        # A vector environment steps as a whole, and takes no limit but its own.
        count, own_limit = (copies, None) if env._vector else (len(totals), limit)
        batch = Batch(env, count, seed=seeds.spawn(1)[0], time_limit=own_limit)
        if env.endless and not limit:
            raise ValueError("time_limit: is needed, as no episode of this env ever ends")
        if not _play_one_each(batch, policy, totals, limit or _LONGEST_EPISODE) and not limit:
            raise ValueError(
                f"time_limit: is needed, as an episode has not ended in {_LONGEST_EPISODE} steps"
            )
    return returns


def _play_one_each(
    batch: Batch, policy: Callable[[Batch], ArrayLike], totals: Floats, steps: int
) -> bool:
    """Sum the rewards of an episode for each of `totals`, and return whether all have ended."""
    rewards, running = batch.reward[: len(totals)], np.ones(len(totals), bool)
    batch.reset()
    for _ in range(steps):
        batch.step(policy(batch))
        np.add(totals, rewards, totals, where=running)
        if np.count_nonzero(ended := batch.terminated | batch.truncated):
            running &= ~ended[: len(totals)]
            if not running.any():
                return True
            batch.reset(only_ended=True)  # Those that have finished play on, uncounted.
    return False


def alike(env: Environment, other: Environment) -> bool:
    """Whether a policy for one serves the other, as between a built-in task and Gymnasium's."""
    ours, theirs = _meaning(env), _meaning(other)
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-6 * (a.dtype.kind == "f"), atol=0)
        for a, b in zip(map(np.array, ours), map(np.array, theirs), strict=True)
    )


def _meaning(env: Environment) -> list[Any]:
    """The numbers that say what entries stand for. The bounds of observations only describe."""
    numbers = [*getattr(env, "edges", [])]
    for space, codec in env._sides():
        if isinstance(space, Discrete):
            numbers += [space.counts, codec.first if codec else [0] * space.size]
        else:
            numbers += [space.size]
    return numbers + (
        [] if isinstance(env.actions, Discrete) else [env.actions.low, env.actions.high]
    )
