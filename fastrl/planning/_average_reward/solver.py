"""The long-run average reward per step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Floats, Indices
from fastrl._base.errors import ConvergenceError
from fastrl._base.progress import progress_bar
from fastrl._core.planning import Model, solve_discounted
from fastrl.planning._accuracy import (
    DEFAULT_TOLERANCE,
    ROUNDOFF,
    UNDERFLOW,
    Overflow,
    Rewards,
    read_tolerance,
)
from fastrl.planning._average_reward.policy_iteration import GainSearch
from fastrl.planning._models.compiled import actions_of, best_pairs, pair_exits, pairs_of
from fastrl.planning._models.mdp import MDP, require_mdp

LEAK = 2.0**-40  # The discounted solves use a discount of 1 - LEAK.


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
        method: "vanishing_discount", with "+policy_iteration" if that was needed too. It is
            "unknown" in a pickle from before it was recorded.
    """

    gain: float
    error_bound: float
    bias: Floats
    policy: NDArray[np.int64]
    iterations: int
    method: str = "unknown"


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
        ValueError: The model can terminate, or its gain depends on the first state.
        ConvergenceError: Rounding keeps the error bound over the tolerance.

    Example:
        >>> best = average_reward(fastrl.envs.forest())
        >>> round(best.gain, 6), best.policy.tolist()
        (3.24, [0, 0, 0])
    """
    mdp, tol = require_mdp(mdp).materialize(), read_tolerance(tol)
    model, rewards = mdp._model, mdp._pair_rewards()
    _require_endless(model)
    with progress_bar(progress, " iterations") as move_bar:
        rough, chosen, target = _vanishing_discount(model, rewards, tol, move_bar)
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
    bias, policy = search.bias - search.bias[0], actions_of(model, search.chosen)
    method = f"{rough.method}+policy_iteration"
    solution = AverageSolution(search.gain, bound, bias, policy, iterations, method)
    if bound > target:
        reason = f"rounding keeps the bound on the gain at {bound:.3g}, over {target:.3g}"
        raise ConvergenceError(reason, solution)
    return solution


def _vanishing_discount(
    model: Model, rewards: Rewards, tol: float | None, move_bar: Callable[..., object] | None
) -> tuple[AverageSolution, Indices, float]:
    """Solve with one bound for all states. Returns the result, its pairs and the target bound.

    For any bias, the gain lies between the least and the greatest of the states' best advantages
    (Odoni). A discounted solve on the advantages makes them equal, up to LEAK times its values.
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
            policy, method = actions_of(model, chosen), "vanishing_discount"
            return AverageSolution(gain, bound, bias, policy, iterations, method), chosen, target

        shaped = model.with_rewards(advantage - gain)
        accuracy = max(target / 8, 1e-10 * bound, UNDERFLOW) / LEAK
        solved = solve_discounted(shaped, 1 - LEAK, "automatic", 0, (accuracy, 0), 1000, None, None)
        step = solved.relative_values
        bias, last_bound = bias + (step - step[0]), bound
        iterations += solved.iterations


def _largest(values: Floats) -> float:
    return values.item(values.argmax())  # On few states, `max` is far slower.


def _require_endless(model: Model) -> None:
    if model.terminates and (ends := pair_exits(model) > 0).any():
        raise ValueError(
            f"mdp: {pairs_of(model).name(int(ends.argmax()))} may terminate, but an average reward "
            "needs a process that goes on for ever; for the total, solve at discount=1"
        )
