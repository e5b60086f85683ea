"""A learner's ownership of a Gymnasium environment in which it has an episode running.

While the user has control, the environment and each wrapper are of a subclass of their own
class. Whoever then uses `reset` or `step`, or assigns an attribute, gets the original class back,
and with it the environment. The learner goes on with its episode only if nobody has.
"""

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any

_set_class = vars(object)["__class__"].__set__
_holds: "weakref.WeakValueDictionary[int, Hold]" = weakref.WeakValueDictionary()  # By layer's id.


class Hold:
    """One learner's claim on the layers of an environment. A compiled one has none."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers

    def place(self) -> None:
        """Claim the layers, in place of any earlier claim."""
        for layer in self._layers:
            _holds[id(layer)] = self
            with contextlib.suppress(TypeError):  # A class that forbids this is never held.
                _set_class(layer, _held(_release(layer).__class__))

    def lift(self) -> bool:
        """Give the layers their classes back, and return whether this claim still stood."""
        stood = all(_is_held(layer) and _holds.get(id(layer)) is self for layer in self._layers)
        for layer in self._layers:
            _release(layer)
        return stood


def _release(layer: Any) -> Any:
    """End any hold on the layer, and return it."""
    if _is_held(layer):
        _set_class(layer, layer.__class__)
    return layer


def _is_held(layer: Any) -> bool:
    return "_is_held" in vars(type(layer))


@functools.lru_cache
def _held(cls: Any) -> type:
    """The class of a layer of `cls` while it is held."""

    def reduce(layer: Any, protocol: int) -> Any:
        """Copying the layer leaves the hold, and the copy is not held."""
        try:
            return _release(layer).__reduce_ex__(protocol)
        finally:
            _set_class(layer, held)

    members = {
        "__slots__": (),
        "__module__": cls.__module__,
        "__class__": property(lambda _: cls),
        "__reduce_ex__": reduce,
        "__setattr__": lambda layer, name, value: setattr(_release(layer), name, value),
        "_is_held": True,
        "reset": property(lambda layer: _release(layer).reset),
        "step": property(lambda layer: _release(layer).step),
    }
    held = type(cls.__name__, (cls,), members)
    return held
