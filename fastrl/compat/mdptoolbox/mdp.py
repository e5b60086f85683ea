"""The toolbox's solvers. Their values are the optimal ones, with no constant left out."""

import math
import time
from typing import Any

import numpy as np

from fastrl import planning
from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._core.planning import solve_discounted
from fastrl.compat import _planning
from fastrl.compat.mdptoolbox._base import MDP, insist
from fastrl.compat.mdptoolbox._q_learning import QLearning
from fastrl.planning.internal import RECORD, state_values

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
        self, method: str, tol: float, initial: Any, limit: int | None = None, sweeps: int = 0
    ) -> None:
        highest: list[float] = []

        def observe(so_far: Any) -> None:
            values = so_far.values
            highest.append(values.item(values.argmax()))  # On few states, `max` is far slower.

        if self.discount == 1:  # Sweeps may settle on values that no policy attains.
            found: Any = planning.solve(self._mdp, discount=1, callback=observe)
            history = found.history
        else:
            options = _planning.tolerance(self._mdp, self.discount, tol), limit, initial, observe
            found = solve_discounted(self._mdp._model, self.discount, method, sweeps, *options)
            history = np.frombuffer(found.history(0), RECORD)

        self.iter = found.iterations
        *earlier, (_, change, _, _, seconds) = history.tolist()
        self.run_stats = [
            _stat(number, change, seconds, highest[number - 1], mean)
            for number, change, _, mean, seconds in earlier
            if number % self.run_stat_frequency == 0
        ]
        self._report(found.values, found.policy, change, seconds)
        if self.discount < 1:
            _planning.require_solved(found, self)

    def _report(self, values: Floats, policy: Any, error: float, seconds: float) -> None:
        self.V, self.policy = tuple(values.tolist()), tuple(policy.tolist())
        self.run_stats.append(_stat(self.iter, error, seconds, max(self.V), sum(self.V) / self.S))


class ValueIteration(_Stationary):
    """Value iteration, to within epsilon / 2 of the optimum.

    Args:
        transitions: (A, S, S), or a sequence of A matrices (S, S), dense or sparse.
        reward: (S, A), (S,), or shaped like `transitions`.
        discount, gamma: Above 0 and at most 1. Give one: `gamma` is its name in the hiive fork.
        epsilon: The most that the policy may lose in any state.
        max_iter: Without effect: it stops nothing.
        initial_value: The values (S,) to start from, or one for all states.
        skip_check: Lets a row sum to less than 1, and then the rest ends the episode.
        run_stat_frequency: The iterations between two of `run_stats`. By default, 1.

    Example:
        >>> from fastrl.compat.mdptoolbox import example
        >>> solver = ValueIteration(*example.forest(), 0.9)
        >>> _ = solver.run()
        >>> solver.policy, round(solver.V[0], 1)
        ((0, 0, 0), 26.2)
    """

    _method = "value_iteration"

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
    """`ValueIteration` that backs the states up in order, each from the newest values.

    Args:
        transitions: (A, S, S), or a sequence of A matrices (S, S), dense or sparse.
        reward: (S, A), (S,), or shaped like `transitions`.
        discount, gamma: Above 0 and at most 1. Give one: `gamma` is its name in the hiive fork.
        epsilon: The most that the policy may lose in any state.
        max_iter: Without effect: it stops nothing.
        initial_value: The values (S,) to start from, or one for all states.
        skip_check: Lets a row sum to less than 1, and then the rest ends the episode.
        run_stat_frequency: The iterations between two of `run_stats`. By default, 1.

    Example:
        >>> from fastrl.compat.mdptoolbox import example
        >>> solver = ValueIterationGS(*example.forest(), 0.9)
        >>> _ = solver.run()
        >>> solver.policy
        (0, 0, 0)
    """

    _method = "gauss_seidel"


