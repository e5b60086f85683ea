"""What the scripts in this folder share."""

import math
import time
from collections.abc import Callable
from typing import Any

import fastrl

Call = Callable[[], Any]


def least_seconds(*calls: Call, rounds: int = 5, seconds: float = 0.01) -> list[float]:
    """The best time of each call. They take turns, so that a busy moment slows them all."""
    best = [math.inf] * len(calls)
    for _ in range(rounds + 1):
        for index, call in enumerate(calls):
            repeats = max(1, int(seconds / best[index]))
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            best[index] = min(best[index], (time.perf_counter() - start) / repeats)
    return best


def on_threads(count: int, call: Call) -> Call:
    def run() -> Any:
        fastrl.set_num_threads(count)
        return call()

    return run
