"""Plays whole episodes under a fixed policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base import checks, memory
from fastrl._base.arrays import Floats
from fastrl.envs import Batch, Environment

_COPIES = 256  # Of a compiled environment, played together. A Python one has only itself.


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
    copies = _COPIES if env.compiled else 1
    for first in range(0, episodes, copies):
        totals = returns[first : first + copies]
        batch = Batch(env, len(totals), seed=seeds.spawn(1)[0], time_limit=time_limit)
        if env.endless and not batch.time_limit:
            raise ValueError("time_limit: is needed, as no episode of this env ever ends")
        running = np.ones(len(totals), bool)
        while running.any():
            # Copies that have finished play on, uncounted, until the last one has.
            if (batch.terminated | batch.truncated).any():
                batch.reset(only_ended=True)
            batch.step(policy(batch))
            totals += batch.reward * running
            running &= ~(batch.terminated | batch.truncated)
    return returns