class PolicyIteration(_Stationary):
    """Policy iteration, to the optimal values and an optimal policy.

    Args:
        transitions: (A, S, S), or a sequence of A matrices (S, S), dense or sparse.
        reward: (S, A), (S,), or shaped like `transitions`.
        discount, gamma: Above 0 and at most 1. Give one: `gamma` is its name in the hiive fork.
        policy0: The actions (S,) to start from.
        max_iter: Reaching it raises `fastrl.ConvergenceError`.
        eval_type: 0 or "matrix", or 1 or "iterative". Both evaluate to rounding.
        skip_check: Lets a row sum to less than 1, and then the rest ends the episode.
        run_stat_frequency: The iterations between two of `run_stats`. By default, 1.

    Example:
        >>> from fastrl.compat.mdptoolbox import example
        >>> solver = PolicyIteration(*example.forest(), 0.9)
        >>> _ = solver.run()
        >>> [round(value, 3) for value in solver.V]
        [26.244, 29.484, 33.484]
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
            first = planning.evaluate_policy(self._mdp, self.policy, discount=self.discount)
            initial = first.values
        limit = self.max_iter + _planning.PROVING_ROUNDS
        self._iterate("policy_iteration", _planning.EXACT, initial, limit)


class PolicyIterationModified(_Stationary):
    """`ValueIteration` with sweeps of the greedy policy after each backup.

    Args:
        transitions: (A, S, S), or a sequence of A matrices (S, S), dense or sparse.
        reward: (S, A), (S,), or shaped like `transitions`.
        discount, gamma: Above 0 and at most 1. Give one: `gamma` is its name in the hiive fork.
        epsilon: The most that the policy may lose in any state.
        max_iter: The number of those sweeps.
        skip_check: Lets a row sum to less than 1, and then the rest ends the episode.

    Example:
        >>> from fastrl.compat.mdptoolbox import example
        >>> solver = PolicyIterationModified(*example.forest(), 0.9)
        >>> _ = solver.run()
        >>> solver.policy
        (0, 0, 0)
    """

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
        self._iterate("modified_policy_iteration", self.epsilon / 2, None, sweeps=self.max_iter)


class RelativeValueIteration(_Stationary):
    """The best `average_reward` a step, within epsilon / 2, by `fastrl.planning.average_reward`.

    `V` has the relative values, with the last state's at `average_reward`. An average that depends
    on the first state makes `run` raise ValueError.

    Args:
        transitions: (A, S, S), or a sequence of A matrices (S, S), dense or sparse.
        reward: (S, A), (S,), or shaped like `transitions`.
        epsilon: The most that the policy may lose a step.
        max_iter: Without effect: it stops nothing.
        skip_check: Lets a row sum to less than 1, and then the rest ends the episode.

    Example:
        >>> from fastrl.compat.mdptoolbox import example
        >>> solver = RelativeValueIteration(*example.forest())
        >>> _ = solver.run()
        >>> round(solver.average_reward, 1)
        3.2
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
        if abs(best.gains - best.gain).max() + best.error_bound > self.epsilon / 2:
            low, high = best.gains.argmin(), best.gains.argmax()
            raise ValueError(
                f"transitions: the average reward depends on the first state: it is "
                f"{best.gains[low]:.9g} from state {low}, and {best.gains[high]:.9g} from state "
                f"{high}; fastrl.planning.average_reward gives each state's"
            )
        self.average_reward = self.gain = best.gain
        self.iter, self.run_stats = max(best.iterations, 1), []
        values = best.bias + (best.gain - best.bias[-1])
        self._report(values, best.policy, best.error_bound, time.perf_counter() - started)


class FiniteHorizon(MDP):
    """Backward induction. `V` is an array (S, N + 1) and `policy` one of (S, N).

    Args:
        transitions: (A, S, S), or a sequence of A matrices (S, S), dense or sparse.
        reward: (S, A), (S,), or shaped like `transitions`.
        discount, gamma: Above 0 and at most 1. Give one: `gamma` is its name in the hiive fork.
        N: The number of stages.
        h: The values (S,) after the last. By default, zeros.
        skip_check: Lets a row sum to less than 1, and then the rest ends the episode.

    Example:
        >>> from fastrl.compat.mdptoolbox import example
        >>> solver = FiniteHorizon(*example.forest(), 0.9, 2)
        >>> _ = solver.run()
        >>> solver.policy.tolist()
        [[0, 0], [0, 1], [0, 0]]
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
