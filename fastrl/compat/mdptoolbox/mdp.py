"""The toolbox's solvers. Their values are the optimal ones, with no constant left out."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import planning
from fastrl._base import checks
from fastrl._base.errors import ConvergenceError
from fastrl._core.planning import Iteration
from fastrl.compat import _planning
from fastrl.compat.mdptoolbox._base import MDP
from fastrl.compat.mdptoolbox._model import insist
from fastrl.compat.mdptoolbox._q_learning import QLearning
from fastrl.planning._mdp import state_values
from fastrl.planning._solution import RECORD

if TYPE_CHECKING:
    from collections.abc import Callable

    from fastrl.planning._table import Floats

__all__ = [
    "MDP",
    "FiniteHorizon",
    "PolicyIteration",
    "PolicyIterationModified",
    "QLearning",
    "RelativeValueIteration",
    "ValueIteration",
    "ValueIterationGS",
]


class _Stationary(MDP):
    @property
    def thresh(self) -> float:
        """The originals' form of `epsilon`: the span of a sweep's changes at which they stop."""
        return self.epsilon * ((1 - self.discount) / self.discount or 1)

    @thresh.setter
    def thresh(self, value: float) -> None:
        self.epsilon *= checks.number("thresh", value, math.ulp(0)) / self.thresh

    def _iterate(
        self,
        method: Callable[[Iteration], object],
        tol: float,
        initial: Floats | None,
        limit: int | None = None,
    ) -> None:
        highest: list[float] = []

        def record(values: Floats) -> None:
            highest.append(values.item(values.argmax()))  # On few states, `max` is far slower.

        if self.discount == 1:  # No change in the values, however small, proves them then.
            best = planning.solve(self._mdp, discount=1, callback=lambda now: record(now.values))
            found = _planning.Iterate(best.values, best.policy, best.iterations, None)
            history: Any = best.history
        else:
            iteration = _planning.start(self._mdp, self.discount, tol, initial, limit)
            iteration.observe(lambda: record(iteration.result()[0]))
            try:
                found = _planning.finish(self._mdp, iteration, method)
            finally:
                iteration.observe(None)
            history = np.frombuffer(iteration.history(0), RECORD)

        self.iter = found.iterations
        *earlier, (_, change, _, _, seconds) = history.tolist()
        self.run_stats = [
            _stat(number, change, seconds, highest[number - 1], mean)
            for number, change, _, mean, seconds in earlier
            if number % self.run_stat_frequency == 0
        ]
        self._report(found.values, found.policy, change, seconds)
        if found.failure:
            raise ConvergenceError(found.failure, self)

    def _report(self, values: Floats, policy: Any, error: float, seconds: float) -> None:
        self.V, self.policy = tuple(values.tolist()), tuple(policy.tolist())
        self.run_stats.append(_stat(self.iter, error, seconds, max(self.V), sum(self.V) / self.S))


class ValueIteration(_Stationary):
    """Values within epsilon / 2 of the optimum, and an epsilon-optimal policy, by backups.

    It starts from `initial_value` (S,), and `max_iter` stops nothing. `MDP` has the rest.
    """

    _method = staticmethod(Iteration.value_iteration)

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float | None = None,
        epsilon: float = 0.01,
        max_iter: int = 1000,
        initial_value: Any = 0,
        skip_check: bool = False,
        run_stat_frequency: int | None = None,
        *,
        gamma: float | None = None,
    ) -> None:
        options = epsilon, max_iter, skip_check, run_stat_frequency
        super().__init__(transitions, reward, discount, *options, gamma=gamma)
        initial = checks.floats("initial_value", initial_value)
        insist(initial.ndim == 0 or initial.size == self.S, "initial_value: must have length S")
        self.V = np.zeros(self.S) + initial.ravel()

    def _run(self) -> None:
        self._iterate(self._method, self.epsilon / 2, state_values("V", self._mdp, self.V))


class ValueIterationGS(ValueIteration):
    """`ValueIteration` that backs the states up in order, each from the newest values."""

    _method = staticmethod(Iteration.gauss_seidel)


class PolicyIteration(_Stationary):
    """The optimal values, to rounding, and an optimal policy, starting from `policy0` (S,).

    Both `eval_type`s are exact. Reaching `max_iter` raises `fastrl.ConvergenceError`.
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float | None = None,
        policy0: Any = None,
        max_iter: int = 1000,
        eval_type: int | str = 0,
        skip_check: bool = False,
        run_stat_frequency: int | None = None,
        *,
        gamma: float | None = None,
    ) -> None:
        options = None, max_iter, skip_check, run_stat_frequency
        super().__init__(transitions, reward, discount, *options, gamma=gamma)
        if eval_type not in (0, 1, "matrix", "iterative"):
            raise ValueError(f"eval_type: must be 0, 1, 'matrix' or 'iterative', not {eval_type!r}")
        self.eval_type = "matrix" if eval_type in (0, "matrix") else "iterative"
        if policy0 is not None:
            self.policy = checks.array("policy0", policy0).ravel()
            valid = len(self.policy) == self.S and np.isin(self.policy, range(self.A)).all()
            insist(valid, "policy0: must have an action from 0 to A - 1 for each state")

    def _run(self) -> None:
        initial = None
        if self.policy is not None and self.discount < 1:
            initial = planning.evaluate_policy(
                self._mdp, self.policy, discount=self.discount
            ).values
        limit = self.max_iter + _planning.PROVING_ROUNDS
        self._iterate(Iteration.policy_iteration, _planning.EXACT, initial, limit)


