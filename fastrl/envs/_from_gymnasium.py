"""Any Gymnasium environment, behind the contract. csrc/bindings/envs_python.cpp steps it."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _checks, _core
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Box, Discrete, Space

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A Box of integers this small is a tuple of discrete values. A larger one is an image or a reading.
_MAX_DISCRETE_BOX = 64


def from_gymnasium(env: Any, *, masks: bool = True, time_limit: int | None = None) -> Environment:
    """Wrap a `gymnasium.Env`. Its exceptions reach the learner's caller unchanged.

    With `masks`, actions are limited by the environment's `action_masks()` method or by
    `info["action_mask"]`, if it has either. `time_limit` applies besides the environment's own.
    """
    return GymnasiumEnvironment(env, masks, time_limit)


class GymnasiumEnvironment(Environment):
    def __init__(self, env: Any, masks: bool, time_limit: int | None) -> None:
        from gymnasium import Env, spaces

        if not isinstance(env, Env):
            raise TypeError(f"env: must be a single gymnasium.Env, not {type(env).__name__}")
        observations, self._first_observation = _translate("observation", env.observation_space)
        actions, self._first_action = _translate("action", env.action_space)
        super().__init__(observations, actions, time_limit=time_limit)

        self.env = env
        self._masks = bool(masks) and isinstance(actions, Discrete)
        self._plain_actions = (
            isinstance(env.action_space, spaces.Discrete) and not env.action_space.start
        )
        self._plain_observations = (
            isinstance(env.observation_space, spaces.Box)
            if isinstance(observations, Box)
            else not self._first_observation.any()
        )

    @property
    def _mask_method(self) -> Any:
        has_method = self.env.has_wrapper_attr("action_masks")
        method = self.env.get_wrapper_attr("action_masks") if has_method else None
        return method if callable(method) else None

    def to_gymnasium(self) -> Any:
        from gymnasium.wrappers import TimeLimit

        return TimeLimit(self.env, self.time_limit) if self.time_limit else self.env

    def encode_observation(self, obs: Any, name: str = "obs") -> NDArray[Any]:
        space = self.env.observation_space
        return _encode(name, obs, space, self.observations, self._first_observation)

    def encode_action(self, action: Any) -> NDArray[Any]:
        return _encode("action", action, self.env.action_space, self.actions, self._first_action)

    def decode_action(self, action: Any) -> Any:
        if isinstance(self.actions, Box):
            from gymnasium.spaces import unflatten

            return unflatten(self.env.action_space, action)
        entries = np.unravel_index(action, self.actions.counts) + self._first_action
        return _assemble(self.env.action_space, iter(entries.tolist()))

    def _plain_indices(self) -> tuple[bool, bool]:
        return self._plain_observations and super()._plain_indices()[0], self._plain_actions

    def _read_reward(self, reward: Any) -> float:
        return Box(0, 0).encode("reward", reward).item()

    def _table(self) -> _core.envs.Environment:
        return _core.envs.python(self._layout(masked=False), self)

    def _bookmark(self) -> object:
        """The generator's state and every wrapper's attributes, which a reset or a step changes."""
        layers: list[Any] = [self.env]
        while layers[-1] is not self.env.unwrapped:
            layers.append(layers[-1].env)
        generator = self.env.unwrapped._np_random
        attributes = [_Same(value) for layer in layers for value in _attributes(layer)]
        if not isinstance(generator, np.random.Generator):
            return attributes
        return repr(generator.bit_generator.state), attributes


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


def _parts(space: Any) -> dict[Any, Any] | None:
    """The subspaces of a Tuple or a Dict by their keys, or None for any other space."""
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return space.spaces if isinstance(space, spaces.Dict) else None


def _ranges(space: Any) -> list[tuple[int, int]] | None:
    """The first value and the count of each entry, or None unless all of them are discrete."""
    from gymnasium import spaces

    if (parts := _parts(space)) is not None:
        nested = [_ranges(part) for part in parts.values()]
        return None if None in nested else [pair for pairs in nested for pair in pairs or ()]
    if isinstance(space, spaces.Discrete):
        return [(int(space.start), int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return [(int(a), int(n)) for a, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, spaces.MultiBinary):
        return [(0, 2)] * int(np.prod(space.shape))
    if isinstance(space, spaces.Box) and space.low.dtype.kind in "biu":
        bounds = zip(space.low.flat, space.high.flat, strict=True)
        if space.low.size <= _MAX_DISCRETE_BOX and space.is_bounded():
            return [(int(low), int(high) - int(low) + 1) for low, high in bounds]
    return None


def _translate(name: str, space: Any) -> tuple[Space, NDArray[np.int64]]:
    """Our space for one of Gymnasium's, and the value from which each discrete entry counts."""
    from gymnasium import spaces

    if ranges := _ranges(space):
        firsts, counts = zip(*ranges, strict=True)
        return Discrete(*counts), np.array(firsts)
    try:
        flat = spaces.flatten_space(space)
    except NotImplementedError:
        flat = space
    if not isinstance(flat, spaces.Box):
        raise TypeError(f"env: its {name} space must have a fixed size, unlike {space}")
    return Box(flat.low, flat.high), np.zeros(0, np.int64)


def _encode(name: str, value: Any, theirs: Any, ours: Space, first: Any) -> NDArray[Any]:
    if isinstance(ours, Discrete):
        return ours.encode(name, np.concatenate(list(_leaves(name, theirs, value)))) - first
    if _parts(theirs) is not None:
        from gymnasium.spaces import flatten

        value = flatten(theirs, value)
    return ours.encode(name, value)


def _leaves(name: str, space: Any, value: Any) -> Iterator[NDArray[np.int64]]:
    if (parts := _parts(space)) is None:
        yield _checks.integers(name, value).ravel()
        return
    try:
        items = [value[key] for key in parts] if len(value) == len(parts) else None
    except (TypeError, LookupError):
        items = None
    if items is None:
        raise ValueError(f"{name}: must belong to {space}, unlike {value!r}")
    for part, item in zip(parts.values(), items, strict=True):
        yield from _leaves(name, part, item)


def _assemble(space: Any, entries: Iterator[int]) -> Any:
    """The inverse of `_leaves`."""
    if (parts := _parts(space)) is not None:
        items = {key: _assemble(part, entries) for key, part in parts.items()}
        return items if parts is space.spaces else tuple(items.values())
    if not space.shape:
        return next(entries)
    return np.fromiter(entries, space.dtype, np.prod(space.shape)).reshape(space.shape)
