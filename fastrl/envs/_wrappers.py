"""What the class and the spaces of one of Gymnasium's wrappers say about it."""

import copy
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from gymnasium import ActionWrapper, ObservationWrapper, spaces, wrappers
from gymnasium.vector import VectorActionWrapper, VectorEnv

MASK_KEY = "action_mask"
# What Gymnasium itself keeps in a wrapper, and `action` has no cause to change.
_BOOKKEEPING = {
    "env", "_action_space", "_observation_space", "_metadata", "_cached_spec", "_saved_kwargs"
}  # fmt: skip


def layers(env: Any) -> list[Any]:
    """The wrappers from the outermost in, and then the environment."""
    return [env] if env is env.unwrapped else [env, *layers(env.env)]


def has_mask_method(layer: Any) -> bool:
    """Whether the layer itself has `action_masks`, as a method or a property."""
    declared = getattr(type(layer), "action_masks", None)
    if hasattr(declared, "__get__") and not callable(declared):
        return True  # A property, which may fail before the first reset and so is not read.
    # A wrapper's `__getattr__` may forward to the layer beneath. Looking in `vars(layer)` instead
    # would make CPython read all of the layer's attributes more slowly from then on.
    find = getattr if layer is layer.unwrapped else object.__getattribute__
    try:
        return callable(find(layer, "action_masks"))
    except AttributeError:
        return False


def call_mask_method(layer: Any) -> Any:
    masks = layer.action_masks
    return masks() if callable(masks) else masks


def observes_mask(layer: Any) -> bool:
    observed = getattr(layer, "observation_space", None)
    return isinstance(observed, spaces.Dict) and MASK_KEY in observed.spaces


def maps_actions(layer: Any) -> bool:
    """Whether it has an `action` method that gives actions another meaning."""
    return isinstance(layer, VectorActionWrapper) or (
        isinstance(layer, ActionWrapper) and type(layer).action is not wrappers.StickyAction.action
    )


def may_interfere(wrapper: Any) -> bool:
    """Whether it may change an action on the way down, or a mask on the way up."""
    if maps_actions(wrapper) or not (_in_gymnasium(wrapper.step) and _in_gymnasium(wrapper.reset)):
        return True
    return (observes_mask(wrapper) or observes_mask(wrapper.env)) and (
        isinstance(wrapper, ObservationWrapper)
        or wrapper.observation_space is not wrapper.env.observation_space
    )


def may_make_masks(wrapper: Any) -> bool:
    """Whether it runs a user's code on results. Gymnasium's own only delay, stack or scale them."""
    return type(wrapper) is wrappers.TransformObservation or not _in_gymnasium(type(wrapper))


def clipped_space(chain: list[Any]) -> Any:
    """The action space beneath ClipAction, which hides the bounds that it clips to, or None."""
    space = outer = _action_space(chain[0])
    for wrapper, inner in itertools.pairwise(chain):
        if not isinstance(space, spaces.Box) or (space.bounded_below | space.bounded_above).any():
            break
        if isinstance(wrapper, wrappers.ClipAction | wrappers.vector.ClipAction):
            space = _action_space(inner)
        elif maps_actions(wrapper) or _action_space(inner) != space:
            break
    return None if space is outer else space


def _action_space(layer: Any) -> Any:
    return layer.single_action_space if isinstance(layer, VectorEnv) else layer.action_space


def copy_maker(wrapper: Any) -> Callable[[], Any]:
    """Return a function that copies a wrapper, with its own state but on the same `env`."""
    attributes = vars(wrapper)
    state = {
        name: value
        for name, value in attributes.items()
        if name not in _BOOKKEEPING and not inspect.isfunction(value)
    }

    def make_copy() -> Any:
        made = object.__new__(type(wrapper))
        made.__dict__ = attributes.copy()
        if state:
            # A list may be a long history, so its items are shared.
            known = {id(value): value[:] for value in state.values() if type(value) is list}
            known |= {id(layer): layer for layer in layers(wrapper.env)} | {id(wrapper): made}
            vars(made).update(copy.deepcopy(state, known))
        return made

    return make_copy


def _in_gymnasium(code: Any) -> bool:
    """Whether a class or a method was written in Gymnasium itself."""
    return str(getattr(code, "__module__", "")).startswith("gymnasium.")
