"""Finds a Gymnasium environment's mask, in terms of the actions that its outermost wrapper takes.

A mask speaks of the actions of the layer that made it. So where a wrapper may change actions, the
calls that it passes down are watched, to see whose mask comes up and which action arrives.
"""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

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


def _mask_method(env: Any) -> Any:
    """The outermost `action_masks` method, or None."""
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method if callable(method) else None


def _may_change_actions(wrapper: Any) -> bool:
    """Whether it is other than one of Gymnasium's that keep the meaning of each action."""
    if isinstance(wrapper, ActionWrapper):
        return type(wrapper) is not wrappers.StickyAction
    return not str(getattr(wrapper.step, "__module__", "")).startswith("gymnasium.")


class MaskReader:
    """Stands in for `env` with its `reset` and `step`, after which `mask` gives the flags."""

    def __init__(self, env: Any) -> None:
        self.layers = [env]  # The wrappers from the outermost in, and then the environment.
        while self.layers[-1] is not env.unwrapped:
            self.layers.append(self.layers[-1].env)
        suspects = [layer for layer in self.layers[:-1] if _may_change_actions(layer)]
        self._top = _Layer(env)
        self._beneath = [_Layer(wrapper.env) for wrapper in suspects]
        uppers = [self._top, *self._beneath]
        self._crossings = list(map(_Crossing, suspects, uppers, self._beneath))
        self._masked = False  # Steps go unwatched, at full speed, until there has been a mask.

    def source(self, one_axis: bool) -> tuple[Any, Any]:
        """What the kernel should step, and any method that it should then call for the mask.

        The kernel needs no help with a flag per action that no wrapper can have changed.
        """
        if one_axis and not (self._crossings or self._top.observes_mask):
            return self._top.env, _mask_method(self._top.env)
        return self, self.mask

    def mask_in(self, obs: Any) -> Any:
        """The mask that an observation holds, or None if it may not be the one that counts."""
        if not self._top.observes_mask or self._top.method:
            return None
        return None if any(isinstance(x, ActionWrapper) for x in self.layers) else obs[_KEY]

    def reset(self, **options: Any) -> Any:
        for layer in self._top, *self._beneath:
            layer.method = _mask_method(layer.env)
        result = self._watched(self._top.env.reset, **options)
        self._masked |= self._top.offers_any()
        return result

    def step(self, action: Any) -> Any:
        if not self._masked:
            self._top.result = result = self._top.env.step(action)
            return result
        self._top.actions = [action]
        result = self._watched(self._top.env.step, action)
        for crossing in self._crossings:
            crossing.check()
        return result

    def mask(self) -> Flags | None:
        """The flags for the next action, or None if all are allowed."""
        if not self._top.offers_any():
            for crossing in self._crossings:
                crossing.assumed = None
            return None
        self._top.note(self._top.result)
        if not self._masked:  # The first mask has come with a step that was not watched.
            self._masked = True
            return self._top.read_own()
        # Each layer's mask is read only on demand: one that a wrapper replaces may be of any form.
        read = (self._beneath or [self._top])[-1].read_own
        for crossing in reversed(self._crossings):
            read = crossing.carry(read)
        return read()

    def _watched(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            for layer in self._beneath:
                layer.watch()
            self._top.result = result = call(*arguments, **options)
        finally:
            for layer in self._beneath:
                layer.release()
        return result


class _Offer(NamedTuple):
    """A mask or a method that gives it, and what compares equal while no wrapper changes it."""

    source: Any
    identity: Any


class _Layer:
    """An environment or wrapper, with the masks that it last offered and the actions it got."""

    def __init__(self, env: Any) -> None:
        self.env, self.method = env, _mask_method(env)
        observed = getattr(env, "observation_space", None)
        self.observes_mask = isinstance(observed, spaces.Dict) and _KEY in observed.spaces
        self.result: Any = None
        self.offers: dict[str, _Offer] = {}
        self.actions: list[Any] = []
        self._shadowed: dict[str, Any] = {}

    @functools.cached_property
    def spaces(self) -> Environment:
        return Environment(1, self.env.action_space)

    def watch(self) -> None:
        """Shadow the two methods, for the length of one call from above."""
        env, own = self.env, vars(self.env)
        reset, step, self.actions = env.reset, env.step, []
        self._shadowed = {name: own.get(name) for name in ("reset", "step")}

        def watched_step(action: Any) -> Any:
            self.actions.append(action)
            return self.note(step(action))

        own.update(reset=lambda **options: self.note(reset(**options)), step=watched_step)

    def release(self) -> None:
        own = vars(self.env)
        for name, method in self._shadowed.items():
            own.pop(name, None)
            if method is not None:
                own[name] = method
        self._shadowed = {}

    def offers_any(self) -> bool:
        if self.method or self.observes_mask:
            return True
        info = self.result[-1] if isinstance(self.result, tuple) else None
        return isinstance(info, dict) and info.get(_KEY) is not None

    def note(self, result: Any) -> Any:
        """Record the masks that come with a result, in order of precedence, and return it."""
        self.offers = {"method": _Offer(self.method, self.method)} if self.method else {}
        for place, holder in ("info", result[-1]), ("observation", result[0]):
            if isinstance(holder, dict) and (mask := holder.get(_KEY)) is not None:
                self.offers[place] = _Offer(mask, _snapshot(mask))
        return result

    def read(self, offer: _Offer) -> Flags | None:
        mask = offer.source() if callable(offer.source) else offer.source
        try:
            return None if mask is None else self.spaces.encode_mask(mask)
        except (TypeError, ValueError) as error:
            advice = "from_gymnasium(env, masks=False) ignores it"
            raise _core.envs.BadOutput(f"{error}; {advice}") from None

    def read_own(self) -> Flags | None:
        return self.read(next(iter(self.offers.values()))) if self.offers else None

    def index(self, action: Any) -> int:
        assert isinstance(self.spaces.actions, Discrete)
        if isinstance(action, int | np.integer) and self.spaces._plain_indices()[1]:
            return int(action)
        entries = tuple(self.spaces.encode_action(action))
        return int(np.ravel_multi_index(entries, self.spaces.actions.counts))


class _Crossing:
    """A wrapper that may change actions, between two layers that are watched."""

    def __init__(self, wrapper: Any, above: _Layer, below: _Layer) -> None:
        self._wrapper, self._above, self._below = wrapper, above, below
        self._rewritten: str | None = None  # Where it has shown a mask of its own.
        self.assumed: Flags | None = None  # The mask from beneath, if it was carried up.

    def carry(self, read_below: Callable[[], Flags | None]) -> Callable[[], Flags | None]:
        """What reads the mask above the wrapper, given what reads the one beneath."""
        above, below = self._above.offers, self._below.offers
        self.assumed = None
        for place, offer in above.items():
            if place not in below or offer.identity != below[place].identity:
                self._rewritten = place
                break
        if self._rewritten in above:
            return functools.partial(self._above.read, above[self._rewritten])
        return lambda: self._translate(read_below()) if above else None

    def check(self) -> None:
        """Hold a mask that was carried up to the action that has come down."""
        if self.assumed is None or not self._below.actions:
            return
        action = self._below.actions[0]
        arrived = self._below.index(action)
        if not self.assumed[arrived]:
            self._refuse(f"turned an allowed action into {action}, which the mask forbids")
        if arrived != self._arrivals[self._above.index(self._above.actions[0])]:
            # It follows no fixed table after all, as when its choice depends on the state.
            self._arrivals = self._unchanged()

    def _translate(self, flags: Flags | None) -> Flags | None:
        if flags is None or flags.all():
            return None
        self.assumed = flags
        return flags[self._arrivals]

    @functools.cached_property
    def _arrivals(self) -> NDArray[np.int64]:
        """The action beneath that each action above is expected to become."""
        above, wrapper = self._above.spaces, self._wrapper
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
        actions = self._above.spaces.actions
        if not isinstance(actions, Discrete) or actions != self._below.spaces.actions:
            self._refuse("has other actions, and no fixed table from them to the mask's")
        return np.arange(actions.n)

    def _refuse(self, reason: str) -> NoReturn:
        raise _core.envs.BadOutput(
            f"the mask comes from beneath {type(self._wrapper).__name__}, which {reason}; give that"
            " wrapper an action_masks() method, or use from_gymnasium(env, masks=False)"
        )


def _snapshot(mask: Any) -> Any:
    """The values as plain lists, which a later change in place cannot reach."""
    if isinstance(mask, dict):
        return {key: _snapshot(part) for key, part in mask.items()}
    if isinstance(mask, tuple | list):
        return [_snapshot(part) for part in mask]
    return mask.tolist() if hasattr(mask, "tolist") else mask
