"""Rates that change as learning goes on.

A schedule runs on one clock t, which counts from 0 over the learner's whole life: its `steps`, its
finished `episodes`, or the earlier `visits` to the table entry in question. The keyword that gives
a schedule its span also picks its clock.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._base import checks
from fastrl._core import learning

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["Schedule", "exponential", "linear", "lookup", "power"]

# In the order of csrc/learning/schedule.h.
_SHAPES = "constant", "linear", "exponential", "power", "lookup"
_CLOCKS = "steps", "episodes", "visits"


@dataclass(frozen=True, eq=False)
class Schedule:
    """What `linear`, `exponential`, `power` and `lookup` return. `schedule(t)` is its value."""

    shape: str
    clock: str
    span: float
    values: NDArray[np.float64]

    def __post_init__(self) -> None:
        checks.choice("shape", self.shape, _SHAPES)
        checks.choice("by", self.clock, _CLOCKS)
        if not checks.number(self.clock, self.span) > 0:
            raise ValueError(f"{self.clock}: must be above 0, not {self.span}")
        values = checks.finite("values", self.values).copy()
        needed = {"constant": 1, "lookup": max(values.size, 1)}.get(self.shape, 2)
        if values.shape != (needed,):
            raise ValueError(f"values: must have shape ({needed},), not {values.shape}")
        values.setflags(write=False)
        vars(self).update(span=float(self.span), values=values)

    def __call__(self, time: int) -> float:
        return self._core.at(checks.integer("time", time, 0))

    @cached_property
    def _core(self) -> learning.Schedule:
        shape, clock = _SHAPES.index(self.shape), _CLOCKS.index(self.clock)
        return learning.Schedule(shape, clock, self.span, self.values)

    def __reduce__(self) -> Any:
        return Schedule, (self.shape, self.clock, self.span, self.values)


def linear(start: float, end: float, **span: float) -> Schedule:
    """start + (end - start) * min(t / span, 1), as in `linear(1, 0.05, steps=10_000)`."""
    values = [checks.number("start", start), checks.number("end", end)]
    return Schedule("linear", *_clock(span), np.array(values))


def exponential(start: float, end: float, **span: float) -> Schedule:
    """start * (end / start) ** min(t / span, 1), as in `exponential(1, 0.01, episodes=500)`."""
    values = [checks.number("start", start), checks.number("end", end)]
    if min(values) <= 0:
        raise ValueError(f"start, end: must be above 0, not {start} and {end}")
    return Schedule("exponential", *_clock(span), np.array(values))


def power(start: float = 1, exponent: float = 1, **span: float) -> Schedule:
    """start * (span / (span + t)) ** exponent. `power(visits=1)` is 1/n on the nth visit."""
    values = [checks.number("start", start), checks.number("exponent", exponent, 0)]
    return Schedule("power", *_clock(span), np.array(values))


def lookup(values: ArrayLike, *, by: str = "steps") -> Schedule:
    """values[t], and the last value from then on. `by` is "steps", "episodes" or "visits"."""
    return Schedule("lookup", by, 1, checks.finite("values", values))


def as_schedule(name: str, rate: Any, high: float = math.inf, *, visits: bool = False) -> Schedule:
    """A learner's argument, which is a number, an array by step or a schedule, from 0 to `high`.

    `visits` says whether the learner counts them.
    """
    if not isinstance(rate, Schedule):
        if callable(rate):
            raise TypeError(f"{name}: must be a number, an array or one of fastrl.schedules")
        values = checks.finite(name, rate)
        if values.ndim > 1 or not values.size:
            raise ValueError(f"{name}: must be a number or a list of them, not {values.shape}")
        rate = Schedule("lookup" if values.ndim else "constant", "steps", 1, values.ravel())
    if rate.clock == "visits" and not visits:
        raise ValueError(f"{name}: must go by steps or episodes, as this learner counts no visits")
    reached = rate.values[:1] if rate.shape == "power" else rate.values
    for extreme in reached.min(), reached.max():
        checks.number(name, extreme, 0, high)
    return rate


def _clock(span: dict[str, float]) -> tuple[str, float]:
    if len(span) != 1 or not span.keys() <= set(_CLOCKS):
        raise TypeError(f"a schedule takes one of steps=, episodes= and visits=, not {list(span)}")
    return next(iter(span.items()))
