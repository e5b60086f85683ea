"""Turns an environment's entry points into C functions, and keeps the built-in ones on disk."""

from __future__ import annotations

import functools
import hashlib
import pathlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numba
from numba.extending import overload

from fastrl._numba_cache import cached
from fastrl.envs._lanes import SIGNATURE, entry_points

if TYPE_CHECKING:
    from fastrl.envs._from_functions import FunctionEnvironment

_PARTS = "reset", "step"
_builders: dict[str, Callable[[], Any]] = {}
_loaded: dict[str, Any] = {}


def compile_callbacks(env: FunctionEnvironment, params_type: Any) -> list[Any]:
    """The `numba.cfunc`s for `reset` and `step`."""
    entries = functools.cache(lambda: entry_points(env, params_type))
    if env._builtin:
        identity = _digest(_sources(), f"{params_type} {env._blank_state!r}".encode())
        names = {part: f"{env._builtin}_{part}_{identity}" for part in _PARTS}
        return [_cached(names[part], lambda part=part: entries()[part]) for part in _PARTS]  # type: ignore[misc]

    callbacks = [numba.cfunc(SIGNATURE)(entries()[part]) for part in _PARTS]
    for part, callback in zip(_PARTS, callbacks, strict=True):
        code = callback.inspect_llvm()
        if "@numba_get_np_random_state" in code or "@numba_get_py_random_state" in code:
            raise TypeError(
                f"{part}: draws from a global generator, which no seed reaches; use `rng`"
            )
    return callbacks


def _cached(name: str, build: Callable[[], Any]) -> Any:
    """Numba keys its cache by a closure's contents, and a compiled function pickles differently in
    each process. So the cached function holds only a name, which is looked up on a miss.
    """
    if name not in _loaded:
        _builders[name] = build

        def callback(lanes: Any, begin: int, end: int) -> int:
            return _run(name, lanes, begin, end)

        callback.__qualname__ = name  # Names the files and the symbol, which must not be shared.
        _loaded.setdefault(name, cached(callback, functools.partial(numba.cfunc, SIGNATURE)))
    return _loaded[name]


def _run(name: str, lanes: Any, begin: int, end: int) -> int:
    raise NotImplementedError("only for compiled code")


@overload(_run, prefer_literal=True, jit_options={"forceinline": True}, strict=False)
def _look_up(name: Any, lanes: Any, begin: Any, end: Any) -> Any:
    entry = numba.njit(_builders[name.literal_value](), forceinline=True)
    return lambda name, lanes, begin, end: entry(lanes, begin, end)


@functools.cache
def _sources() -> bytes:
    """All the code that goes into a built-in environment. Numba itself watches only this file."""
    package = pathlib.Path(__file__).parents[1]
    files = sorted([*package.glob("envs/*.py"), *package.glob("_user_functions/*.py")])
    return b"".join(file.read_bytes() for file in files)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
