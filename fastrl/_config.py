"""Loads the compiled core, and holds its process-wide settings."""

import os

from fastrl import _checks

_PACKAGE = os.path.dirname(__file__)

try:
    from fastrl._core import (
        compiler,
        isa,
        max_threads,
        num_threads,
        set_isa,
        set_num_threads as _set_num_threads,
        supported_isas,
    )
except ImportError as error:
    raise ImportError(
        f"fastrl's compiled core did not load from {_PACKAGE}. If that is a source checkout, it "
        "shadows any installed copy: start Python in another folder, or build in place with "
        "`pip install -e .`"
    ) from error


def get_include() -> str:
    """The folder that holds fastrl.h, for a C, C++ or Cython extension's include path."""
    return os.path.join(_PACKAGE, "include")


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included."""
    return num_threads()


def set_num_threads(n: int) -> None:
    """Limit each call to `n` threads. Results do not depend on it.

    The default is FASTRL_NUM_THREADS, or else the number of processors the process may run on.
    """
    _set_num_threads(_checks.integer("n", n, 1, max_threads))


def show_config() -> None:
    """Print the version, the instruction level and the threads in use."""
    from importlib.metadata import version

    print(f"fastrl {version('fastrl-core')}, compiler {compiler}")
    print(f"instruction level: {isa()} (this processor runs {', '.join(supported_isas())})")
    print(f"threads: {num_threads()}")


if _level := os.environ.get("FASTRL_ISA"):
    set_isa(_level)
if _threads := os.environ.get("FASTRL_NUM_THREADS", "").strip():
    if not _threads.isdecimal():
        raise ValueError(f"FASTRL_NUM_THREADS: must be a whole number, not {_threads!r}")
    set_num_threads(_checks.integer("FASTRL_NUM_THREADS", int(_threads), 1, max_threads))
