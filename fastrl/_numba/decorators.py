"""The ways in which fastrl compiles its own Numba code."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.extending import register_jitable

# For a function that only compiled code calls: calling it from Python would crash. It has no
# wrapper for that, which would be a third of the time that it takes to compile.
inlined = functools.partial(
    numba.njit, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
)

# For a function that allocates nothing, and so need not count references to its arrays. The counts
# are slow, and Numba leaks them when an exception passes.
uncounted = functools.partial(numba.njit, _nrt=False)

# For a plain function that compiled code may call too.
jitable = register_jitable


def cached(function: Callable[..., Any], decorator: Any = numba.njit) -> Any:
    """Compile `function` once, and keep the code on disk for other processes.

    Under a read-only install Numba turns to the user's cache folder. If it cannot write there
    either it raises, and the function is then compiled anew in each process.
    """
    try:
        return decorator(cache=True)(function)
    except (RuntimeError, OSError):
        return decorator()(function)
