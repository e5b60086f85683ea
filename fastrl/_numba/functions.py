"""The functions that a user gave to one object, and the code that all objects share."""

import collections
import functools
import hashlib
import inspect
import pathlib
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from fastrl._numba.callbacks import Loop, compile_callback
from fastrl._numba.compiler import Compiler
from fastrl._numba.params import Params
from fastrl._numba.snapshot import Snapshot

_NO_PARAMS = Params(None)

# Every callback that is alive. An object keeps its own alive, and the latest outlive their objects,
# for the next seed or copy to find. Fewer do if they hold on to a user's large arrays.
_shared: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_latest: collections.deque[Any] = collections.deque(maxlen=128)
_latest_large: collections.deque[Any] = collections.deque(maxlen=4)


class Functions:
    """A user's functions, with the variables that they read as those are now.

    Args:
        given: Each function by its role, such as "step". None leaves a role out.
        required: The roles that cannot be left out.
        exact: As for Snapshot.

    Attributes:
        given: The functions.
        built_in: Whether they are all fastrl's own, and so safe to keep on disk.
        reads_variables: Whether `require_unchanged` has anything to check. C++ asks.
    """

    def __init__(
        self, given: Mapping[str, Any], *, required: tuple[str, ...] = (), exact: bool = False
    ) -> None:
        self.given = {name: f for name, f in given.items() if f is not None or name in required}
        self._plain = {name: getattr(f, "py_func", f) for name, f in self.given.items()}
        for name, function in self._plain.items():
            if not inspect.isfunction(function):
                kind = type(function).__name__
                raise TypeError(f"{name}: must be a function made by def or lambda, not {kind}")
        self.built_in = all(str(f.__module__).startswith("fastrl.") for f in self._plain.values())
        watched = {} if self.built_in else self._plain
        self._snapshots = {name: Snapshot(f, exact=exact) for name, f in watched.items()}
        self._copies = self._plain | {name: s.function for name, s in self._snapshots.items()}
        self.reads_variables = bool(self._snapshots)
        self._compilers: dict[Any, Compiler] = {}
        self._callbacks: dict[Any, Any] = {}

    def require_unchanged(self) -> None:
        """Raise a ValueError if a function, a helper or a variable that they read has changed."""
        for name, snapshot in self._snapshots.items():
            if change := snapshot.change():
                raise ValueError(
                    f"{name}: {change} has changed since this object was built; build it again, "
                    "or pass the value in `params`"
                )

    def prepare(self, params: Any) -> Params:
        """Begin a call that will run the functions: check their variables, and pack `params`."""
        self.require_unchanged()
        return _NO_PARAMS if params is None else Params(params)

    def callback(
        self,
        build: Callable[..., Loop],
        uses: tuple[str, ...],
        params: Params,
        *constants: Hashable,
    ) -> int:
        """The address of a callback, which is compiled unless some object has done so before.

        Args:
            build: `build(compiler, *constants)` returns the loop, and depends on nothing else.
            uses: The roles that it may compile.
            params: What the callback will get, or another value of the same types.
            constants: Plain data that is built into the code, such as shapes.
        """
        key = build, params.type, constants
        if key not in self._callbacks:
            with global_compiler_lock:  # Threads that need the same code wait for one of them.
                self._callbacks.setdefault(key, self._find(uses, *key))
        return self._callbacks[key].address

    def _find(
        self, uses: tuple[str, ...], build: Callable[..., Loop], params_type: Any, constants: Any
    ) -> Any:
        used = [name for name in uses if name in self.given]
        if numba.config.DISABLE_JIT:
            raise RuntimeError(f"{used[0]}: must be compiled, which NUMBA_DISABLE_JIT forbids")
        snapshots = {name: self._snapshots[name] for name in used if not self.built_in}
        code = [snapshots[name].key if snapshots else self.given[name].__name__ for name in used]
        key = build, params_type, constants, *used, *code
        if (callback := _shared.get(key)) is None:
            compiler = self._compilers.setdefault(params_type, Compiler(self._copies, params_type))
            recipe = f"{build.__name__} {params_type} {key[2:]}" if self.built_in else None
            name = recipe and f"{code[0]}_{_digest(recipe)}"
            loop = functools.partial(build, compiler, *constants)
            _shared[key] = callback = compile_callback(loop, params_type, name)
            large = any(snapshot.has_large_arrays for snapshot in self._snapshots.values())
            (_latest_large if large else _latest).append(callback)
        return callback

    def portable(self) -> dict[str, Any]:
        """The functions in a form that pickles, even if they are lambdas or a notebook's.

        Numba pickles a function by value unless it can be imported. One that reads variables, or
        has changed, goes as its copy, since another process might import other values.
        """
        return {
            name: numba.njit(
                self._plain[name] if s.self_contained and not s.change() else s.function
            )
            for name, s in self._snapshots.items()
        }


def _digest(recipe: str) -> str:
    return hashlib.sha256(_sources() + recipe.encode()).hexdigest()[:16]


@functools.cache
def _sources() -> bytes:
    """A digest of all that can go into a built-in callback. Numba itself watches only one file."""
    package = pathlib.Path(__file__).parents[1]
    folders = "_numba", "envs", "search"
    files = sorted(file for folder in folders for file in package.glob(f"{folder}/**/*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
