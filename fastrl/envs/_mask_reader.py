"""Finds a Gymnasium environment's masks, in terms of the actions that its outermost wrapper takes.

A mask refers to the actions of the layer that made it, and an action is allowed if it reaches each
such layer as one that its mask allows. So where a wrapper may change actions or masks, the calls
that it passes down are intercepted, to see which masks come up and which action arrives.
"""

from collections.abc import Set
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from fastrl import _core
from fastrl._base.arrays import Flags, Indices
from fastrl.envs import _wrappers, hold
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Discrete, split_by_axis
from fastrl.envs._wrappers import MASK_KEY

_FLAG_TYPES = np.dtype(np.int8), np.dtype(np.bool_)


class MaskReader:
    """Stands in for `env` with its `reset` and `step`, after which `mask` gives the flags.

    Readers form a chain. This one covers the layers from `env` down to `_wrapper`, the first that
    may change actions or masks, and `_below` covers what that wraps. A mask comes from a layer's
    `action_masks`, or else from two places in a result: "info" and "observation".

    With `by_axis`, actions are factored, and flags are for the values of each axis. They are still
    for whole actions along the chain, if a wrapper in it has to translate them.
    """

    _below: "MaskReader"  # Only if there is a `_wrapper`.

    def __init__(self, env: Any, *, by_axis: bool = False) -> None:
        self._env, self._observes_mask = env, _wrappers.observes_mask(env)
        self._layers = _wrappers.layers(env)
        self._own_layers: list[Any] = []
        self._wrapper: Any = None
        for layer in self._layers:
            self._own_layers.append(layer)
            if layer is not layer.unwrapped and _wrappers.may_interfere(layer):
                self._wrapper = layer
                break
        has_method = any(map(_wrappers.has_mask_method, self._own_layers))
        self._by_axis = by_axis and (
            has_method or not any(map(_wrappers.maps_actions, self._layers))
        )
        self._splits = by_axis and not self._by_axis
        if self._wrapper is not None:
            self._below = MaskReader(self._wrapper.env, by_axis=self._by_axis)
        self._maps_actions = _wrappers.maps_actions(self._wrapper)
        self._find_methods()
        # By place, the last result's mask, and its values before a wrapper could edit them.
        self._masks: dict[str, tuple[Any, Any]] = {}
        self._rewritten: set[str] = set()  # The places where `_wrapper` has put a mask of its own.
        self._predicted: Indices | None = None  # What each action should become at the next step.
        self._covered: tuple[Any, ...] = ()  # The `reset` and `step` that `_intercept` covers.
        self._received: Any = None  # The first action that the wrapper above has passed down.

    @property
    def declares_mask(self) -> bool:
        """Whether a mask is known of before any reset."""
        return bool(
            self._method or self._observes_mask or (self._intercepts and self._below.declares_mask)
        )

    def source(self, one_axis: bool) -> tuple[Any, Any]:
        """Return what the kernel should step, and any method that it should call for the mask.

        The kernel can read a flag per action by itself, if no wrapper can have changed it.
        """
        self._find_methods()
        if one_axis and (self._method or not (self._intercepts or self._observes_mask)):
            return self._env, self._method
        return self, self._split_mask if self._splits else self.mask

    def mask_in(self, obs: Any) -> Any:
        """The mask that an observation holds, or None if it may not be for the outer actions."""
        if not self._observes_mask or self._method:
            return None
        return None if any(map(_wrappers.maps_actions, self._layers)) else obs[MASK_KEY]

    def reset(self, *more: Any, **keywords: Any) -> Any:
        if not self._covered:
            hold.release(self._layers)  # Or else `_intercept` would put spent tripwires back.
        self._predicted = None
        return self._run(self._covered[0] if self._covered else self._env.reset, more, keywords)

    def step(self, action: Any, *more: Any, **keywords: Any) -> Any:
        if self._received is None:
            self._received = action
        predicted, self._predicted = self._predicted, None
        step = self._covered[1] if self._covered else self._env.step
        result = self._run(step, (action, *more), keywords)
        if predicted is not None and self._below._received is not None:
            self._check_prediction(action, self._below._received, predicted)
        return result

    def mask(self, replaced: Set[str] = frozenset()) -> Flags | None:
        """The flags for the next action, or None if all are allowed.

        Args:
            replaced: The places whose masks a wrapper further out has rewritten.
        """
        if self._method:
            return self._read(self._method())
        flags = None
        own: Set[str] = self._masks.keys()
        if self._intercepts:
            if own:
                own = self._rewritten_places()
            if (flags := self._below.mask(replaced | own if own else replaced)) is not None:
                flags = self._translate(flags)
        for place in own:
            if place not in replaced and (more := self._read(self._masks[place][0])) is not None:
                flags = more if flags is None else flags & more
        return flags

    def _split_mask(self) -> Flags | None:
        if (flags := self.mask()) is None:
            return None
        assert isinstance(self._spaces.actions, Discrete)
        return split_by_axis("the mask", flags, self._spaces.actions.counts)

    def _find_methods(self) -> None:
        """Look `action_masks` up anew. It overrules every mask beneath it."""
        layer = next(filter(_wrappers.has_mask_method, self._own_layers), None)
        self._method = None if layer is None else partial(_wrappers.call_mask_method, layer)
        self._intercepts = layer is None and self._wrapper is not None
        if self._intercepts:
            self._below._find_methods()

    def _run(self, method: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call `reset` or `step`, and record the masks in its result."""
        if self._intercepts:
            result = self._below._intercept(method, arguments, keywords)
        else:
            result = method(*arguments, **keywords)
        self._masks = {}
        if isinstance(result, tuple):
            obs, info = result[0], result[-1]
            if isinstance(info, dict) and (mask := info.get(MASK_KEY)) is not None:
                self._masks["info"] = mask, _snapshot(mask)
            if isinstance(obs, dict) and (mask := obs.get(MASK_KEY)) is not None:
                self._masks["observation"] = mask, _snapshot(mask)
        return result

    def _intercept(self, method: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call a method of the wrapper above, whose calls of our `env` then pass through us."""
        self._covered, self._received = (self._env.reset, self._env.step), None
        attributes = self._env.__dict__
        reset, step = attributes.get("reset"), attributes.get("step")
        try:
            attributes["reset"], attributes["step"] = self.reset, self.step
            return method(*arguments, **keywords)
        finally:
            attributes["reset"], attributes["step"] = reset, step
            if reset is None:
                del attributes["reset"]
            if step is None:
                del attributes["step"]

    def _rewritten_places(self) -> Set[str]:
        """The places in the last result that hold a mask of the wrapper's own.

        Such a mask may equal the one beneath by accident, so a place stays once it has differed.
        """
        beneath = self._below._masks
        for place, (_, values) in self._masks.items():
            differs = place not in beneath or values != beneath[place][1]
            if differs and _wrappers.may_make_masks(self._wrapper):
                self._rewritten.add(place)
        return self._rewritten.intersection(self._masks)

    def _translate(self, flags: Flags) -> Flags | None:
        """Turn the mask from beneath the wrapper into one for the actions above it."""
        if np.count_nonzero(flags) == len(flags):
            return None
        if self._maps_actions and isinstance(self._spaces.actions, Discrete):
            self._predicted = self._predict(self._spaces.actions.n)
        elif not self._maps_actions and self._spaces.actions == self._below._spaces.actions:
            self._predicted = np.arange(len(flags))
        else:
            self._refuse("has other actions, and cannot be asked what each of them becomes")
        allowed = flags[self._predicted]
        if not np.count_nonzero(allowed) and np.count_nonzero(flags):
            self._refuse("turns every action into one that the mask forbids")
        return allowed

    def _predict(self, count: int) -> Indices:
        """What each action would become now. Copies are asked, as the wrapper may keep a state."""
        actions: Any = range(count)
        if not self._plain_count:
            actions = map(self._spaces.decode_action, actions)
        try:
            make_copy, index = _wrappers.copy_maker(self._wrapper), self._below._index
            return np.array([index(make_copy().action(action)) for action in actions])
        except Exception as error:
            self._refuse(f"cannot say what each action becomes ({error!r})")

    def _check_prediction(self, action: Any, arrived: Any, predicted: Indices) -> None:
        """Refuse a wrapper that passed down another action than the last mask assumed."""
        try:
            if self._by_axis:
                encode = self._spaces.encode_action
                foreseen = np.array_equal(encode(arrived), encode(action))
            else:
                foreseen = self._below._index(arrived) == predicted[self._index(action)]
        except (TypeError, ValueError):
            foreseen = False
        if not foreseen:
            self._refuse(f"turned action {action} into {arrived} in a way that cannot be foreseen")

    def _refuse(self, reason: str) -> NoReturn:
        raise _core.envs.BadOutput(
            f"the mask comes from beneath {type(self._wrapper).__name__}, which {reason}; give that"
            " wrapper an action_masks() method, or use from_gymnasium(env, masks=False)"
        )

    @cached_property
    def _spaces(self) -> Environment:
        """Translates the actions of `env`, and masks of them."""
        spaces = Environment(1, self._env.action_space)
        return spaces._factored() if self._by_axis else spaces

    @cached_property
    def _plain_count(self) -> int:
        """The number of actions if each is its own index, and else 0."""
        return int(self._env.action_space.n) if self._spaces._plain_indices()[1] else 0

    def _index(self, action: Any) -> int:
        if isinstance(action, (int, np.integer)) and 0 <= action < self._plain_count:
            return int(action)
        assert isinstance(self._spaces.actions, Discrete)
        entries = tuple(self._spaces.encode_action(action))
        return int(np.ravel_multi_index(entries, self._spaces.actions.counts))

    def _read(self, mask: Any) -> Flags | None:
        shape = (self._plain_count,)
        if type(mask) is np.ndarray and mask.shape == shape and mask.dtype in _FLAG_TYPES:
            return mask.astype(np.bool_)
        try:
            return None if mask is None else self._spaces.encode_mask(mask)
        except (TypeError, ValueError) as error:
            advice = "from_gymnasium(env, masks=False) ignores it"
            raise _core.envs.BadOutput(f"{error}; {advice}") from None


def _snapshot(mask: Any) -> Any:
    """The values as plain lists, which a later change in place cannot reach."""
    if hasattr(mask, "tolist"):
        return mask.tolist()
    if isinstance(mask, dict):
        return {key: _snapshot(part) for key, part in mask.items()}
    return list(map(_snapshot, mask)) if isinstance(mask, tuple | list) else mask
