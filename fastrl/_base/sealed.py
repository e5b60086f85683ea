"""The base of public objects, on which an assignment takes effect or raises AttributeError."""

import functools
import inspect
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray


class Sealed:
    """Refuses to set a public attribute that nothing would read.

    A constructor may set, once, each attribute that its class annotates. After that only properties
    with a setter and the names in `_assignable` can change. A user's subclass may also keep
    attributes of its own, under any name that is not an option.
    """

    __slots__ = ()
    _assignable: ClassVar[tuple[str, ...]] = ()

    if not TYPE_CHECKING:  # Or a type checker would allow any assignment.

        def __setattr__(self, name: str, value: Any) -> None:
            if name.startswith("_") or _may_set(self, name):
                super().__setattr__(name, value)
            elif not _is_held(self, name, value):
                raise AttributeError(
                    f"{name}: cannot be set on a {type(self).__name__}, whose options are fixed"
                    " when it is built: build another, or load a checkpoint with new options"
                )


def fastrl_base(cls: type) -> type:
    """`cls`, or if that is a user's, the class of fastrl's that it extends."""
    return next(filter(_is_ours, cls.__mro__))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Make a copy or a view read-only, so that an edit raises where it would be lost or do harm."""
    array.setflags(write=False)
    return array


def _is_held(owner: Sealed, name: str, value: Any) -> bool:
    """Whether `value` is the attribute's own array, as it is in `agent.q += 1`."""
    if not isinstance(value, np.ndarray):
        return False
    held = getattr(owner, name, None)
    return isinstance(held, np.ndarray) and held.__array_interface__ == value.__array_interface__


def _may_set(owner: Sealed, name: str) -> bool:
    cls: Any = type(owner)
    if isinstance(found := getattr(cls, name, None), property):
        return found.fset is not None
    if name in cls._assignable:
        return True
    if name in _attributes(cls):
        return name not in vars(owner)
    return not _is_ours(cls) and name not in {*_options(cls), *getattr(owner, "_settings", ())}


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("fastrl.")


@functools.lru_cache
def _attributes(cls: type) -> set[str]:
    return {
        name for base in filter(_is_ours, cls.__mro__) for name in inspect.get_annotations(base)
    }


@functools.lru_cache
def _options(cls: type) -> set[str]:
    """The arguments of the constructors that `cls` inherits from fastrl."""
    constructors = [vars(base).get("__init__") for base in filter(_is_ours, cls.__mro__)]
    written = filter(inspect.isfunction, constructors)
    return {name for constructor in written for name in inspect.signature(constructor).parameters}
