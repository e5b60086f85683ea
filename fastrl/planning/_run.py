"""What every solver does around its iteration: arguments, reports, and a result or an error."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeAlias, TypedDict

import numpy as np

from fastrl import _checks
from fastrl._core.planning import Iteration
from fastrl._errors import ConvergenceError
from fastrl._progress import progress_bar
from fastrl.planning._mdp import MDP, require_mdp, state_values
from fastrl.planning._solution import RECORD, Solution
from fastrl.planning._table import ROUNDOFF, Floats, Indices, actions_of
from fastrl.planning._total import TotalReward

Callback: TypeAlias = Callable[[Solution], object]

UNLIMITED = 2**63 - 1
DEFAULT_TOLERANCE = 1e-8
WORST_FLOOR = 1e-4  # At discount 1 the floor has no limit, and a higher one than this is no answer.


class Options(TypedDict, total=False):
    """The keywords that every solver takes. See `solve`."""

    tol: float | None
    initial: Any
    max_iterations: int | None
    callback: Callback | None
    progress: bool


def read_tolerance(tol: Any) -> float | None:
    if tol is not None and (tol := _checks.number("tol", tol)) <= 0:
        raise ValueError(f"tol: must be positive, not {tol}")
    return tol


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    OUT_OF_ITERATIONS = 2
    UNDER_FLOOR = 3
    STALLED = 4
    TOO_SLOW = 5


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

    policy: Any = None  # What results show, if not the iteration's own.

    def __init__(
        self,
        mdp: MDP,
        discount: float,
        tol: float | None = None,
        initial: Any = None,
        max_iterations: int | None = None,
        callback: Callback | None = None,
        progress: bool = False,
        **unknown: object,
    ) -> None:
        if unknown:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"{min(unknown)}: no such option; every solver takes {known}")
        self.mdp = require_mdp(mdp)
        self.model = mdp._model
        self.discount = _checks.number("discount", discount, 0, 1)
        self.tol = read_tolerance(tol)
        self.initial = None if initial is None else state_values("initial", mdp, initial)
        if self.initial is not None:
            _checks.finite("initial", self.initial)
        self.max_iterations = UNLIMITED
        if max_iterations is not None:
            self.max_iterations = _checks.integer("max_iterations", max_iterations, 1)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback: must be callable, not {type(callback).__name__}")
        self.callback, self.progress = callback, progress
        self.history = History()

    def automatic(self) -> Solution:
        return self.total(sweep=True) if self.discount == 1 else self.iterate(Iteration.automatic)

    def iterate(self, method: Callable[[Iteration], object]) -> Solution:
        """Iterate with `method` until the tolerance is met."""
        tol, bounds = self._enclose() if self.discount == 1 else (self.tol or 0.0, {})
        iteration = Iteration(
            self.model, self.discount, tol, self.max_iterations, self.initial, **bounds
        )

        def snapshot() -> Solution:
            self.history.extend(np.frombuffer(iteration.history(len(self.history)), RECORD))
            return self._solution(*iteration.result(), iteration.choices(), iteration.iterations)

        with self._reporting() as report:
            iteration.observe(None if report is None else lambda: report(snapshot()))
            try:
                method(iteration)
            finally:
                iteration.observe(None)
        if iteration.status != Status.CONVERGED:
            raise self._failure(Status(iteration.status), iteration.floor, snapshot())
        return snapshot()

    def _enclose(self) -> tuple[float, dict[str, Any]]:
        """A tolerance and bounds on the optimum. No change, however small, proves one at 1."""
        proof = Run(self.mdp, 1, self.tol and self.tol / 2).total(sweep=True)
        self.policy = proof.policy
        size = abs(proof.values).max()
        margin = proof.error_bound + 2 * ROUNDOFF * size
        bounds = {"lower": proof.values - margin, "upper": proof.values + margin}
        return self.tol or max(DEFAULT_TOLERANCE * size, 4 * margin), bounds

    def total(self, *, sweep: bool) -> Solution:
        """Policy iteration at discount 1, from the result of ordered sweeps if `sweep`."""
        if not self.model.stored:
            self.model = self.mdp.materialize()._model
        started, problem = time.perf_counter(), TotalReward(self.model)
        before = problem.start(self.initial, sweep)

        with self._reporting() as report:

            def record(values: Floats, bound: float, change: float) -> Solution:
                count, seconds = len(self.history) + 1, time.perf_counter() - started
                self.history.extend([(count, change, bound, values.mean(), seconds)])
                solution = self._solution(values, bound, problem.choices(), count)
                if report:
                    report(solution)
                return solution

            for values in problem.rounds():
                last = record(values, np.inf, abs(values - before).max())
                before = values
                if last.iterations == self.max_iterations:
                    raise self._failure(Status.OUT_OF_ITERATIONS, 0, last)
            size = abs(before).max()
            values, bound = problem.prove(self.tol or DEFAULT_TOLERANCE * size)
            solution = record(values, bound, abs(values - before).max())

        # Values of 0 may come of rewards that cancel, and then those set the scale.
        worst = WORST_FLOOR * (size + self.model.reward_error[1] / ROUNDOFF)
        if bound <= (self.tol or worst):
            return solution
        if bound <= worst:
            raise self._failure(Status.UNDER_FLOOR, bound, solution)
        raise ConvergenceError(
            f"at discount 1, some episodes last so long that float64 proves no error bound under "
            f"{bound:.3g}; use a discount below 1",
            solution,
        )

    def _solution(self, values: Floats, bound: float, choices: Indices, count: int) -> Solution:
        policy = actions_of(self.model, choices) if self.policy is None else self.policy
        return Solution(values, policy, bound, count, self.history.view(), self.discount, self.mdp)

    @contextmanager
    def _reporting(self) -> Iterator[Callback | None]:
        """Yield what calls back and moves the bar after an iteration, if either is wanted."""
        if not (self.progress or self.callback):
            yield None
            return
        with progress_bar(self.progress, " iterations") as move_bar:

            def report(solution: Solution) -> None:
                if move_bar:
                    move_bar(solution.iterations, bound=solution.history.bound[-1])
                if self.callback:
                    self.callback(solution)

            yield report

    def _failure(self, status: Status, floor: float, last: Solution) -> ConvergenceError:
        bound = f"the error bound is still {last.error_bound:.3g}"
        if status == Status.OUT_OF_ITERATIONS:
            reason = f"{bound} after max_iterations={last.iterations}"
        elif status == Status.UNDER_FLOOR:
            reason = (
                f"tol: {self.tol} is under the rounding floor of float64, which is {floor:.2g} or "
                f"more for this model at discount {self.discount}; leave tol out to get the floor"
            )
        elif status == Status.TOO_SLOW:
            reason = (
                f"{bound} after {last.iterations} iterations, and at this pace billions more would "
                "be needed; use solve, or give max_iterations to go on"
            )
        elif self.discount == 1:
            reason = (
                f"the iteration has stalled after {last.iterations} steps, and {bound}: at "
                "discount 1 it can settle on values that no policy attains; use solve"
            )
        else:
            reason = (
                f"rounding has stalled the iteration after {last.iterations} steps, and {bound}"
            )
        return ConvergenceError(reason, last)
