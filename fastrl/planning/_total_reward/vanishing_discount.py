"""The average reward of a model in which all states have one gain, by discounted solves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastrl._base.arrays import Floats, Indices
from fastrl._core.planning import Model, solve_discounted
from fastrl.planning._accuracy import DEFAULT_TOLERANCE, ROUNDOFF, UNDERFLOW, Rewards
from fastrl.planning._models import compiled

LEAK = 2.0**-40  # The discounted solves use a discount of 1 - LEAK.


@dataclass(frozen=True)
class Gains:
    """For each state: a gain, a bound on its error, its scale, a bias, and the pair `chosen`."""

    gains: Floats
    errors: Floats
    scales: Floats
    bias: Floats
    chosen: Indices
    iterations: int

    def limits(self, tol: float | None) -> Floats:
        """The error that is promised for each state."""
        return (
            2 * DEFAULT_TOLERANCE * self.scales + UNDERFLOW if tol is None else 0 * self.bias + tol
        )


def vanishing_discount(
    model: Model,
    rewards: Rewards,
    tol: float | None,
    relative: float,
    move_bar: Callable[..., object] | None = None,
) -> tuple[Gains, Floats]:
    """Solve with one gain and one bound for all states. Also returns the pairs' advantages.

    It aims at `tol`, or else at a `relative` share of the gain's scale, and stops if it stalls.

    For any bias, the gain lies between the least and the greatest of the states' best advantages
    (Odoni). A discounted solve on the advantages makes them equal, up to LEAK times its values.
    """
    bias, last_bound, iterations = np.zeros(model.states), np.inf, 0
    while True:
        advantage, error = rewards.advantages(model, bias)
        chosen = compiled.best_pairs(model, advantage)
        low, high = -_largest((error - advantage)[chosen]), _largest(advantage + error)
        gain, bound = low / 2 + high / 2, (high - low) / 2 + 2 * ROUNDOFF * max(high, -low)
        if move_bar:
            move_bar(iterations, bound=bound)
        scale = max(low, -high, -_largest(-rewards.size[chosen]))
        target = tol or relative * scale
        if bound <= target or bound > last_bound / 1000 or bound <= 8 * _largest(error[chosen]):
            gains, errors, scales = (np.full(model.states, x) for x in (gain, bound, scale))
            return Gains(gains, errors, scales, bias, chosen, iterations), advantage

        shaped = model.with_rewards(advantage - gain)
        accuracy = max(target / 8, 1e-10 * bound, UNDERFLOW) / LEAK
        solved = solve_discounted(shaped, 1 - LEAK, "automatic", 0, (accuracy, 0), 1000, None, None)
        step = solved.relative_values
        bias, last_bound = bias + (step - step[0]), bound
        iterations += solved.iterations


def _largest(values: Floats) -> float:
    return values.item(values.argmax())  # On few states, `max` is far slower.
