"""Finds a Gymnasium environment's mask, in terms of the actions that its outermost wrapper takes.

A mask speaks of the actions of the layer that made it. So where a wrapper may change actions, the
calls that it passes down are watched, to see whose mask comes up and which action arrives.
"""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from gymnasium import ActionWrapper, spaces, wrappers

from fastrl import _core
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Discrete

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    Flags = NDArray[np.bool_]

_KEY = "action_mask"
_FLAG_TYPES = np.dtype(np.int8), np.dtype(np.bool_)


class MaskReader:
    """Stands in for `env` with its `reset` and `step`, after which `mask` gives the flags."""

    def __init__(self, env: Any) -> None:
        self.layers = [env]  # The wrappers from the outermost in, and then the environment.
        while self.layers[-1] is not env.unwrapped:
            self.layers.append(self.layers[-1].env)
        suspects = list(filter(_may_change_actions, self.layers[:-1]))
        self._top = _Layer(env)
        self._beneath = [_Layer(wrapper.env) for wrapper in suspects]
        self._crossings = list(map(_Crossing, suspects, [self._top, *self._beneath], self._beneath))
        self._result: Any = None
        self._masked: bool | None = None  # If the first reset has no mask, calls go unwatched.

    def source(self, one_axis: bool) -> tuple[Any, Any]:
        """What the kernel should step, and any method that it should then call for the mask.

        The kernel needs no help with a flag per action that no wrapper can have changed.
        """
        for layer in self._top, *self._beneath:
            layer.find_method()
        if one_axis and not (self._crossings or self._top.observes_mask):
            return self._top.env, self._top.method
        return self, self.mask

    def mask_in(self, obs: Any) -> Any:
        """The mask that an observation holds, or None if it may not be the one that counts."""
        if not self._top.observes_mask or self._top.method:
            return None
        return None if any(isinstance(x, ActionWrapper) for x in self.layers) else obs[_KEY]

    def reset(self, **options: Any) -> Any:
        reset = functools.partial(self._top.env.reset, **options)
        self._result = reset() if self._masked is False else self._watched(reset)
        return self._result

    def step(self, action: Any) -> Any:
        if self._masked:
            self._top.actions = [action]
            self._result = self._watched(self._top.env.step, action)
            for crossing in self._crossings:
                crossing.check()
        else:
            self._result = self._top.env.step(action)
        return self._result

    def mask(self) -> Flags | None:
        """The flags for the next action, or None if all are allowed."""
        top, unwatched = self._top, self._masked is False
        if unwatched and not (top.method or _KEY in (self._result[-1] or ())):
            return None
        top.note(self._result)
        self._masked = self._masked or bool(top.offers)
        if unwatched or not self._crossings:
            return top.read()
        return self._read_above(0)

    def _read_above(self, depth: int) -> Flags | None:
        """The mask above a crossing. One that a wrapper replaces is not read, and has no rules."""
        if depth == len(self._crossings):
            return self._beneath[-1].read()
        crossing = self._crossings[depth]
        if crossing.passes_mask_up():
            return crossing.translate(self._read_above(depth + 1))
        for deeper in self._crossings[depth:]:
            deeper.assumed = None
        return crossing.above.read(crossing.rewritten)

    def _watched(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            for layer in self._beneath:
                layer.watch()
            return call(*arguments)
        finally:
            for layer in self._beneath:
                layer.release()


class _Layer:
    """An environment or wrapper, with the masks that it last offered and the actions it got."""

    def __init__(self, env: Any) -> None:
        self.env = env
        observed = getattr(env, "observation_space", None)
        self.observes_mask = isinstance(observed, spaces.Dict) and _KEY in observed.spaces
        self.find_method()
        # By place, in order of precedence: a mask or its method, and what it was when offered.
        self.offers: dict[str, tuple[Any, Any]] = {}
        self.actions: list[Any] = []
        self._shadowed: dict[str, Any] = {}

    @functools.cached_property
    def spaces(self) -> Environment:
        return Environment(1, self.env.action_space)

    @functools.cached_property
    def _count(self) -> int | None:
        """The number of actions, if each is its own index."""
        return int(self.env.action_space.n) if self.spaces._plain_indices()[1] else None

    def find_method(self) -> None:
        has_method = self.env.has_wrapper_attr("action_masks")
        method = self.env.get_wrapper_attr("action_masks") if has_method else None
        self.method = method if callable(method) else None

    def watch(self) -> None:
        """Shadow the environment's two methods, for the length of one call from above."""
        own, self.actions = vars(self.env), []
        self._reset, self._step = self.env.reset, self.env.step
        self._shadowed = {"reset": own.get("reset"), "step": own.get("step")}
        own["reset"], own["step"] = self._watched_reset, self._watched_step

    def release(self) -> None:
        own = vars(self.env)
        while self._shadowed:
            name, method = self._shadowed.popitem()
            if method is None:
                own.pop(name, None)
            else:
                own[name] = method

    def _watched_reset(self, *arguments: Any, **options: Any) -> Any:
        return self.note(self._reset(*arguments, **options))

    def _watched_step(self, action: Any, *arguments: Any, **options: Any) -> Any:
        self.actions.append(action)
        return self.note(self._step(action, *arguments, **options))

    def note(self, result: Any) -> Any:
        """Record the masks that come with a result, and return it."""
        self.offers = {"method": (self.method, self.method)} if self.method else {}
        if isinstance(result, tuple):
            for place, holder in ("info", result[-1]), ("observation", result[0]):
                if isinstance(holder, dict) and (mask := holder.get(_KEY)) is not None:
                    self.offers[place] = mask, _snapshot(mask)
        return result

    def read(self, place: str | None = None) -> Flags | None:
        """The mask from this place, or else from the first that has one."""
        if not self.offers:
            return None
        mask = self.offers[place or next(iter(self.offers))][0]
        mask = mask() if callable(mask) else mask
        if type(mask) is np.ndarray and mask.shape == (self._count,) and mask.dtype in _FLAG_TYPES:
            return mask.astype(np.bool_)
        try:
            return None if mask is None else self.spaces.encode_mask(mask)
        except (TypeError, ValueError) as error:
            advice = "from_gymnasium(env, masks=False) ignores it"
            raise _core.envs.BadOutput(f"{error}; {advice}") from None

    def index(self, action: Any) -> int:
        if self._count and isinstance(action, (int, np.integer)):
            return int(action)
        assert isinstance(self.spaces.actions, Discrete)
        entries = tuple(self.spaces.encode_action(action))
        return int(np.ravel_multi_index(entries, self.spaces.actions.counts))


class _Crossing:
    """A wrapper that may change actions, between two layers that are watched."""

    def __init__(self, wrapper: Any, above: _Layer, below: _Layer) -> None:
        self._wrapper, self.above, self._below = wrapper, above, below
        self.rewritten: str | None = None  # The place where it has shown a mask of its own.
        self.assumed: Flags | None = None  # The mask from beneath, if it was passed up.

    def passes_mask_up(self) -> bool:
        """Whether the mask above is that from beneath. Its own may equal that by accident."""
        above, below = self.above.offers, self._below.offers
        for place, (_, offered) in above.items():
            if place not in below or offered != below[place][1]:
                self.rewritten = place
                break
        return bool(above) and self.rewritten not in above

    def translate(self, flags: Flags | None) -> Flags | None:
        """The mask from beneath, for the actions above."""
        if flags is None or np.count_nonzero(flags) == len(flags):
            self.assumed = None
            return None
        self.assumed = flags
        return flags[self._arrivals]

    def check(self) -> None:
        """Hold a translation to the action that has come down."""
        if self.assumed is None or not self._below.actions:
            return
        action = self._below.actions[0]
        arrived = self._below.index(action)
        if not self.assumed[arrived]:
            self._refuse(f"turned an allowed action into {action}, which the mask forbids")
        if arrived != self._arrivals[self.above.index(self.above.actions[0])]:
            # It follows no fixed table after all, as when its choice depends on the state.
            self._arrivals = self._unchanged()

    @functools.cached_property
    def _arrivals(self) -> NDArray[np.int64]:
        """The action beneath that each action above is expected to become."""
        above, wrapper = self.above.spaces, self._wrapper
        if not (isinstance(wrapper, ActionWrapper) and isinstance(above.actions, Discrete)):
            return self._unchanged()
        actions = [above.decode_action(index) for index in range(above.actions.n)]
        try:
            twin = copy.deepcopy(wrapper, {id(wrapper.env): wrapper.env})  # It may keep a history.
            forwards = [self._below.index(twin.action(action)) for action in actions]
            backwards = [self._below.index(twin.action(action)) for action in reversed(actions)]
        except Exception:  # `check` holds this guess to the facts too.
            return self._unchanged()
        return np.array(forwards) if forwards == backwards[::-1] else self._unchanged()

    def _unchanged(self) -> NDArray[np.int64]:
        actions = self.above.spaces.actions
        if not isinstance(actions, Discrete) or actions != self._below.spaces.actions:
            self._refuse("has other actions, and no fixed table from them to the mask's")
        return np.arange(actions.n)

    def _refuse(self, reason: str) -> NoReturn:
        raise _core.envs.BadOutput(
            f"the mask comes from beneath {type(self._wrapper).__name__}, which {reason}; give that"
            " wrapper an action_masks() method, or use from_gymnasium(env, masks=False)"
        )


def _may_change_actions(wrapper: Any) -> bool:
    """Whether it is other than one of Gymnasium's that keep the meaning of each action."""
    if isinstance(wrapper, ActionWrapper):
        return type(wrapper) is not wrappers.StickyAction
    return not str(getattr(wrapper.step, "__module__", "")).startswith("gymnasium.")


def _snapshot(mask: Any) -> Any:
    """The values as plain lists, which a later change in place cannot reach."""
    if hasattr(mask, "tolist"):
        return mask.tolist()
    if isinstance(mask, dict):
        return {key: _snapshot(part) for key, part in mask.items()}
    return list(map(_snapshot, mask)) if isinstance(mask, tuple | list) else mask