class PolicyIterationModified(_Stationary):
    """`ValueIteration` with `max_iter` sweeps of the greedy policy after each backup."""

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float | None = None,
        epsilon: float = 0.01,
        max_iter: int = 10,
        skip_check: bool = False,
        *,
        gamma: float | None = None,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, max_iter, skip_check, gamma=gamma)

    def _run(self) -> None:
        self._iterate(
            lambda it: it.modified_policy_iteration(self.max_iter), self.epsilon / 2, None
        )


class RelativeValueIteration(_Stationary):
    """The best `average_reward` a step, within epsilon / 2, and an epsilon-optimal policy.

    `V` has the relative values, with the last state's at `average_reward`. `max_iter` stops
    nothing, and an average that depends on the first state raises ValueError.
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        epsilon: float = 0.01,
        max_iter: int = 1000,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, 1, epsilon, max_iter, skip_check)
        self.gain = 0.0
        self.average_reward: float | None = None

    def _run(self) -> None:
        started = time.perf_counter()
        best = planning.average_reward(self._mdp, tol=self.epsilon / 2)
        self.average_reward = self.gain = best.gain
        self.iter, self.run_stats = max(best.iterations, 1), []
        values = best.bias + (best.gain - best.bias[-1])
        self._report(values, best.policy, best.error_bound, time.perf_counter() - started)


class FiniteHorizon(MDP):
    """Backward induction over `N` stages that end in the values `h` (S,), or in zeros.

    `V` is an array (S, N + 1) and `policy` one of (S, N), with a column for each stage.
    """

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float | None = None,
        N: int = 0,
        h: Any = None,
        skip_check: bool = False,
        *,
        gamma: float | None = None,
    ) -> None:
        self.N = int(N)
        insist(self.N > 0, f"N: must be above 0, not {N}")
        super().__init__(transitions, reward, discount, skip_check=skip_check, gamma=gamma)
        self._final = np.zeros(self.S)
        if h is not None:
            self._final[:] = checks.finite("h", h)

    def _run(self) -> None:
        plan = planning.finite_horizon(
            self._mdp, horizon=self.N, discount=self.discount, final_values=self._final
        )
        self.V, self.policy = plan.values.T, plan.policy.T


def _stat(number: int, error: float, seconds: float, highest: float, mean: float) -> dict[str, Any]:
    return {
        "State": None,
        "Action": None,
        "Reward": highest,
        "Error": error,
        "Time": seconds,
        "Max V": highest,
        "Mean V": mean,
        "Iteration": number,
    }
