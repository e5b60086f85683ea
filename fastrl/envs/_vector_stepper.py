"""Turns a vector environment's results into true transitions, in each of its autoreset modes.

VectorEnvironment in csrc/bindings/envs_python.cpp calls it. Its `task` is the `Environment` that
translates observations, actions and masks.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorObservationWrapper
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags, Floats
from fastrl._core.envs import BadOutput
from fastrl.envs import _wrappers
from fastrl.envs._spaces import Box
from fastrl.envs._vector_masks import VectorMasks, column
from fastrl.envs.hold import Tracker
from fastrl.replay.autoreset import autoreset_mode_of, mode_name


class Tick(NamedTuple):
    """Where every copy stands after a call. An ended one has its final observation."""

    observation: NDArray[Any]
    mask: Flags | None
    reward: Floats
    terminated: Flags
    truncated: Flags
    begun: Flags  # Whether this call started the copy's episode.


class Stepper(Tracker):
    """Steps one vector environment, and remembers which of its copies have ended.

    Attributes:
        layers: All that someone could reset or step: its wrappers, and those of its copies.
        chain: The layers that an action passes on its way to the first copy, as far as is known.
        masks: What finds its masks, or None if they are ignored.
    """

    def __init__(self, env: Any, *, masks: bool) -> None:
        self._env, self._count, base = env, env.num_envs, env.unwrapped
        self._mode = _checked_mode(env)
        self._is_gymnasiums = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self.layers = self.chain = _wrappers.layers(env)
        if isinstance(base, SyncVectorEnv):
            self.chain = self.layers + _wrappers.layers(base.envs[0])
            self.layers = self.layers + [x for copy in base.envs for x in _wrappers.layers(copy)]
        elif isinstance(base, AsyncVectorEnv):  # Its own copies are in other processes.
            with contextlib.closing(base.env_fns[0]()) as sample:
                self.chain = self.layers + _wrappers.layers(sample)
        self.masks = VectorMasks(self.chain) if masks else None
        self._last: Tick | None = None  # None during a call, so that a failure forgets it.
        self._firsts: Any = None  # In same-step mode, the observations and masks after the resets.

    def forget(self) -> None:
        self._last = None

    def reset(self, task: Any, seeds: list[int]) -> Tick:
        """Start a new episode in every copy, from `seeds` if there are any."""
        self._last = None
        # Gymnasium's interface promises only that one seed is taken.
        seed = (seeds if self._is_gymnasiums else seeds[0]) if seeds else None
        observation, mask = self._read(task, *self._env.reset(seed=seed))
        no = np.zeros(self._count, bool)
        self._last = Tick(observation, mask, np.zeros(self._count), no, no, ~no)
        return self._last

    def restart(self, task: Any, truncated: Flags) -> Tick:
        """Start the episodes that need no step. `truncated` are the caller's flags."""
        last, self._last = self._last, None
        if last is None or np.count_nonzero(truncated != last.truncated):
            return self.reset(task, [])  # Few vector environments can reset only some copies.
        ended, no = last.terminated | last.truncated, np.zeros(self._count, bool)
        if self._mode == "next_step":
            self._last = last._replace(begun=no)
        else:
            firsts = self._firsts if self._mode == "same_step" else self._reset_ended(task, last)
            observation, mask = _merged(ended, firsts, last[:2])
            self._last = Tick(observation, mask, last.reward, no, no, ended)
        return self._last

    def step(self, task: Any, actions: NDArray[Any]) -> Tick:
        """Take the kernel's actions. A copy that is still ended is reset instead."""
        last, self._last = self._last, None
        if last is None:
            raise ValueError("step: the vector environment needs a reset first")
        idle, space = last.terminated | last.truncated, task.actions
        if isinstance(space, Box):
            actions = actions.reshape(self._count, -1)
        if any_idle := np.count_nonzero(idle):  # They ignore the action, but may check it.
            actions[idle] = np.clip(0, space.low, space.high) if isinstance(space, Box) else 0
        obs, reward, *flags, info = self._env.step(task._action_codec.decode(actions))

        with _as_bad_output():
            reward = checks.floats("reward", reward).reshape(self._count).copy()
            terminated, truncated = (
                checks.array("a flag", flag).astype(bool).reshape(self._count) for flag in flags
            )
        ended = terminated | truncated
        if any_idle:
            reward[idle] = 0
            if np.count_nonzero(ended & idle):
                raise BadOutput("a copy was not reset, though the autoreset_mode is next-step")
        seen = self._read(task, obs, info, terminated if self._mode != "same_step" else None)
        if np.count_nonzero(ended):
            finals = column(info, "final_obs", self._count)
            if (finals is not None) != (self._mode == "same_step"):
                has = "lacks" if finals is None else "has"
                raise BadOutput(f"info {has} 'final_obs', yet the autoreset_mode is {self._mode}")
            if finals is not None:
                self._firsts = seen
                seen = _merged(ended, self._finals(task, finals, info, ended, terminated), seen)
        self._last = Tick(seen[0], seen[1], reward, terminated, truncated, idle)
        return self._last

    def _read(self, task: Any, obs: Any, info: Any, terminated: Flags | None = None) -> Any:
        """The rows of observations and of masks."""
        with _as_bad_output():
            rows = task._observation_codec.encode_rows("obs", obs, self._count)
        return rows, self.masks and self.masks.read(task, obs, info, terminated)

    def _finals(self, task: Any, finals: Any, info: Any, ended: Flags, terminated: Flags) -> Any:
        """The same for the ended copies' last steps, which same-step mode puts in the info."""
        rows = np.zeros_like(self._firsts[0])
        with _as_bad_output():
            for i in np.flatnonzero(ended):
                rows[i] = task.encode_observation(finals[i], "info['final_obs']")
        return rows, self.masks and self.masks.read_final(task, finals, info, ended & ~terminated)

    def _reset_ended(self, task: Any, last: Tick) -> Any:
        ended = last.terminated | last.truncated
        firsts = self._read(task, *self._env.reset(options={"reset_mask": ended.copy()}))
        if not self._is_gymnasiums and (firsts[0] != last.observation)[~ended].any():
            raise BadOutput(
                "the vector environment ignored options['reset_mask'] and reset its running copies;"
                " give it another autoreset_mode"
            )
        return firsts


