"""A compiled environment as a `gymnasium.vector.VectorEnv`."""

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags
from fastrl.envs._batch import Batch
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Discrete
from fastrl.envs._to_gymnasium import gymnasium_space, observations_of
from fastrl.replay.autoreset import mode_name


class VectorView(VectorEnv[Any, Any, Any]):
    """Copies of a compiled environment, which give what `SyncVectorEnv` would of single views.

    `state` is their live state, and can be written in place.
    """

    def __init__(self, env: Environment, num_envs: int, mode: Any) -> None:
        self.num_envs = count = checks.integer("num_envs", num_envs, 1)
        self.autoreset_mode = AutoresetMode[mode_name(mode).upper()]
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self._env = env
        self._batch = Batch(env._for_policies(True, amounts=True), count)  # As for a single view.
        self.single_observation_space = gymnasium_space(env.observations, env._observation_codec)
        self.single_action_space = gymnasium_space(env.actions, env._action_codec)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self._started = np.zeros(count, bool)  # Whether each copy has had its first reset.

    @property
    def state(self) -> NDArray[Any]:
        return self._batch.state

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset all copies, or those in `options["reset_mask"]`.

        `seed` has a seed or None for each copy, or is one seed, to which each adds its number.
        """
        batch, count, options = self._batch, self.num_envs, dict(options or {})
        chosen = checks.flags("reset_mask", options.pop("reset_mask", np.ones(count, bool)))
        if options:
            raise ValueError(f"options: only reset_mask is taken, unlike {options}")
        if chosen.shape != (count,):
            raise ValueError(f"reset_mask: must have shape ({count},), not {chosen.shape}")
        if seed is not None:
            self._seed(seed, chosen)
        others = batch.terminated & ~chosen, batch.truncated & ~chosen
        batch.terminated[:], batch.truncated[:] = False, chosen
        try:
            batch.reset(only_ended=True)
        finally:
            batch.terminated |= others[0]
            batch.truncated |= others[1]
        self._started |= chosen
        return self._observations(), self._info(chosen)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        batch, mode = self._batch, self.autoreset_mode
        if np.count_nonzero(self._started) < self.num_envs:
            raise gymnasium.error.ResetNeeded("step: no episode is running, so call reset first")
        actions, played = self._kernel_actions(actions), None
        if batch.core.masked:
            actions, played = self._allowed(actions)
        batch._step(actions, autoreset=mode is AutoresetMode.NEXT_STEP)
        outcome = batch.reward.copy(), batch.terminated.copy(), batch.truncated.copy()
        if mode is AutoresetMode.SAME_STEP and np.count_nonzero(ended := outcome[1] | outcome[2]):
            info = self._reset_ended(ended, played)
        else:
            info = self._info(True, played)
        return self._observations(), *outcome, info

    def action_masks(self) -> Flags | None:
        """A row for each copy of what the single view gives, or None if it has no such method."""
        batch, actions = self._batch, self._batch.env.actions
        if not isinstance(actions, Discrete):
            return None
        batch._update_mask()
        if batch.core.masked:
            return batch.mask.copy()
        return np.ones((self.num_envs, sum(actions.counts)), bool)

    def __reduce__(self) -> Any:
        options = {"num_envs": self.num_envs, "autoreset_mode": self.autoreset_mode}
        remake: Any = self._env.to_gymnasium
        attributes: Any = self.__getstate__()
        attributes = attributes | {"_batch": self._batch.get_state()}
        return functools.partial(remake, **options), (), attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self._batch.set_state(attributes["_batch"])
        vars(self).update(attributes, _batch=self._batch)

    def _seed(self, seed: Any, chosen: Flags) -> None:
        """Give each chosen copy the stream that a single view would draw from its seed."""
        if isinstance(seed, Sequence | np.ndarray):
            seeds = [x if x is None else checks.integer("seed", x, 0) for x in seed]
        else:
            seed = checks.integer("seed", seed, 0)
            seeds = list(range(seed, seed + self.num_envs))
            super().reset(seed=seed)
        if len(seeds) != self.num_envs:
            raise ValueError(f"seed: must be one, or one for each of {self.num_envs} copies")
        single = Batch(self._batch.env, seed=0)
        for i in np.flatnonzero(chosen):
            if seeds[i] is not None:
                single.seed(seeding.np_random(seeds[i])[0].integers(2**63))
                self._batch.random[i] = single.random[0]

    def _kernel_actions(self, actions: Any) -> Any:
        space, codec = self._batch.env.actions, self._batch.env._action_codec
        if not codec or codec.plain_index or (not codec.whole.any() and codec.is_box):
            return actions
        if isinstance(space, Discrete) and not any(codec.in_box):
            entries = codec.encode_rows("action", actions, self.num_envs)
            if ((entries >= 0) & (entries < space.counts)).all():
                return np.ravel_multi_index(tuple(entries.T), space.counts)
        return [codec.to_kernel("action", one) for one in iterate(self.action_space, actions)]

    def _allowed(self, actions: Any) -> tuple[Any, Any]:
        """Replace each forbidden action by the first allowed one, and say which copies did."""
        batch, actions = self._batch, checks.integers("action", actions).ravel()
        batch._update_mask()
        if len(actions) != self.num_envs:
            return actions, None  # The batch refuses these, and any that are out of range.
        forbidden = (~batch.mask & (np.arange(batch.mask.shape[1]) == actions[:, None])).any(1)
        forbidden &= ~(batch.terminated | batch.truncated)
        actions = np.where(forbidden, batch.mask.argmax(1), actions)
        return actions, (forbidden, actions)

    def _reset_ended(self, ended: Flags, played: Any) -> dict[str, Any]:
        """Same-step mode's resets. The result is the step's info, with what they replace."""
        batch, finals = self._batch, np.full(self.num_envs, None, object)
        for i in np.flatnonzero(ended):
            finals[i] = observations_of(batch.env, batch.observation[i])
        last = self._info(ended, played and (played[0] & ended, played[1]))
        info = {"final_obs": finals, "final_info": last}
        info |= {f"_{key}": ended.copy() for key in info}
        batch._reset(only_ended=True)
        return info | self._info(True, played and (played[0] & ~ended, played[1]))

    def _observations(self) -> Any:
        return observations_of(self._batch.env, self._batch.observation)

    def _info(self, copies: Flags | bool, played: Any = None) -> dict[str, Any]:
        """The masks of these copies, and the actions that were played in place of others."""
        batch, info = self._batch, {}
        if batch.core.masked:
            present = np.full(self.num_envs, copies)
            masks = (batch.mask & present[:, None]).astype(np.int8)
            info = {"action_mask": masks, "_action_mask": present}
        if played and np.count_nonzero(played[0]):
            codec = batch.env._action_codec
            actions = codec.decode(played[1]) if codec else played[1]
            info |= {"action": actions, "_action": played[0]}
        return info
