"""A Gymnasium environment, as learners see it. csrc/bindings/envs_python.cpp steps it."""

import functools
from typing import Any

from fastrl import _core
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Box, Discrete


def from_gymnasium(env: Any, *, masks: bool = True, time_limit: int | None = None) -> Environment:
    """Wrap a Gymnasium environment. Its exceptions reach the learner's caller unchanged.

    A learner holds it in mid-episode, and starts a new episode if anyone else resets or steps it.

    Args:
        env: One `gymnasium.Env`.
        masks: Whether to limit actions by its `action_masks`, `info["action_mask"]` or
            `obs["action_mask"]`, if it or any of its wrappers has one. A mask from beneath an
            action wrapper is translated to that wrapper's actions, or else ValueError is raised.
        time_limit: The most steps in an episode. The environment's own limit still applies.

    Returns:
        An environment for any learner.

    Raises:
        TypeError: It is a vector environment, or a space has no fixed size.

    Example:
        >>> import gymnasium
        >>> from_gymnasium(gymnasium.make("Blackjack-v1")).observations
        Discrete(32, 11, 2)
    """
    return GymnasiumEnvironment(env, masks, time_limit)


class GymnasiumEnvironment(Environment):
    env: Any

    def __init__(self, env: Any, masks: bool, time_limit: int | None) -> None:
        from gymnasium import Env, Space

        from fastrl.envs._mask_reader import MaskReader
        from fastrl.envs._wrappers import layers

        if not isinstance(env, Env):
            raise TypeError(f"env: must be a single gymnasium.Env, not {type(env).__name__}")
        if not (isinstance(env.observation_space, Space) and isinstance(env.action_space, Space)):
            raise TypeError("env: its observation_space and action_space must be Gymnasium's")
        super().__init__(env.observation_space, env.action_space, time_limit=time_limit)
        assert self._action_codec
        self.env = env
        self._masks = bool(masks) and bool(self._action_codec.whole.any())
        self._layers, self._reader = layers(env), MaskReader(env)

    def _as_gymnasium(self) -> Any:
        from gymnasium.wrappers import TimeLimit

        return TimeLimit(self.env, self.time_limit) if self.time_limit else self.env

    def _mask_in(self, obs: Any) -> Any:
        return self._reader.mask_in(obs) if self._masks else None

    def _for_policies(self, scaled: bool, *, amounts: bool) -> Environment:
        from fastrl.envs._codecs import ActionCodec
        from fastrl.envs._wrappers import clipped_space

        if scaled and (space := clipped_space(self.env)) is not self.env.action_space:
            return self._with_actions(ActionCodec(space, amounts=True))
        # A mask has a flag per action, so masked actions must stay discrete.
        masked = self._masks and self._reader.declares_mask
        return super()._for_policies(scaled, amounts=amounts and not masked)

    def _read_reward(self, reward: Any) -> float:
        """Convert a reward that C++ could not read by itself, or say what is wrong with it."""
        return Box(0, 0).encode("reward", reward).item()

    def _table(self) -> _core.envs.Environment:
        stepped, mask = self.env, None
        if self._masks:
            one_axis = isinstance(self.actions, Discrete) and self.actions.size == 1
            stepped, mask = self._reader.source(one_axis)
        return _core.envs.python(self._layout(masked=False), self, stepped, mask)

    def __reduce__(self) -> Any:
        options: dict[str, Any] = {"masks": self._masks, "time_limit": self.time_limit}
        return functools.partial(from_gymnasium, **options), (self.env,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle from an earlier version, which holds attributes."""
        GymnasiumEnvironment.__init__(self, state["env"], state["_masks"], state["time_limit"])
