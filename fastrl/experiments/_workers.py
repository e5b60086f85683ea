"""Performs runs, on fastrl's threads or on the caller's executor."""

import contextlib
import contextvars
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl import _core
from fastrl._base import checks
from fastrl.experiments._choices import Choice, Keywords
from fastrl.experiments._folder import fastrl_version
from fastrl.experiments._resuming import Start
from fastrl.experiments._runs import Run

_LIBRARIES = "numpy", "scipy", "numba", "gymnasium", "mujoco", "torch"

# In a sweep's own threads, an event that is set when the sweep ends. Ctrl-C does not reach them.
stop_event = contextvars.ContextVar[threading.Event | None]("stop_event", default=None)


@contextlib.contextmanager
def workers(experiment: Callable[..., Any], executor: futures.Executor | None) -> Iterator[Start]:
    """Yield a function that starts a run. Those that have not begun at the end are cancelled."""
    threads = None
    if isinstance(executor, futures.ProcessPoolExecutor):  # Each process would use all the threads.
        threads = max(_core.num_threads() // vars(executor)["_max_workers"], 1)

    def start(choice: Choice, seed: int) -> futures.Future[Run]:
        future = pool.submit(_perform, experiment, choice.keywords, seed, threads)
        cleanup.callback(future.cancel)
        return future

    with contextlib.ExitStack() as cleanup:
        pool = executor or cleanup.enter_context(_own_threads())
        yield start


@contextlib.contextmanager
def _own_threads() -> Iterator[futures.Executor]:
    stop = threading.Event()
    pool = futures.ThreadPoolExecutor(_core.num_threads(), "fastrl", stop_event.set, (stop,))
    wait = True  # A thread that is still exiting could hold a lock at the caller's next fork.
    try:
        yield pool
    except KeyboardInterrupt:
        wait = False
        raise
    finally:
        stop.set()
        pool.shutdown(wait)


def _perform(
    experiment: Callable[..., Any], keywords: Keywords, seed: int, threads: int | None
) -> Run:
    """One run. Its settings are left for the caller to fill in, which has the originals."""
    if threads is not None and threads < _core.num_threads():
        _core.set_num_threads(threads)
    began = time.perf_counter()
    results = as_results(experiment(seed=seed, **keywords.copy()))
    seconds = time.perf_counter() - began
    versions = {"fastrl": fastrl_version(), "python": platform.python_version(), "isa": _core.isa()}
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    return Run(seed, {}, results, versions, seconds)


def as_results(value: Any) -> dict[str, NDArray[Any]]:
    """What an experiment or a measure returned, as copies of arrays by name."""
    if hasattr(value, "episode_returns"):
        names = "episode_returns", "episode_lengths", "steps"
        value = {name: getattr(value, name) for name in names if hasattr(value, name)}
    named = value if isinstance(value, Mapping) else {"score": value}
    for name in named:
        if not (isinstance(name, str) and name.isprintable()):
            raise TypeError(f"experiment: must name its results with plain text, not {name!r}")
    return {name: np.array(checks.array(name, item)) for name, item in named.items()}
