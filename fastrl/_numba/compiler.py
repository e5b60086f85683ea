"""Compiles one function of the user's, or says briefly why Numba cannot."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from fastrl._numba.inspection import require_lasting_writes

# For @njit code alone. Wrappers for calls from Python would be a third of the compile time.
inlined = functools.partial(
    numba.njit, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


def compile_function(
    name: str,
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    params_type: Any,
    *,
    writes: bool = False,
) -> Any:
    """Compile `function`, with bounds checks, for the Numba types in `arguments`.

    The result is for @njit code alone, and takes those arguments and then `params`, whether or not
    `function` does. Nothing is cached, since Numba would keep the globals that it first saw.
    With `writes`, its job is to write into its first argument, an array.
    """
    if numba.config.DISABLE_JIT:
        raise RuntimeError(f"{name}: must be compiled, which NUMBA_DISABLE_JIT forbids")
    plain = getattr(function, "py_func", function)  # Already under @njit, perhaps unchecked.
    if not inspect.isfunction(plain):
        raise TypeError(f"{name}: must be a plain Python function, not {type(function).__name__}")

    expected = f"({', '.join(arguments)}) or ({', '.join(arguments)}, params)"
    parameters = list(inspect.signature(plain).parameters.values())
    extra = parameters[len(arguments) :]
    if len(parameters) < len(arguments) or any(p.default is p.empty for p in extra[1:]):
        raise TypeError(f"{name}: must take {expected}, not {inspect.signature(plain)}")
    has_params = params_type != numba.types.none
    if extra and extra[0].default is extra[0].empty and not has_params:
        raise TypeError(f"{name}: takes `{extra[0].name}`, but params= was not given")

    inner = inlined(plain, boundscheck=True)
    passed = len(arguments) + bool(extra and has_params)
    uniform = inlined(lambda *values: inner(*values[:passed]))
    try:
        with _bounds_checks_allowed():
            uniform.compile((numba.types.StarArgTuple([*arguments.values(), params_type]),))
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise TypeError(f"{name}: Numba cannot compile {plain.__name__}: {_gist(error)}") from None
    if writes:
        require_lasting_writes(name, inner)
    return uniform


@contextlib.contextmanager
def _bounds_checks_allowed() -> Iterator[None]:
    """NUMBA_BOUNDSCHECK=0 would overrule our request, and let a bad index reach any memory."""
    with global_compiler_lock:
        setting = numba.config.BOUNDSCHECK
        try:
            numba.config.BOUNDSCHECK = setting or None
            yield
        finally:
            numba.config.BOUNDSCHECK = setting


def portable(function: Any) -> Any:
    """Numba pickles a function by value, so lambdas and a notebook's functions travel too."""
    return numba.njit(function) if inspect.isfunction(function) else function


def return_type(compiled: Any) -> Any:
    """The Numba type that a result of `compile_function` returns."""
    return compiled.nopython_signatures[0].return_type


def _gist(error: Exception) -> str:
    """The cause and the user's line, out of the pages that Numba writes."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines()]
    cause = " ".join([line for line in lines if line and not line.startswith(_NOISE)][:2])
    cause = re.split(r" (?:File \"|During:|There are \d+ candidate)", cause)[0]
    if "Untyped global name" in cause and "'function'" in cause:
        cause += " (put @numba.njit on the functions that it calls)"
    if "arguments must all have the same dtype" in text or "only supported on float" in text:
        cause += " (@ and np.dot need float arrays on both sides)"
    places = re.findall(r'File "(.*?)", line (\d+)', text)
    own = [f" ({path}, line {line})" for path, line in places if not _is_library(path)]
    return cause + (own[0] if own else "")


def _is_library(path: str) -> bool:
    return "numba/" in path or path.endswith("_numba/compiler.py")


_NOISE = ("Failed in nopython mode", "During:")
