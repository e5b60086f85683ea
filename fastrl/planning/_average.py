"""The long-run average reward per step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastrl._base.errors import ConvergenceError
from fastrl._base.progress import progress_bar
from fastrl._core.planning import Iteration, Model
from fastrl.planning._gain import GainSearch
from fastrl.planning._mdp import MDP, require_mdp
from fastrl.planning._run import read_tolerance
from fastrl.planning._scales import DEFAULT_TOLERANCE, UNDERFLOW, Rewards
from fastrl.planning._shortest_path import Overflow
from fastrl.planning._stored import stored_rows
from fastrl.planning._table import (
    ROUNDOFF,
    Floats,
    Indices,
    Pairs,
    actions_of,
    best_pairs,
    first_pairs,
)

LEAK = 2.0**-40  # One less the discount that stands in for 1.


@dataclass(frozen=True, eq=False)
class AverageSolution:
    """The solution of gain + bias(s) = max over a of R(s, a) + E[bias(s')], for S states.

    Attributes:
        gain: The best average reward per step.
        error_bound: From every state, both the optimum and the average that `policy` earns are
            proven to lie within this of `gain`.
        bias: How much more starting in a state is worth than starting in state 0, (S,).
        policy: The action for each state, (S,).
        iterations: As in a `Solution`.
    """

    gain: float
    error_bound: float
    bias: Floats
    policy: NDArray[np.int64]
    iterations: int


def average_reward(
    mdp: MDP, *, tol: float | None = None, progress: bool = False
) -> AverageSolution:
    """Maximise the limit of (r_1 + ... + r_n) / n, in a model that never terminates.

    Args:
        mdp: The model. Its chains may be periodic.
        tol: The most that `error_bound` may be. By default, 1e-8 of the average of |rewards|.
        progress: Whether to show a bar.

    Returns:
        The gain with a proven bound on its error, the bias, and a policy.

    Raises:
        ValueError: If the model can terminate, or its gain depends on the first state.
        ConvergenceError: If float64 cannot prove the tolerance.
    """
    mdp, tol = require_mdp(mdp).materialize(), read_tolerance(tol)
    model, rewards = mdp._model, Rewards.of(mdp)
    _require_endless(model)
    with progress_bar(progress, " iterations") as move_bar:
        rough, chosen, target = _level_advantages(model, rewards, tol, move_bar)
        if rough.error_bound <= target:
            return rough
        try:
            search = GainSearch(model, rewards, chosen, tol)
        except Overflow:
            raise ConvergenceError("the bias is beyond the range of float64", rough) from None

    # A policy that ends up with no rewards at all has no scale of its own.
    scale = search.scale or rewards.size.min(where=rewards.size > 0, initial=1)
    target = tol or DEFAULT_TOLERANCE * scale
    bound = min(search.prove(target), rough.error_bound + abs(search.gain - rough.gain))
    iterations = rough.iterations + search.iterations
    solution = _solution(model, search.gain, bound, search.bias, search.chosen, iterations)
    if bound > target:
        reason = f"rounding keeps the bound on the gain at {bound:.3g}, over {target:.3g}"
        raise ConvergenceError(reason, solution)
    return solution


def _level_advantages(
    model: Model, rewards: Rewards, tol: float | None, move_bar: Callable[..., object] | None
) -> tuple[AverageSolution, Indices, float]:
    """The best that one bound for all states gives, its pairs, and the bound that is wanted.

    For any bias, the gain lies between the least and the greatest of the states' best advantages
    (Odoni). A discounted solve on the advantages levels them, but for LEAK times its result.
    """
    bias, last_bound, iterations = np.zeros(model.states), np.inf, 0
    while True:
        advantage, error = rewards.advantages(model, bias)
        chosen = best_pairs(model, advantage)
        low, high = -_largest((error - advantage)[chosen]), _largest(advantage + error)
        gain, bound = low / 2 + high / 2, (high - low) / 2 + 2 * ROUNDOFF * max(high, -low)
        if move_bar:
            move_bar(iterations, bound=bound)
        target = tol or DEFAULT_TOLERANCE * max(low, -high, -_largest(-rewards.size[chosen]))
        if bound <= target or bound > last_bound / 1000 or bound <= 8 * _largest(error[chosen]):
            return _solution(model, gain, bound, bias, chosen, iterations), chosen, target

        shaped = model.with_rewards(advantage - gain, 0, 0)
        accuracy = max(target / 8, 1e-10 * bound, UNDERFLOW) / LEAK
        iteration = Iteration(shaped, 1 - LEAK, accuracy, 0, 1000, None)
        iteration.automatic()
        step = iteration.relative_values()
        bias, last_bound = bias + (step - step[0]), bound
        iterations += iteration.iterations


def _solution(
    model: Model, gain: float, bound: float, bias: Floats, chosen: Indices, iterations: int
) -> AverageSolution:
    policy = actions_of(model, chosen - first_pairs(model)[:-1])
    return AverageSolution(gain, bound, bias - bias[0], policy, iterations)


def _largest(values: Floats) -> float:
    return values.item(values.argmax())  # On few states, `max` is far slower.


def _require_endless(model: Model) -> None:
    if model.terminates:
        pairs = Pairs.of(model)
        ends = stored_rows(model)[1][pairs.rows()] > 0
        if ends.any():
            raise ValueError(
                f"mdp: {pairs.name(int(ends.argmax()))} may terminate, but an average reward "
                "needs a process that goes on for ever; for the total, solve at discount=1"
            )
