"""What every solver does around its iteration: arguments, reports, and a result or an error."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from fastrl import _checks
from fastrl._core.planning import Iteration
from fastrl._errors import ConvergenceError
from fastrl._progress import progress_bar
from fastrl.planning._mdp import MDP, require_mdp, state_values
from fastrl.planning._solution import RECORD, Solution
from fastrl.planning._table import actions_of

Callback: TypeAlias = Callable[[Solution], object]

UNLIMITED = 2**63 - 1


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    OUT_OF_ITERATIONS = 2
    UNDER_FLOOR = 3
    STALLED = 4


class History:
    """Records that grow in place, so that a callback's view of them costs no copy."""

    def __init__(self) -> None:
        self._records, self._count = np.empty(0, RECORD), 0

    def __len__(self) -> int:
        return self._count

    def extend(self, records: Any) -> None:
        end = self._count + len(records)
        if end > len(self._records):
            self._records = np.concatenate([self._records, np.empty(end, RECORD)])
        self._records[self._count : end], self._count = records, end

    def view(self) -> np.recarray[Any, Any]:
        return self._records[: self._count].view(np.recarray)


class Run:
    """One call of a solver, with its checked arguments."""

    def __init__(
        self,
        mdp: MDP,
        discount: float,
        tol: float | None,
        initial: Any,
        max_iterations: int | None,
        callback: Callback | None,
        progress: bool,
    ) -> None:
        self.mdp = require_mdp(mdp)
        self.model = mdp._model
        self.discount = _checks.number("discount", discount, 0, 1)
        self.tol = None if tol is None else _checks.number("tol", tol)
        if self.tol is not None and self.tol <= 0:
            raise ValueError(f"tol: must be positive, not {self.tol}")
        self.initial = None if initial is None else state_values("initial", mdp, initial)
        self.max_iterations = UNLIMITED
        if max_iterations is not None:
            self.max_iterations = _checks.integer("max_iterations", max_iterations, 1)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback: must be callable, not {type(callback).__name__}")
        self.callback, self.progress = callback, progress
        self.history = History()

    def solve(self, method: Callable[[Iteration], object]) -> Solution:
        """Iterate with `method` until the tolerance is met."""
        iteration = Iteration(
            self.model, self.discount, self.tol or 0.0, self.max_iterations, self.initial
        )
        with self.reporting(iteration):
            method(iteration)
        solution = self.snapshot(iteration)
        if iteration.status != Status.CONVERGED:
            raise self.failure(Status(iteration.status), iteration.floor, solution)
        return solution

    def snapshot(self, iteration: Iteration) -> Solution:
        self.history.extend(np.frombuffer(iteration.history(len(self.history)), RECORD))
        values, bound = iteration.result()
        policy = actions_of(self.model, iteration.choices())
        history = self.history.view()
        return Solution(
            values, policy, bound, iteration.iterations, history, self.discount, self.mdp
        )

    @contextmanager
    def reporting(self, iteration: Iteration) -> Iterator[None]:
        """Call back and move the bar after each iteration."""
        if not (self.progress or self.callback):
            yield
            return
        with progress_bar(self.progress, " iterations") as report:

            def observe() -> None:
                solution = self.snapshot(iteration)
                if report:
                    report(solution.iterations, bound=solution.history.bound[-1])
                if self.callback:
                    self.callback(solution)

            iteration.observe(observe)
            try:
                yield
            finally:
                iteration.observe(None)

    def failure(self, status: Status, floor: float, last: Solution) -> ConvergenceError:
        bound = f"the error bound is still {last.error_bound:.3g}"
        if status == Status.OUT_OF_ITERATIONS:
            reason = f"{bound} after max_iterations={last.iterations}"
        elif status == Status.UNDER_FLOOR:
            reason = (
                f"tol: {self.tol} is under the rounding floor of float64, which is {floor:.2g} or "
                f"more for this model at discount {self.discount}; leave tol out to get the floor"
            )
        else:
            reason = (
                f"rounding has stalled the iteration after {last.iterations} steps, and {bound}"
            )
        return ConvergenceError(reason, last)
