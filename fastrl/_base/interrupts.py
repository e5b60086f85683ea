"""When Ctrl-C arrives: between the steps of a Python loop, and during a wait for workers."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from types import FrameType
from typing import Any

from fastrl._base.operating_system import send_ctrl_c

_LONGEST_WAIT = 0.5  # Seconds. An environment that hangs must still be stoppable.


@contextlib.contextmanager
def ctrl_c_held() -> Iterator[Callable[[], None]]:
    """Hold Ctrl-C until the block ends or calls the function that this yields.

    A second Ctrl-C is not held, and a timer sends one if the first has waited too long.
    """
    handler, thread = signal.getsignal(signal.SIGINT), threading.current_thread()
    if thread is not threading.main_thread() or not callable(handler):
        yield lambda: None  # No signal can raise an exception here.
        return
    waiting: list[threading.Timer] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if waiting:
            return deliver(frame)
        waiting.append(threading.Timer(_LONGEST_WAIT, send_ctrl_c))
        return waiting[0].start()

    def deliver(frame: FrameType | None = None) -> None:
        if waiting:
            waiting.pop().cancel()
            handler(signal.SIGINT, frame)

    try:
        signal.signal(signal.SIGINT, hold)
        yield deliver
    finally:
        if signal.getsignal(signal.SIGINT) is hold:  # A simulator may have installed its own.
            signal.signal(signal.SIGINT, handler)
        deliver()


def as_completed(running: Iterable[futures.Future[Any]]) -> Iterator[futures.Future[Any]]:
    """`futures.as_completed`, but it wakes now and then, as on Windows no Ctrl-C ends a wait."""
    left = set(running)
    while left:
        with contextlib.suppress(TimeoutError):
            for future in futures.as_completed(left, timeout=0.1):
                left.remove(future)
                yield future
