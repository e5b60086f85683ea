"""A Ray cluster behind the interface of concurrent.futures."""

from __future__ import annotations

import functools
import math
import threading
from concurrent import futures
from typing import TYPE_CHECKING, Any

from fastrl import _core
from fastrl._base import checks
from fastrl._base.sealed import Sealed

if TYPE_CHECKING:
    from collections.abc import Callable


class RayExecutor(Sealed, futures.Executor):
    """Runs each call as a task on the Ray instance that you have joined with `ray.init`.

    A task reserves `cpus` processors, and fastrl uses as many threads in it. If its worker dies it
    runs again, up to `retries` times; if it raises, it does not. `options` go to `ray.remote`.
    """

    def __init__(self, *, cpus: float = 1, retries: int = 3, **options: Any) -> None:
        cpus = checks.number("cpus", cpus, 0, _core.max_threads)
        retries = checks.integer("retries", retries, 0, 2**31 - 1)
        self._task = _joined_ray().remote(num_cpus=cpus, max_retries=retries, **options)(_call)
        self._threads = max(math.ceil(cpus), 1)
        self._open: set[futures.Future[Any]] = set()
        self._lock, self._closed = threading.Lock(), False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        """Start `fn(*args, **kwargs)`. Cancelling the future also interrupts a running task."""
        future: futures.Future[Any] = futures.Future()
        with self._lock:
            if self._closed:
                raise RuntimeError("executor: has been shut down")
            _joined_ray()
            task = self._task.remote(self._threads, fn, args, kwargs)
            self._open.add(future)
        future.add_done_callback(functools.partial(self._forget, task))
        task.future().add_done_callback(functools.partial(_hand_over, future))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Ray itself keeps running."""
        with self._lock:
            self._closed, unfinished = True, list(self._open)
        if cancel_futures:
            unfinished = [future for future in unfinished if not future.cancel()]
        if wait:
            futures.wait(unfinished)

    def _forget(self, task: Any, future: futures.Future[Any]) -> None:
        self._open.discard(future)
        if future.cancelled():
            _joined_ray().cancel(task)


def _joined_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise ImportError("RayExecutor needs Ray, which the `ray` extra installs") from error
    if not ray.is_initialized():  # Ray would start an instance with its own defaults.
        raise RuntimeError("executor: needs a Ray instance, so call ray.init first")
    return ray


def _call(threads: int, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    _core.set_num_threads(threads)
    return fn(*args, **kwargs)


def _hand_over(future: futures.Future[Any], finished: futures.Future[Any]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    if (error := finished.exception()) is None:
        future.set_result(finished.result())
    else:
        future.set_exception(error)
