"""A compiled environment as a `gymnasium.Env`."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags
from fastrl.envs._batch import Batch
from fastrl.envs._codecs import Codec
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Box, Discrete, Space


class MasklessView(gymnasium.Env[Any, Any]):
    """One running copy of a compiled environment. `state` is its live state, and can be written.

    A space that was given as Gymnasium's stays as it is, and any other vector is float32.
    """

    def __init__(self, env: Environment) -> None:
        self._batch = Batch(env, seed=0)
        self.observation_space = gymnasium_space(env.observations, env._observation_codec)
        self.action_space = gymnasium_space(env.actions, env._action_codec)
        remake: Any = env.to_gymnasium
        self.spec = EnvSpec("fastrl/Compiled", remake, max_episode_steps=env.time_limit)
        self._seeded_from: np.random.Generator | None = None

    @property
    def state(self) -> NDArray[Any]:
        return self._batch.state[0]

    @state.setter
    def state(self, state: Any) -> None:
        whole = self._batch.state.dtype.kind != "f"
        self._batch.state[0] = (checks.integers if whole else checks.floats)("state", state)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options:
            raise ValueError(f"options: are not taken, unlike {options}; write `state` after reset")
        super().reset(seed=seed)
        if self._seeded_from is not self.np_random:
            self._batch.seed(self.np_random.integers(2**63))
            self._seeded_from = self.np_random
        self._batch.reset()
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch = self._batch
        if batch.terminated[0] or batch.truncated[0]:
            raise gymnasium.error.ResetNeeded("step: no episode is running, so call reset first")
        codec = batch.env._action_codec
        if codec and not codec.plain_index:
            action = codec.to_kernel("action", action)
        played = {}
        if batch.core.masked and self._is_forbidden(action):
            action = int(batch.mask[0].argmax())
            played["action"] = batch.env.decode_action(action)
        batch.step(action)
        outcome = batch.reward.item(), batch.terminated.item(), batch.truncated.item()
        return self._observation(), *outcome, self._info() | played

    def __reduce__(self) -> Any:
        """Pickle as a call of `to_gymnasium`, with the batch's state in place of the batch."""
        attributes: Any = self.__getstate__()
        return self._batch.env.to_gymnasium, (), attributes | {"_batch": self._batch.get_state()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        batch = attributes["_batch"]
        if not isinstance(batch, Batch):  # A pickle from an earlier version holds the batch itself.
            self._batch.set_state(batch)
            batch = self._batch
        vars(self).update(attributes, _batch=batch)

    def _is_forbidden(self, action: Any) -> bool:
        """Whether the mask forbids it. The batch refuses an action that is not one of the space."""
        self._batch._update_mask()
        mask, index = self._batch.mask[0], checks.integers("action", action)
        return index.size == 1 and 0 <= index.item() < len(mask) and not mask[index.item()]

    def _observation(self) -> Any:
        return observations_of(self._batch.env, self._batch.observation[0])

    def _info(self) -> dict[str, Any]:
        batch = self._batch
        return {"action_mask": batch.mask[0].astype(np.int8)} if batch.core.masked else {}


class GymnasiumView(MasklessView):
    """The view for discrete actions. A mask is in `info["action_mask"]` and `action_masks()`.

    Gymnasium lets an agent ignore it, so a forbidden action is played as the first allowed one,
    which leaves the optimal values as they are. `info["action"]` then says which that was.
    """

    def action_masks(self) -> Flags | None:
        """A flag per value of each axis, as sb3-contrib takes them."""
        batch, actions = self._batch, self._batch.env.actions
        if not isinstance(actions, Discrete):  # The first release pickled all views as this class.
            return None
        batch._update_mask()
        return batch.mask[0].copy() if batch.core.masked else np.ones(sum(actions.counts), bool)


def observations_of(env: Environment, entries: NDArray[Any]) -> Any:
    """One copy's entries as a member of `gymnasium_space`, or rows of them as a batch."""
    codec, space = env._observation_codec, env.observations
    if codec and len(codec.first):
        return codec.assemble(entries + codec.first)
    if codec:
        obs = codec.assemble(entries)
        if isinstance(obs, np.ndarray) and obs.dtype.kind != "f":
            fits = obs.reshape(entries.shape) == entries
            checks.require("obs", entries, fits, f"must fit {obs.dtype}")
        return obs
    if isinstance(space, Box):
        return entries.astype(np.float32)
    if space.size > 1:
        return entries.copy()
    return entries.item() if entries.ndim == 1 else entries.flatten()


def gymnasium_space(space: Space, codec: Codec | None) -> gymnasium.Space[Any]:
    if codec:
        return copy.deepcopy(codec.given)  # A space has a generator of its own.
    if isinstance(space, Box):
        with np.errstate(over="ignore"):
            return gymnasium.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
    if space.size == 1:
        return gymnasium.spaces.Discrete(space.n)
    return gymnasium.spaces.MultiDiscrete(list(space.counts))