def _merged(where: Flags, these: Any, others: Any) -> tuple[NDArray[Any], Flags | None]:
    """The rows of observations and of masks from one pair where flagged, and else the other."""
    masks = [True if mask is None else mask for mask in (these[1], others[1])]
    mask = None if these[1] is others[1] is None else np.where(where[:, None], *masks)
    return np.where(where[:, None], these[0], others[0]), mask


def _checked_mode(env: Any) -> str:
    """The autoreset mode, unless Gymnasium would give wrong transitions in it."""
    if (stated := autoreset_mode_of(env)) is None:
        raise ValueError("env: a vector environment must state its metadata['autoreset_mode']")
    mode, base = mode_name(stated), env.unwrapped
    if mode == "next_step" and isinstance(base, AsyncVectorEnv) and not base.shared_memory:
        raise ValueError(
            "env: without shared_memory, an AsyncVectorEnv in next-step mode may drop the first"
            " action after a reset; turn that on, or give it another autoreset_mode"
        )
    for layer in _wrappers.layers(env) if mode == "same_step" else ():
        if type(layer).step is VectorObservationWrapper.step:
            raise ValueError(
                f"env: in same-step mode, {type(layer).__name__} leaves info['final_obs']"
                " unconverted; use another autoreset_mode, or wrap each copy"
            )
    return mode


@contextlib.contextmanager
def _as_bad_output() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, LookupError) as error:
        raise BadOutput(str(error)) from None
