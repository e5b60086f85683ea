"""Any Gymnasium environment, behind the contract. csrc/bindings/envs_python.cpp steps it."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastrl import _core
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Box, Discrete


def from_gymnasium(env: Any, *, masks: bool = True, time_limit: int | None = None) -> Environment:
    """Wrap a Gymnasium environment. Its exceptions reach the learner's caller unchanged.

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

    def to_gymnasium(self) -> Any:
        from gymnasium.wrappers import TimeLimit

        return TimeLimit(self.env, self.time_limit) if self.time_limit else self.env

    def _mask_in(self, obs: Any) -> Any:
        return self._reader.mask_in(obs) if self._masks else None

    def _for_policies(self, scaled: bool, *, amounts: bool) -> Environment:
        from fastrl.envs._codecs import ActionCodec
        from fastrl.envs._wrappers import clipped_space

        if scaled and (space := clipped_space(self.env)) is not self.env.action_space:
            return self._with_actions(ActionCodec(space, amounts=True))
        # A mask needs its actions to stay choices.
        masked = self._masks and self._reader.announced
        return super()._for_policies(scaled, amounts=amounts and not masked)

    def _read_reward(self, reward: Any) -> float:
        return Box(0, 0).encode("reward", reward).item()

    def _table(self) -> _core.envs.Environment:
        assert self._observation_codec
        assert self._action_codec
        stepped, mask = self.env, None
        if self._masks:
            one_axis = isinstance(self.actions, Discrete) and self.actions.size == 1
            stepped, mask = self._reader.source(one_axis)
        return _core.envs.python(
            self._layout(masked=False),
            self,
            stepped,
            mask,
            self._observation_codec.plain,
            None if self._action_codec.plain_index else self._action_codec.decode,
        )

    def _bookmark(self) -> object:
        """The generator's state and every wrapper's attributes, which a reset or a step changes."""
        generator = self.env.unwrapped._np_random
        attributes = [_Same(value) for layer in self._layers for value in _attributes(layer)]
        if not isinstance(generator, np.random.Generator):
            return attributes
        return repr(generator.bit_generator.state), attributes

    def __getstate__(self) -> dict[str, Any]:
        return {"env": self.env, "_masks": self._masks, "time_limit": self.time_limit}

    def __setstate__(self, state: dict[str, Any]) -> None:
        GymnasiumEnvironment.__init__(self, state["env"], state["_masks"], state["time_limit"])


def _attributes(layer: Any) -> Iterable[object]:
    """The values of `vars(layer)`. Calling that would slow the layer's every step by some 5%.

    CPython keeps them in the object until something asks for its dict, and reads them faster there.
    """
    held = [value for value in gc.get_referents(layer) if value is not type(layer)]
    return vars(layer).values() if len(held) < 2 else held


class _Same:
    """Compares by identity, and keeps its value alive so that the identity is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value
