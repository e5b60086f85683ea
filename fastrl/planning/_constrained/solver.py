"""The best policy within budgets on expected discounted costs, by Dantzig and Wolfe's method.

A mixture of the policies found so far puts a price on each cost. An ordinary solve, with the priced
costs taken off the rewards, either finds a policy that improves the mixture or proves none does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats, Indices
from fastrl._base.errors import ConvergenceError, InfeasibleError
from fastrl._base.progress import progress_bar
from fastrl._core.planning import ChainSolver, Model
from fastrl.planning._accuracy import DEFAULT_TOLERANCE, UNDERFLOW, refine
from fastrl.planning._constrained.mixture import Mixture
from fastrl.planning._frames import frame_of
from fastrl.planning._markov_chains import as_model
from fastrl.planning._models import compiled
from fastrl.planning._models.labels import arrange
from fastrl.planning._models.mdp import MDP, require_mdp
from fastrl.planning._models.policies import chosen_pairs
from fastrl.planning._models.tables import mask_of
from fastrl.planning._solvers import solve

MOST_BUDGETS = 30
ACCURACY = 2 * DEFAULT_TOLERANCE
NEGLIGIBLE = 1e-12  # Of an improvement, as a share of its scale. Multipliers err by about its root.


@dataclass(frozen=True, eq=False)
class ConstrainedSolution:
    """The best policy from `mdp.start` within K budgets, for S states and A actions.

    Attributes:
        probabilities: Of each action in each state, (S, A).
        value: The policy's expected discounted reward.
        costs: Its expected discounted costs, (K,).
        multipliers: What a unit more of each budget would add to the value, (K,). It is 0 for one
            that is not used up, and at a kink it lies between the slopes on either side.
        error_bound: No policy within the budgets is worth this much more than `value`.
        iterations: How many unconstrained problems were solved.
        mdp: As given.
    """

    probabilities: Floats
    value: float
    costs: Floats
    multipliers: Floats
    error_bound: float
    iterations: int
    mdp: MDP

    def to_frame(self) -> Any:
        """Tabulate the probabilities with pandas, under the names of the states and actions.

        Returns:
            A data frame with a row for each state and a column for each action.

        Example:
            >>> bandit = MDP(np.ones((1, 2, 1)), [[0, 1]])
            >>> solve_constrained(bandit, [[[0, 1]]], [1], discount=0.5).to_frame().shape
            (1, 2)
        """
        return frame_of(self.mdp, {}, self.probabilities)


def solve_constrained(
    mdp: MDP, costs: Any, budgets: Any, *, discount: float, progress: bool = False
) -> ConstrainedSolution:
    """Maximise the expected discounted reward from `mdp.start`, within budgets on such costs.

        maximise E[sum of discount**t r_t]   where   E[sum of discount**t costs[k]_t] <= budgets[k]

    The policy may be random. Each cost keeps to its budget within 1e-8 of its own scale, the
    discounted sum of |costs|. The value is the best within 1e-8 of the scales of the rewards and of
    the costs at their multipliers.

    Args:
        mdp: The model, with S states and A actions.
        costs: (K, S, A), or (S, A) for one budget, with K up to 30. Those of forbidden actions are
            not read. For a lower limit, negate a cost and its budget.
        budgets: (K,), or one number. A budget of inf is no limit.
        discount: From 0 to below 1.
        progress: Whether to show a bar.

    Returns:
        The policy's probabilities, its value and costs, and the budgets' multipliers.

    Raises:
        InfeasibleError: No policy keeps to the budgets. The message says which ones clash.
        ConvergenceError: Rounding keeps the answer from being proven.

    Example:
        >>> rest_or_run = MDP(np.ones((1, 2, 1)), [[0, 3]])
        >>> best = solve_constrained(rest_or_run, [[[0, 1]]], [0.5], discount=0.5)
        >>> best.probabilities.round(6).tolist(), round(best.value, 6), best.multipliers.round(6)
        ([[0.75, 0.25]], 1.5, array([3.]))
    """
    discount = checks.number("discount", discount, 0, 1)
    if discount == 1:
        raise ValueError("discount: must be below 1 for a problem with budgets")
    stored = require_mdp(mdp).materialize()
    costs, budgets = _read_costs(stored, costs, budgets)
    problem, model, limited = _Problem(stored, costs, discount), stored._model, budgets < np.inf
    with progress_bar(progress, " solves") as move_bar, checks.in_range("costs"):
        mixture, prices = problem.generate(budgets, move_bar)

    # A state that the mixture never visits takes the action that is best at the final prices.
    visits = UNDERFLOW * mask_of(problem.policies[-1], model.pairs)
    for policy, weight in mixture.weights().items():
        chosen = problem.policies[policy]
        visits[chosen] += weight * problem.visits(model.follow(chosen))
    state = compiled.pair_states(model)
    visits[(visits <= UNDERFLOW) & (np.bincount(state, visits) > UNDERFLOW)[state]] = 0
    probabilities = visits / np.bincount(state, visits)[state]

    # What is reported and checked is the policy's own evaluation.
    chain = model.mix(probabilities).with_rewards(np.zeros(model.states))
    visits = problem.visits(chain)[state] * probabilities
    totals, scales = problem.payoffs @ visits, abs(problem.payoffs) @ visits
    gap = problem.ceiling + prices[limited] @ budgets[limited] - totals[0]
    solution = ConstrainedSolution(
        compiled.by_state_and_action(model, probabilities, 0),
        *(float(totals[0]), totals[1:], prices, max(float(gap), 0), len(problem.policies), mdp),
    )
    overspent = totals[1:] - budgets > ACCURACY * scales[1:] + UNDERFLOW
    if overspent.any() or gap > ACCURACY * max(scales[0] + prices @ scales[1:], problem.scale):
        raise ConvergenceError("rounding keeps the policy from being proven the best", solution)
    return solution


def _read_costs(mdp: MDP, given: Any, budgets: Any) -> tuple[Floats, Floats]:
    """The costs of the allowed pairs, (K, pairs), and the budgets, (K,)."""
    costs, budgets = checks.floats("costs", given), checks.floats("budgets", budgets)
    shape, labels = (mdp.num_states, mdp.num_actions), mdp._labels()
    if costs.shape == shape:
        given, costs = [given], costs[None]
    if costs.shape[1:] != shape or not 0 < len(costs) <= MOST_BUDGETS:
        raise ValueError(
            f"costs: must have shape (K, {shape[0]}, {shape[1]}) with K from 1 to {MOST_BUDGETS}, "
            f"not {costs.shape}"
        )
    if (budgets := np.atleast_1d(budgets)).shape != costs.shape[:1]:
        raise ValueError(f"budgets: must have shape {costs.shape[:1]}, not {budgets.shape}")
    checks.require("budgets", budgets, budgets > -np.inf, "must be finite, or inf for no limit")
    costs = arrange("costs", given, costs, labels.states, labels.states, labels.actions)
    read = mdp.allowed if mdp._terminal is None else mdp.allowed & ~mdp._terminal.mask[:, None]
    costs = checks.finite("costs", np.where(read, costs, 0))
    return costs.reshape(len(costs), -1)[:, compiled.pairs_of(mdp._model).indices()], budgets


class _Problem:
    """The `payoffs` of each pair, its reward and then its costs, and the `policies` found.

    After `generate`, no policy's value less its priced costs exceeds `ceiling`.
    """

    ceiling: float
    scale: float  # Of the last policy's value less its priced costs.

    def __init__(self, mdp: MDP, costs: Floats, discount: float) -> None:
        self._mdp, self._discount, self._solver = mdp, discount, ChainSolver(discount)
        self.payoffs = np.vstack([mdp._model.rewards, costs])
        self.policies: list[Indices] = []

    def generate(
        self, budgets: Floats, move_bar: Callable[..., object] | None
    ) -> tuple[Mixture, Floats]:
        """Add policies until none improves their mixture. Returns that, and the costs' prices."""
        mdp, limited = self._mdp, np.flatnonzero(budgets < np.inf)
        budgets, allowance = budgets[limited], np.zeros(len(limited))
        mixture, columns, values = Mixture(budgets), [], None
        prices, paid = np.zeros(len(self.payoffs) - 1), 1.0
        while True:
            model = mdp._model.with_rewards(np.append(paid, -prices) @ self.payoffs)
            best = solve(
                mdp._with_parts((model, None, None)), discount=self._discount, initial=values
            )
            self.policies.append(chosen := chosen_pairs(best.mdp, best.policy))
            visits, payoffs = self.visits(model.follow(chosen)), self.payoffs[:, chosen]
            totals, scales, values = payoffs @ visits, abs(payoffs) @ visits, best.values
            columns.append((totals[0], costs := totals[1:][limited]))
            if move_bar:
                move_bar(len(columns))

            self.scale = paid * scales[0] + prices @ scales[1:]
            self.ceiling = float(mdp.start @ values) + min(
                best.error_bound, DEFAULT_TOLERANCE * self.scale
            )
            worth = paid * totals[0] - prices[limited] @ (costs - budgets - allowance)
            if mixture.feasible:
                if worth - mixture.value <= NEGLIGIBLE * self.scale or not mixture.add(
                    *columns[-1]
                ):
                    return mixture, prices
            elif (worth < 0 and not paid) or not mixture.add(*columns[-1]):
                # Not even the cheapest policy at these prices keeps to the budgets. One that is the
                # least possible cost, as a user has computed it, deserves the benefit of the doubt.
                wider = np.maximum(allowance, 0.8 * ACCURACY * (scales[1:] * (prices > 0))[limited])
                if worth + prices[limited] @ (wider - allowance) <= 0 or (wider == allowance).all():
                    raise _infeasible(prices[limited], costs, budgets, limited)
                allowance, mixture = wider, Mixture(budgets + wider)
                for column in columns:
                    mixture.add(*column)
            prices[limited], paid = mixture.multipliers(), float(mixture.feasible)

    def visits(self, chain: Model) -> Floats:
        """Each state's expected discounted visits, with its own digits however rare it is."""
        matrix = compiled.pair_rows(chain)[0].matrix(chain.states)
        transposed = as_model(matrix.T.tocsr(), nothing := np.zeros(chain.states))
        self._solver.follow(chain)

        def residual_of(visits: Floats) -> tuple[Floats, Floats]:
            inflow = self._mdp.start + transposed.score(visits, self._discount, False)
            return inflow - visits, 1e-14 * abs(visits) + UNDERFLOW

        def correction(residual: Floats, accuracy: float) -> Floats:
            return self._solver.solve(residual, accuracy, transposed)

        return refine(nothing, residual_of, correction)[0].clip(0)


def _infeasible(
    prices: Floats, costs: Floats, budgets: Floats, numbers: Indices
) -> InfeasibleError:
    clashing = np.flatnonzero(prices)
    terms = (f"{prices[k]:.6g} * cost {numbers[k]}".removeprefix("1 * ") for k in clashing)
    return InfeasibleError(
        f"budgets: no policy keeps to them, as {' + '.join(terms)} is at least "
        f"{prices @ costs:.9g}, and they allow {prices @ budgets:.9g}"
    )
