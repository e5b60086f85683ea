"""Gives each thread, process or run an environment of its own.

A function that makes an environment is called for each. An instance is copied whole, attribute by
attribute, or it is refused. Its own pickling hooks are not used, because many lose state:
Gymnasium's EzPickle, for one, keeps only the constructor's arguments.
"""

import copyreg
import functools
import inspect
import io
import operator
import pickle
import sys
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastrl.envs._environment import Environment
from fastrl.envs._from_gymnasium import WithItsFunctions
from fastrl.envs._make import build, is_factory
from fastrl.envs.hold import without_tripwires

# The packages whose objects are known to pickle with all of their state.
_FAITHFUL = {"fastrl", "mujoco", "numba", "numpy", "pandas", "scipy", "torch"}
_FAITHFUL |= sys.stdlib_module_names
_HOOKS = {"__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"}
# The owners of an array's memory that never write to it. The last is Numba's.
_PASSIVE_OWNERS = {"NoneType", "bytes", "bytearray", "memoryview", "mmap", "_MemInfo"}

_this_thread = threading.local()


class Template:
    """An environment that workers get their own copies of. `env` is `build(source)`.

    A compiled one holds no running episode, so a process shares one among all its threads.
    """

    def __init__(self, source: Any, env: Environment) -> None:
        original = source if is_factory(source) else env
        self._original = env if env.compiled else Copier("env", original)
        self._pickled = b""

    def source(self) -> Any:
        """Return an unused copy of the environment, or of the function that makes it."""
        return self._original.copy() if isinstance(self._original, Copier) else self._original

    def new_copy(self) -> Environment:
        """Return an unused copy of the environment."""
        return build(self.source())

    def thread_copy(self) -> Environment:
        """Return a copy that this thread may have used before, and no other has."""
        if getattr(_this_thread, "original", None) != self._original:
            _this_thread.env, _this_thread.original = self.new_copy(), self._original
        return _this_thread.env

    def __getstate__(self) -> bytes:
        # Every task gets the same bytes, so that a process opens and compiles them only once.
        self._pickled = self._pickled or pickle.dumps(self._original)
        return self._pickled

    def __setstate__(self, pickled: bytes) -> None:
        self._original, self._pickled = _load_once(pickled), pickled


_load_once = functools.lru_cache(maxsize=8)(pickle.loads)


class Copier:
    """Makes whole copies of a value as it is now, in any thread or process.

    Lambdas and local functions are copied with it, since a wrapper's may refer to its environment.
    Classes and the objects in `shared` are not, unless the copier goes to another process.
    """

    def __init__(self, name: str, value: Any, shared: Iterable[Any] = ()) -> None:
        import cloudpickle  # It comes with Gymnasium, and only Python environments need it.

        by_id = {id(item): item for item in shared}

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, item: Any) -> int | None:
                # Unpickling a notebook's class would overwrite the methods of the original.
                if isinstance(item, type):
                    by_id[id(item)] = item
                return id(item) if id(item) in by_id else None

            def reducer_override(self, item: Any) -> Any:
                return _reduce_whole(item) or super().reducer_override(item)

        stream = io.BytesIO()
        try:
            Pickler(stream).dump(value)
        except MemoryError:
            raise
        except Exception as error:  # Each kind of lock, file and handle refuses in its own way.
            advice = "give a function that makes it"
            raise TypeError(f"{name}: cannot be copied whole ({error}); {advice}") from error
        self._data = stream.getvalue()
        self._shared: dict[int, Any] | bytes = by_id  # Pickled, in another process.

    def copy(self) -> Any:
        """Return a new copy of the value."""
        shared = pickle.loads(self._shared) if isinstance(self._shared, bytes) else self._shared
        return _Unpickler(self._data, shared).load()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Copier) and vars(self) == vars(other)

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        shared = (
            self._shared if isinstance(self._shared, bytes) else cloudpickle.dumps(self._shared)
        )
        return vars(self) | {"_shared": shared}


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def persistent_load(self, key: int) -> Any:
        return self._shared[key]


def is_faithful(module: str | None) -> bool:
    """Whether a module is one of those whose objects pickle with all of their state."""
    return (module or "").partition(".")[0] in _FAITHFUL


def may_lose_state(cls: type) -> bool:
    """Whether `cls` has pickling hooks that are not known to keep everything."""
    unknown = (base for base in cls.__mro__ if not is_faithful(base.__module__))
    return any(_HOOKS & vars(base).keys() or base in copyreg.dispatch_table for base in unknown)


def _reduce_whole(item: Any) -> tuple[Any, ...] | None:
    """How to pickle `item` so that its copy behaves as it does, or None if the usual way will."""
    cls = type(item)
    if cls is np.ndarray:
        return _reduce_array(item)
    if cls is WithItsFunctions:  # Its own pickler would use the hooks of the copies.
        return operator.getitem, ([item.env], 0)
    if cls is object:
        raise TypeError("it holds a sentinel, whose copy would be another object")
    finalizer = getattr(getattr(cls, "__del__", None), "__module__", "builtins")
    if not (is_faithful(finalizer) or finalizer.startswith("gymnasium.")):
        raise TypeError(f"a {cls.__name__} has a __del__, so it owns something outside Python")
    if inspect.isroutine(item) or not may_lose_state(cls):
        return None
    try:
        object.__new__(cls)
    except TypeError:
        raise TypeError(f"a {cls.__name__} holds more than its attributes") from None
    return object.__new__, (cls,), whole_state(item), None, None, _set_attributes


def whole_state(item: Any) -> Any:
    """All the attributes and slots of `item`, whatever its own `__getstate__` would leave out."""
    return without_tripwires(object.__getstate__(item))


def _set_attributes(item: Any, state: Any) -> None:
    """Restore a result of `object.__getstate__`, which is a pair if there are slots."""
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(item).update(attributes)
    for name, value in slots.items():
        object.__setattr__(item, name, value)


def _reduce_array(array: np.ndarray[Any, Any]) -> tuple[Any, ...] | None:
    """Keep a view a view, as in `self.position = self.state[:2]`, where pickle would part them."""
    base = array.base
    while getattr(base, "base", None) is not None:  # A sliding window's array is further back.
        base = base.base  # type: ignore[union-attr]
    if isinstance(base, np.ndarray) and base.flags.forc and not base.dtype.hasobject:
        offset = array.ctypes.data - base.ctypes.data
        return np.ndarray, (array.shape, array.dtype, base, offset, array.strides)
    if array.flags.writeable and type(base).__name__ not in _PASSIVE_OWNERS:
        raise TypeError(f"it holds a view into the memory of a {type(base).__name__}")
    return None
