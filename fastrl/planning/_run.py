"""What every solver does around its iteration: arguments, reports, and a result or an error."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeAlias, TypedDict

import numpy as np

from fastrl._base import checks
from fastrl._base.errors import ConvergenceError
from fastrl._base.progress import progress_bar
from fastrl._core.planning import Iteration
from fastrl.planning._mdp import MDP, by_state, require_mdp, state_values
from fastrl.planning._policies import chain_of, read_policy, rewards_of_chain
from fastrl.planning._proof import Proof
from fastrl.planning._scales import DEFAULT_TOLERANCE, Rewards, default_tolerance
from fastrl.planning._solution import RECORD, Solution
from fastrl.planning._soonest import arrive_soonest
from fastrl.planning._table import ROUNDOFF, Floats, Indices, actions_of
from fastrl.planning._total import TotalReward, as_total_reward

Callback: TypeAlias = Callable[[Solution], object]

UNLIMITED = 2**63 - 1


class Options(TypedDict, total=False):
    """The keywords that every solver takes. See `solve`."""

    tol: float | None
    initial: Any
    max_iterations: int | None
    callback: Callback | None
    progress: bool


def read_tolerance(tol: Any) -> float | None:
    if tol is not None and (tol := checks.number("tol", tol)) <= 0:
        raise ValueError(f"tol: must be positive, not {tol}")
    return tol


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    OUT_OF_ITERATIONS = 2
    UNDER_FLOOR = 3
    STALLED = 4
    TOO_SLOW = 5


ROUNDED_OFF = Status.UNDER_FLOOR, Status.STALLED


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
    _evaluated: Any = None  # The policy whose chain is being solved, if any.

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
        self.discount = checks.number("discount", discount, 0, 1)
        self.tol = read_tolerance(tol)
        self.initial = None if initial is None else state_values("initial", mdp, initial)
        if self.initial is not None:
            checks.finite("initial", self.initial)
        self.max_iterations = UNLIMITED
        if max_iterations is not None:
            self.max_iterations = checks.integer("max_iterations", max_iterations, 1)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback: must be callable, not {type(callback).__name__}")
        self.callback, self.progress = callback, progress
        self.history, self._started = History(), time.perf_counter()

    def follow(self, policy: Any) -> None:
        """Solve for the values of `policy`, and not the best ones."""
        mdp = self.mdp.materialize() if self.discount == 1 else self.mdp
        chosen, given = read_policy(mdp, policy), by_state("policy", mdp, policy)
        stochastic = chosen.dtype.kind == "f"
        self.policy = given.astype(np.float64) if stochastic else given.astype(np.int64).ravel()
        self.model, self._evaluated = chain_of(mdp, chosen), self.policy

    def automatic(self) -> Solution:
        return self.total(sweep=True) if self.discount == 1 else self.iterate(Iteration.automatic)

    def iterate(self, method: Callable[[Iteration], object]) -> Solution:
        """Iterate with `method` until the tolerance is met."""
        tolerance = (0.0, DEFAULT_TOLERANCE) if self.tol is None else (self.tol, 0.0)
        target = self._find_optimum() if self.discount == 1 else {}
        iteration = Iteration(
            self.model, self.discount, *tolerance, self.max_iterations, self.initial, **target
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
        status, last = Status(iteration.status), snapshot()
        if status == Status.CONVERGED:
            return last
        if self.tol is None and self.discount < 1 and status in ROUNDED_OFF:
            self.initial = last.values
            return self.total(sweep=False)
        raise self._failure(status, iteration.floor, last)

    def _find_optimum(self) -> dict[str, Any]:
        """What to measure iterates against. No change, however small, proves a bound at 1."""
        run = Run(self.mdp, 1, self.tol and self.tol / 2)
        solution, proof = run._solve_total(sweep=True)
        self.policy, error = solution.policy, solution.error_bound
        allowed = 2 * proof.allowed * (1 - 16 * ROUNDOFF) - (error if self.tol else proof.radius)
        return {"optimum": proof.values, "allowed": allowed, "optimum_error": error}

    def total(self, *, sweep: bool) -> Solution:
        """Policy iteration on the total reward, from the result of ordered sweeps if `sweep`.

        Its proof does not weaken with the horizon, so it also ends a solve whose discount is too
        near 1 for a backup to prove anything.
        """
        return self._solve_total(sweep)[0]

    def _total_reward(self) -> TotalReward:
        mdp = self.mdp.materialize()
        if self._evaluated is None:
            self.model, rewards = mdp._model, Rewards.of(mdp)
        else:
            policy = read_policy(mdp, self._evaluated)
            self.model = self.model if self.model.stored else chain_of(mdp, policy)
            rewards = rewards_of_chain(mdp, policy, self.model)
        model = self.model if self.discount == 1 else as_total_reward(self.model, self.discount)
        return TotalReward(model, rewards)

    def _solve_total(self, sweep: bool) -> tuple[Solution, Proof]:
        problem = self._total_reward()
        before = problem.start(self.initial, sweep)

        with self._reporting() as report:

            def record(values: Floats, bound: float, choices: Indices) -> Solution:
                count = int(self.history.view().iteration[-1]) + 1 if len(self.history) else 1
                change, seconds = abs(values - before).max(), time.perf_counter() - self._started
                self.history.extend([(count, change, bound, values.mean(), seconds)])
                solution = self._solution(values, bound, choices, count)
                if report:
                    report(solution)
                return solution

            for values in problem.rounds():
                last, before = record(values, np.inf, problem.choices()), values
                if last.iterations >= self.max_iterations:
                    raise self._failure(Status.OUT_OF_ITERATIONS, 0, last)
            proof, choices = problem.prove(self.tol), problem.choices()
            if proof.holds and self.discount == 1 and self.model.pairs > self.model.states:
                choices, proof = arrive_soonest(problem, proof)
            solution = record(proof.values, float(proof.radius.max()), choices)

        if proof.holds:
            return solution, proof
        if (proof.radius <= default_tolerance(proof.scales)).all():
            raise self._failure(Status.UNDER_FLOOR, solution.error_bound, solution)
        raise ConvergenceError(
            "some choice comes up so often that float64 cannot tell which action is better, and "
            f"the error bound is still {solution.error_bound:.3g}; use a lower discount",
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
                f"more for this model at discount {self.discount}; leave tol out"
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
