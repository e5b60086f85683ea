"""Sends an environment to other threads, processes and machines."""

from __future__ import annotations

import functools
import pickle
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrl.envs import Batch, Box, Environment, as_environment

_PROBE_STEPS = 20
_MOST_LISTED = 2**20  # Actions. An integer Box with more is probed by amounts.
_this_thread = threading.local()


def is_factory(env: Any) -> bool:
    """Whether `env` is a function or a class that makes an environment."""
    return isinstance(env, type) or (callable(env) and not hasattr(env, "observation_space"))


def build(env: Any) -> Environment:
    """`as_environment`, which also takes a factory."""
    return as_environment(env() if is_factory(env) else env)


@dataclass(frozen=True)
class Parcel:
    """A pickled environment, or a pickled function that makes one."""

    data: bytes
    compiled: bool

    def fresh(self) -> Environment:
        """One that nothing has changed. A compiled one never changes, and so compiles once."""
        return _open_once(self.data) if self.compiled else build(pickle.loads(self.data))

    def kept(self) -> Environment:
        """One that this thread may have used before, and no other has."""
        if getattr(_this_thread, "data", None) != self.data:
            _this_thread.env = self.fresh()
            _this_thread.data = self.data
        return _this_thread.env


@functools.lru_cache(maxsize=8)
def _open_once(data: bytes) -> Environment:
    return build(pickle.loads(data))


def pack(source: Any, env: Environment) -> Parcel:
    """A parcel of `env`, which was built from `source`."""
    if env.compiled:
        return Parcel(pickle.dumps(env), True)

    import cloudpickle  # Comes with Gymnasium, and handles lambdas and a notebook's classes.

    if is_factory(source):
        return Parcel(cloudpickle.dumps(source), False)

    # Many environments pickle as their constructor's arguments, and so lose any later edit.
    advice = "give a function that makes it"
    original = _probe(env)
    try:
        parcel = Parcel(cloudpickle.dumps(env), False)
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise TypeError(f"env: cannot be pickled ({error}); {advice}") from error
    if _probe(parcel.kept()) != original and _probe(env) == original:
        raise ValueError(f"env: its pickled copy behaves differently; {advice}")
    return parcel


def _probe(env: Environment) -> list[Any]:
    """What the first steps of one seeded episode show."""
    if not isinstance(env.actions, Box) and env.actions.n > _MOST_LISTED:
        env = env._for_policies(True, amounts=True)
    batch, rng = Batch(env, seed=0), np.random.default_rng(0)
    seen: list[Any] = []
    batch.reset()
    while len(seen) < _PROBE_STEPS and not (batch.terminated[0] or batch.truncated[0]):
        if isinstance(env.actions, Box):
            batch.step(rng.normal(size=env.actions.size).clip(env.actions.low, env.actions.high))
        else:
            batch.step(rng.choice(np.flatnonzero(batch.mask)))
        seen.append((batch.observation.tobytes(), batch.reward.item()))
    return seen
