"""Makes C functions of a frame's entry points, and keeps the built-in ones on disk."""

import functools
import hashlib
import pathlib
from collections.abc import Callable
from typing import Any

import numba
from numba.extending import overload

from fastrl._numba.cache import cached
from fastrl._numba.frames import SIGNATURE

_builders: dict[str, Callable[[], Any]] = {}
_loaded: dict[str, Any] = {}


def seeded_callback(entry: Callable[..., int], refusal: str) -> Any:
    """A `numba.cfunc`, or a TypeError if it draws from a generator that no seed reaches."""
    callback = numba.cfunc(SIGNATURE)(entry)
    code = callback.inspect_llvm()
    if "@numba_get_np_random_state" in code or "@numba_get_py_random_state" in code:
        raise TypeError(refusal)
    return callback


def built_in_callback(label: str, variant: str, build: Callable[[], Any]) -> Any:
    """The `numba.cfunc` of what `build` returns, which `label` and `variant` must determine.

    Numba keys its cache by a closure's contents, and a compiled function pickles differently in
    each process. So the cached function holds only a name, which is looked up on a miss.
    """
    name = f"{label}_{hashlib.sha256(_sources() + variant.encode()).hexdigest()[:16]}"
    if name not in _loaded:
        _builders[name] = build

        def callback(frame: Any, begin: int, end: int) -> int:
            return _run(name, frame, begin, end)

        callback.__qualname__ = name  # Names the files and the symbol, which must not be shared.
        _loaded.setdefault(name, cached(callback, functools.partial(numba.cfunc, SIGNATURE)))
    return _loaded[name]


def _run(name: str, frame: Any, begin: int, end: int) -> int:
    raise NotImplementedError("only for compiled code")


@overload(_run, prefer_literal=True, jit_options={"forceinline": True}, strict=False)
def _look_up(name: Any, frame: Any, begin: Any, end: Any) -> Any:
    entry = numba.njit(_builders[name.literal_value](), forceinline=True)
    return lambda name, frame, begin, end: entry(frame, begin, end)


@functools.cache
def _sources() -> bytes:
    """A digest of all that can go into a built-in callback. Numba itself watches only this file."""
    package = pathlib.Path(__file__).parents[1]
    folders = "_numba", "envs", "search"
    files = sorted(file for folder in folders for file in package.glob(f"{folder}/**/*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
