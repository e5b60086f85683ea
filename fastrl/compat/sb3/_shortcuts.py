"""Quicker ways through the original's bookkeeping, which would outlast a small network's work.

Each leaves what the original's way leaves, and is taken only for the original's own classes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from operator import attrgetter
from types import MethodType
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

from fastrl.compat.sb3._stock import is_original

_IMMUTABLE = {bool, int, float, str, np.bool_, np.int64, np.float32, np.float64}
_columns = attrgetter(
    "observations", "actions", "next_observations", "rewards", "dones", "timeouts"
)


@contextmanager
def quick_steps(env: Any) -> Iterator[None]:
    """Spare a DummyVecEnv its deep copies, which take as long as a step of a small environment."""
    while isinstance(env, VecEnvWrapper):
        env = env.venv
    if type(env) is DummyVecEnv and env.keys == [None] and is_original(env.step_wait):
        env.step_wait = MethodType(step_wait, env)  # Pickle goes by name, and finds the original's.
        try:
            yield
        finally:
            vars(env).pop("step_wait", None)
    else:
        yield


def step_wait(venv: Any) -> tuple[Any, Any, Any, list[Any]]:
    observations, rewards, dones = venv.buf_obs[None], venv.buf_rews, venv.buf_dones
    for index, env in enumerate(venv.envs):
        obs, rewards[index], terminated, truncated, info = env.step(venv.actions[index])
        info["TimeLimit.truncated"] = truncated and not terminated
        dones[index] = done = terminated or truncated
        if done:
            info["terminal_observation"] = obs
            obs, venv.reset_infos[index] = env.reset()
        observations[index], venv.buf_infos[index] = obs, info
    return observations.copy(), rewards.copy(), dones.copy(), list(map(_copied, venv.buf_infos))


def _copied(info: Any) -> Any:
    is_flat = type(info) is dict and _IMMUTABLE.issuperset(map(type, info.values()))
    return info.copy() if is_flat else deepcopy(info)


def adder(buffer: Any) -> Any:
    """A rollout buffer's `add`, without its copies of tensors."""
    is_stock = type(buffer) is RolloutBuffer and is_original(buffer.add)
    return MethodType(_add, buffer) if is_stock else buffer.add


def _add(buffer: Any, *step: Any) -> None:
    obs, actions, rewards, starts, values, log_probs = step
    at = buffer.pos
    buffer.observations[at] = obs.reshape(buffer.observations.shape[1:])
    buffer.actions[at] = actions.reshape(buffer.actions.shape[1:])
    buffer.rewards[at], buffer.episode_starts[at] = rewards, starts
    buffer.values[at] = values.numpy(force=True).ravel()
    buffer.log_probs[at] = log_probs.numpy(force=True)
    buffer.pos, buffer.full = at + 1, at + 1 == buffer.buffer_size


def is_plain(buffer: Any) -> bool:
    """Whether a replay buffer suits `draw_columns`."""
    return (
        type(buffer) is ReplayBuffer
        and not buffer.optimize_memory_usage
        and is_original(buffer.sample)
        and is_original(buffer._get_samples)
    )


def draw_columns(buffer: Any, size: int) -> list[Any]:
    """The rows that `buffer.sample(size)` would draw."""
    slots = np.random.randint(buffer.size(), size=size)  # noqa: NPY002
    if buffer.n_envs > 1:
        slots = slots * buffer.n_envs + np.random.randint(buffer.n_envs, size=size)  # noqa: NPY002
    return [array.reshape(-1, *array.shape[2:]).take(slots, axis=0) for array in _columns(buffer)]


def intercept_mode(policy: Any, set_flags: Any) -> None:
    """Hand the next call of the policy's `set_training_mode` to `set_flags`.

    The original's `collect_rollouts` starts with that call, so no user code sees this.
    """

    def set_once(mode: bool) -> None:
        del policy.__dict__["set_training_mode"]
        set_flags(mode)

    policy.__dict__.setdefault("set_training_mode", set_once)
