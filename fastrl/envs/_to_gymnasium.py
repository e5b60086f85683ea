"""A compiled environment as a `gymnasium.Env`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from fastrl.envs._batch import Batch
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Box, Space


class GymnasiumView(gymnasium.Env[Any, Any]):
    """Vectors are float32, as Gymnasium's own are. `state` is the live state, and can be written.

    A mask is in `info["action_mask"]` and `action_masks()`. Gymnasium lets an agent ignore it, so
    a forbidden action is played as the first allowed one, which leaves the optimal values as they
    are. `info["action"]` then says which that was.
    """

    def __init__(self, env: Environment) -> None:
        self._batch = Batch(env, seed=0)
        self.observation_space = _translate(env.observations)
        self.action_space = _translate(env.actions)
        remake: Any = env.to_gymnasium
        self.spec = EnvSpec("fastrl/Compiled", remake, max_episode_steps=env.time_limit)
        self._seeded_from: np.random.Generator | None = None

    @property
    def state(self) -> NDArray[Any]:
        return self._batch.state[0]

    @state.setter
    def state(self, state: Any) -> None:
        self._batch.state[0] = state

    def action_masks(self) -> NDArray[np.bool_]:
        return self._batch.mask[0].copy()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._seeded_from is not self.np_random:
            self._batch.seed(self.np_random.integers(2**63))
            self._seeded_from = self.np_random
        self._batch.reset()
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, played = self._batch, {}
        if batch.terminated[0] or batch.truncated[0]:
            raise gymnasium.error.ResetNeeded("step: no episode is running, so call reset first")
        if batch.core.masked and self.action_space.contains(action) and not batch.mask[0, action]:
            action = played["action"] = int(batch.mask[0].argmax())
        batch.step(action)
        outcome = batch.reward.item(), batch.terminated.item(), batch.truncated.item()
        return self._observation(), *outcome, self._info() | played

    def _observation(self) -> Any:
        entries = self._batch.observation[0]
        if isinstance(self.observation_space, gymnasium.spaces.Discrete):
            return entries.item()
        return entries.astype(self.observation_space.dtype)

    def _info(self) -> dict[str, Any]:
        batch = self._batch
        return {"action_mask": batch.mask[0].astype(np.int8)} if batch.core.masked else {}


def _translate(space: Space) -> gymnasium.Space[Any]:
    if isinstance(space, Box):
        with np.errstate(over="ignore"):
            return gymnasium.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
    if space.size == 1:
        return gymnasium.spaces.Discrete(space.n)
    return gymnasium.spaces.MultiDiscrete(list(space.counts))
