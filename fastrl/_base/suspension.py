"""Keeps agents that call each other from different threads out of deadlock.

An agent runs a user's code, such as an environment or a network's hook, while it holds its
network's lock, and that code may ask another agent for an action. If the other agent does the same
in another thread, each would wait for the other's lock for ever.

So a lock that is held around a user's code is marked `suspendable`. When that code reaches
`holding`, the thread releases its suspendable locks, takes the new one, and takes the old ones back
afterwards. No thread then waits while it holds one of them, so no cycle of waiting can form.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

Lock = contextlib.AbstractContextManager[Any]


class _ThisThread(threading.local):
    suspendable: tuple[Lock, ...] = ()  # From the outermost in.


_this_thread = _ThisThread()


@contextlib.contextmanager
def suspendable(lock: Lock) -> Iterator[None]:
    """Hold `lock` for the block, except while code inside it is in a `holding` block."""
    outer = _this_thread.suspendable
    with lock:
        try:
            _this_thread.suspendable = *outer, lock
            yield
        finally:
            _this_thread.suspendable = outer


def holding(lock: Lock) -> Lock:
    """Hold `lock` for the block, with this thread's suspendable locks released meanwhile."""
    return _suspending(_this_thread.suspendable, lock) if _this_thread.suspendable else lock


@contextlib.contextmanager
def _suspending(held: tuple[Lock, ...], lock: Lock) -> Iterator[None]:
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(setattr, _this_thread, "suspendable", held)
        _this_thread.suspendable = ()
        for outer in reversed(held):
            outer.__exit__(None, None, None)
            afterwards.callback(outer.__enter__)
        with lock:
            yield
