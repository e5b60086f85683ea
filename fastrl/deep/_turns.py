"""Lets agents in different threads consult each other without deadlock.

An environment, a network or a hook runs under its agent's locks, and may ask for another agent's.
So a thread lets go of the first while it waits for and holds the second, and no cycle can form.
"""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterator

    Lock = contextlib.AbstractContextManager[Any]


class _Thread(threading.local):
    lent: tuple[Lock, ...] = ()


_thread = _Thread()


@contextlib.contextmanager
def lending(lock: Lock) -> Iterator[None]:
    """Hold `lock` around a user's code, except while that code is inside `waiting_for`."""
    outer = _thread.lent
    with lock:
        try:
            _thread.lent = *outer, lock
            yield
        finally:
            _thread.lent = outer


def waiting_for(lock: Lock) -> Lock:
    """`lock`, to be held in place of those that this thread is lending."""
    return _in_place_of(_thread.lent, lock) if _thread.lent else lock


@contextlib.contextmanager
def _in_place_of(lent: tuple[Lock, ...], lock: Lock) -> Iterator[None]:
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(setattr, _thread, "lent", lent)
        _thread.lent = ()
        for outer in reversed(lent):
            outer.__exit__(None, None, None)
            afterwards.callback(outer.__enter__)
        with lock:
            yield
