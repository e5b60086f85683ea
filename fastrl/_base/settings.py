"""Loads the compiled core, and holds its process-wide settings."""

import os

import threadpoolctl

from fastrl._base import checks
from fastrl._base.processors import processor_limits

_PACKAGE = os.path.dirname(os.path.dirname(__file__))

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
    """Locate fastrl.h, for a C, C++ or Cython extension's include path.

    Returns:
        The folder that holds it.

    Example:
        >>> import os
        >>> "fastrl.h" in os.listdir(fastrl.get_include())
        True
    """
    return os.path.join(_PACKAGE, "include")


def get_num_threads() -> int:
    """Read the limit on threads.

    Returns:
        The most threads that one call uses, the caller's included.

    Example:
        >>> fastrl.get_num_threads() >= 1
        True
    """
    return num_threads()


def set_num_threads(n: int) -> None:
    """Limit each call to `n` threads. Results do not depend on it.

    The default is FASTRL_NUM_THREADS, or else the least of the processors that the process may run
    on, its container's CPU quota and OMP_NUM_THREADS. threadpoolctl sets the same limit.

    Args:
        n: From 1 to 256, the caller's thread included.

    Example:
        >>> before = fastrl.get_num_threads()
        >>> fastrl.set_num_threads(1)
        >>> fastrl.get_num_threads()
        1
        >>> fastrl.set_num_threads(before)
    """
    _set_num_threads(checks.integer("n", n, 1, max_threads))


def show_config() -> None:
    """Print the version, the instruction level and the threads in use.

    Example:
        >>> fastrl.show_config()
        fastrl ..., compiler ...
        instruction level: ... (this processor runs ...)
        threads: ...
    """
    from importlib.metadata import version

    print(f"fastrl {version('fastrl-core')}, compiler {compiler}")
    print(f"instruction level: {isa()} (this processor runs {', '.join(supported_isas())})")
    print(f"threads: {num_threads()}")


class _PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets `threadpoolctl.threadpool_limits` limit the pool, as it does BLAS and OpenMP."""

    user_api = internal_api = "fastrl"
    filename_prefixes = ("_core",)
    check_symbols = ("fastrl_num_threads",)

    def get_num_threads(self) -> int:
        return num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _set_num_threads(min(max(num_threads, 1), max_threads))

    def get_version(self) -> None:
        """None, because threadpoolctl asks at every use and the metadata are slow to read."""


threadpoolctl.register(_PoolController)

if _level := os.environ.get("FASTRL_ISA"):
    set_isa(_level)
if _threads := os.environ.get("FASTRL_NUM_THREADS", "").strip():
    if not _threads.isdecimal():
        raise ValueError(f"FASTRL_NUM_THREADS: must be a whole number, not {_threads!r}")
    set_num_threads(checks.integer("FASTRL_NUM_THREADS", int(_threads), 1, max_threads))
else:
    set_num_threads(min([num_threads(), *processor_limits()]))
