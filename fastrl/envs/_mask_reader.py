"""Finds a Gymnasium environment's masks, in terms of the actions that its outermost wrapper takes.

A mask speaks of the actions of the layer that made it, and an action is allowed if it reaches each
such layer as one that its mask allows. So where a wrapper may change actions or masks, the calls
that it passes down are watched, to see which masks come up and which action arrives.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fastrl import _core
from fastrl.envs import _wrappers
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Discrete
from fastrl.envs._wrappers import MASK_KEY

if TYPE_CHECKING:
    from collections.abc import Callable, Set

    from numpy.typing import NDArray

    Flags = NDArray[np.bool_]

_FLAG_TYPES = np.dtype(np.int8), np.dtype(np.bool_)


class MaskReader:
    """Stands in for `env` with its `reset` and `step`, after which `mask` gives the flags.

    It answers for the layers from `env` down to the first wrapper that may change actions or masks.
    Another reader, `_below`, answers for what that wrapper wraps.
    """

    def __init__(self, env: Any) -> None:
        self._env, self._observes_mask = env, _wrappers.observes_mask(env)
        self._method: Callable[[], Any] | None = None
        self._layers = _wrappers.layers(env)
        self._wrapper: Any = next(filter(_wrappers.may_interfere, self._layers[:-1]), None)
        self._below = None if self._wrapper is None else MaskReader(self._wrapper.env)
        self._maps = _wrappers.maps_actions(self._wrapper)
        self._find_methods()
        # By place, the last result's masks, and what they were before a wrapper could edit them.
        self._offers: dict[str, tuple[Any, Any]] = {}
        self._made: set[str] = set()  # The places where the wrapper has shown a mask of its own.
        self._arrivals: NDArray[np.int64] | None = None  # What the last translation relied on.
        self._first_action: Any = None  # Of those that have come from the wrapper above.

    @property
    def announced(self) -> bool:
        """Whether there is a mask that can be known of before a reset."""
        return bool(self._method or self._observes_mask or (self._below and self._below.announced))

    def source(self, one_axis: bool) -> tuple[Any, Any]:
        """What the kernel should step, and any method that it should then call for the mask.

        The kernel needs no help with a flag per action that no wrapper can have changed.
        """
        self._find_methods()
        if one_axis and (self._method or not (self._below or self._observes_mask)):
            return self._env, self._method
        return self, self.mask

    def mask_in(self, obs: Any) -> Any:
        """The mask that an observation holds, or None if it may not be for the outer actions."""
        if not self._observes_mask or self._method:
            return None
        return None if any(map(_wrappers.maps_actions, self._layers)) else obs[MASK_KEY]

    def reset(self, *more: Any, **options: Any) -> Any:
        self._arrivals = None
        reset = functools.partial(self._reset, *more, **options)
        return self._note(self._watched._watch(reset) if self._watched else reset())

    def step(self, action: Any, *more: Any, **options: Any) -> Any:
        if self._first_action is None:
            self._first_action = action
        if not (below := self._watched):
            return self._note(self._step(action, *more, **options))
        arrivals, self._arrivals = self._arrivals, None
        result = below._watch(functools.partial(self._step, action, *more, **options))
        if arrivals is not None and below._first_action is not None:
            self._check(action, below._first_action, arrivals)
        return self._note(result)

    def mask(self, replaced: Set[str] = frozenset()) -> Flags | None:
        """The flags for the next action, or None if all are allowed.

        Args:
            replaced: The places whose masks a wrapper further out has rewritten.
        """
        if self._method:
            return self._read(self._method())
        flags = None
        own: Set[str] = self._offers.keys()
        if self._below:
            if own:
                own = self._own_places()
            if (flags := self._below.mask(replaced | own if own else replaced)) is not None:
                flags = self._translate(flags)
        for place in own:
            if place not in replaced and (more := self._read(self._offers[place][0])) is not None:
                flags = more if flags is None else flags & more
        return flags

    def _find_methods(self) -> None:
        """Look the methods up anew. An `action_masks` has the last word on all beneath it."""
        ours = self._layers[: -len(self._below._layers)] if self._below else self._layers
        layer = next(filter(_wrappers.has_mask_method, ours), None)
        self._method = None if layer is None else functools.partial(_ask, layer)
        self._watched = None if self._method else self._below
        self._reset, self._step = self._env.reset, self._env.step
        if self._below:
            self._below._find_methods()

    def _watch(self, call: Callable[[], Any]) -> Any:
        """Make a call from above, during which our `reset` and `step` shadow the environment's."""
        own, self._first_action = self._env.__dict__, None
        reset, step = own.get("reset"), own.get("step")
        try:
            own["reset"], own["step"] = self.reset, self.step
            return call()
        finally:
            own["reset"], own["step"] = reset, step
            if reset is None:
                del own["reset"]
            if step is None:
                del own["step"]

    def _note(self, result: Any) -> Any:
        """Record the masks that come with a result, and return it."""
        self._offers = {}
        if isinstance(result, tuple):
            obs, info = result[0], result[-1]
            if isinstance(info, dict) and (mask := info.get(MASK_KEY)) is not None:
                self._offers["info"] = mask, _snapshot(mask)
            if isinstance(obs, dict) and (mask := obs.get(MASK_KEY)) is not None:
                self._offers["observation"] = mask, _snapshot(mask)
        return result

    def _own_places(self) -> Set[str]:
        """Where the wrapper shows a mask of its own, which may equal that beneath by accident."""
        assert self._below
        beneath = self._below._offers
        for place, (_, values) in self._offers.items():
            differs = place not in beneath or values != beneath[place][1]
            if differs and _wrappers.may_make_masks(self._wrapper):
                self._made.add(place)
        return self._made.intersection(self._offers)

    def _translate(self, flags: Flags) -> Flags | None:
        """The mask from beneath the wrapper, for the actions above it in the present state."""
        if np.count_nonzero(flags) == len(flags):
            return None
        assert self._below
        if self._maps and isinstance(self._spaces.actions, Discrete):
            self._arrivals = self._ask_wrapper(self._spaces.actions.n)
        elif not self._maps and self._spaces.actions == self._below._spaces.actions:
            self._arrivals = np.arange(len(flags))
        else:
            self._refuse("has other actions, and cannot be asked what each of them becomes")
        allowed = flags[self._arrivals]
        if not np.count_nonzero(allowed) and np.count_nonzero(flags):
            self._refuse("turns every action into one that the mask forbids")
        return allowed

    def _ask_wrapper(self, count: int) -> NDArray[np.int64]:
        """What each action would become now. Copies are asked, as the wrapper may keep a state."""
        assert self._below
        actions: Any = range(count)
        if not self._count:
            actions = map(self._spaces.decode_action, actions)
        try:
            twin, index = _wrappers.copier(self._wrapper), self._below._index
            return np.array([index(twin().action(action)) for action in actions])
        except Exception as error:
            self._refuse(f"cannot say what each action becomes ({error!r})")

    def _check(self, action: Any, arrived: Any, arrivals: NDArray[np.int64]) -> None:
        """Hold the last translation to the action that has come down."""
        assert self._below
        try:
            foreseen = self._below._index(arrived) == arrivals[self._index(action)]
        except (TypeError, ValueError):
            foreseen = False
        if not foreseen:
            self._refuse(f"turned action {action} into {arrived} in a way that cannot be foreseen")

    def _refuse(self, reason: str) -> NoReturn:
        raise _core.envs.BadOutput(
            f"the mask comes from beneath {type(self._wrapper).__name__}, which {reason}; give that"
            " wrapper an action_masks() method, or use from_gymnasium(env, masks=False)"
        )

    @functools.cached_property
    def _spaces(self) -> Environment:
        return Environment(1, self._env.action_space)

    @functools.cached_property
    def _count(self) -> int:
        """The number of actions if each is its own index, and else 0."""
        return int(self._env.action_space.n) if self._spaces._plain_indices()[1] else 0

    def _index(self, action: Any) -> int:
        if isinstance(action, (int, np.integer)) and 0 <= action < self._count:
            return int(action)
        assert isinstance(self._spaces.actions, Discrete)
        entries = tuple(self._spaces.encode_action(action))
        return int(np.ravel_multi_index(entries, self._spaces.actions.counts))

    def _read(self, mask: Any) -> Flags | None:
        if type(mask) is np.ndarray and mask.shape == (self._count,) and mask.dtype in _FLAG_TYPES:
            return mask.astype(np.bool_)
        try:
            return None if mask is None else self._spaces.encode_mask(mask)
        except (TypeError, ValueError) as error:
            advice = "from_gymnasium(env, masks=False) ignores it"
            raise _core.envs.BadOutput(f"{error}; {advice}") from None


def _ask(layer: Any) -> Any:
    masks = layer.action_masks
    return masks() if callable(masks) else masks


def _snapshot(mask: Any) -> Any:
    """The values as plain lists, which a later change in place cannot reach."""
    if hasattr(mask, "tolist"):
        return mask.tolist()
    if isinstance(mask, dict):
        return {key: _snapshot(part) for key, part in mask.items()}
    return list(map(_snapshot, mask)) if isinstance(mask, tuple | list) else mask
