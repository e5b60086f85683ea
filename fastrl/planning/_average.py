"""The long-run average reward per step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastrl._core.planning import Graph, Iteration, Model, advantages
from fastrl._errors import ConvergenceError
from fastrl._progress import progress_bar
from fastrl.planning._mdp import MDP, require_mdp
from fastrl.planning._run import DEFAULT_TOLERANCE, read_tolerance
from fastrl.planning._stored import stored_rows
from fastrl.planning._table import (
    ROUNDOFF,
    Floats,
    Indices,
    Pairs,
    actions_of,
    best_pairs,
    first_pairs,
    mask_of,
)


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

    `tol` is the most that `error_bound` may be: by default 1e-8 of the gain, or the rounding floor
    if that is larger. A gain that depends on the first state raises a ValueError.
    """
    model, tol = require_mdp(mdp).materialize()._model, read_tolerance(tol)
    _require_endless(model)

    # For any bias, the gain lies between the least and the greatest of the states' best advantages
    # (Odoni). A discounted solve on the advantages levels them, but for `leak` times its result.
    bias, leak, last_bound, iterations = np.zeros(model.states), 2.0**-30, np.inf, 0
    with progress_bar(progress, " iterations") as move_bar:
        while True:
            advantage, error = advantages(model, bias)
            chosen = best_pairs(model, advantage)
            low, high = -_largest((error - advantage)[chosen]), _largest(advantage + error)
            gain, bound = low / 2 + high / 2, (high - low) / 2 + 2 * ROUNDOFF * max(high, -low)
            if move_bar:
                move_bar(iterations, bound=bound)

            floor = 4 * _largest(error[chosen]) + 8 * ROUNDOFF * _largest(abs(bias))
            target = tol or max(DEFAULT_TOLERANCE * abs(gain), floor)
            if bound <= target:
                break
            if bound > last_bound / 2:
                _require_one_gain(model, advantage, error, chosen, gain, bound)
                if bound <= floor or (leak := leak / 1024) < 2.0**-50:
                    break

            shaped = model.with_rewards(advantage - gain, 0, 0)
            accuracy = max(target / 8, 1e-10 * bound) / leak
            iteration = Iteration(shaped, 1 - leak, accuracy, 1000, None, floor_suffices=True)
            iteration.automatic()
            step = iteration.relative_values()
            bias, last_bound = bias + (step - step[0]), bound
            iterations += iteration.iterations

    policy = actions_of(model, chosen - first_pairs(model)[:-1])
    solution = AverageSolution(gain, bound, bias, policy, iterations)
    if bound > target:
        reason = f"rounding keeps the bound on the gain at {bound:.3g}, over {target:.3g}"
        raise ConvergenceError(reason, solution)
    return solution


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


def _require_one_gain(
    model: Model, advantage: Floats, error: Floats, chosen: Indices, middle: float, radius: float
) -> None:
    """The bounds also hold within any set of states that is never left."""
    graph, low, high = Graph(model), middle - radius / 3, middle + radius / 3
    most = np.maximum.reduceat(advantage + error, first_pairs(model)[:-1])
    poor = graph.attract(np.ones(model.pairs, bool), most > low) < 0
    rich = graph.attract(mask_of(chosen, model.pairs), (advantage - error)[chosen] < high) < 0
    if poor.any() and rich.any():
        raise ValueError(
            f"mdp: the gain depends on the first state: it is under {low:.9g} from state "
            f"{poor.argmax()}, and over {high:.9g} from state {rich.argmax()}"
        )
