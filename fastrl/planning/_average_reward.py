"""The long-run average reward per step. Its solver is Python, over the other two criteria's."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._base.errors import ConvergenceError
from fastrl._base.progress import progress_bar
from fastrl._core.planning import Graph, Model, solve_discounted
from fastrl.planning import _accuracy
from fastrl.planning._accuracy import DEFAULT_TOLERANCE, PATIENCE, ROUNDOFF, UNDERFLOW, Rewards
from fastrl.planning._markov_chains import RecurrentClasses
from fastrl.planning._models import compiled
from fastrl.planning._models.mdp import MDP, require_mdp
from fastrl.planning._total_reward.shortest_path import ShortestPath, ending_at

LEAK = 2.0**-40  # The discounted solves use a discount of 1 - LEAK.

# Gains that differ by less than this fraction of their scales count as equal.
EQUAL_GAINS = DEFAULT_TOLERANCE / 8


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
    mdp, tol = require_mdp(mdp).materialize(), _accuracy.read_tolerance(tol)
    model, rewards = mdp._model, mdp._pair_rewards()
    _require_endless(model)
    with progress_bar(progress, " iterations") as move_bar:
        rough, chosen, target = _vanishing_discount(model, rewards, tol, move_bar)
        if rough.error_bound <= target:
            return rough
        try:
            search = GainSearch(model, rewards, chosen, tol)
        except _accuracy.Overflow:
            raise ConvergenceError("the bias is beyond the range of float64", rough) from None

    # A policy that ends up with no rewards at all has no scale of its own.
    scale = search.scale or rewards.size.min(where=rewards.size > 0, initial=1)
    target = tol or DEFAULT_TOLERANCE * scale
    bound = min(search.prove(target), rough.error_bound + abs(search.gain - rough.gain))
    iterations = rough.iterations + search.iterations
    bias, policy = search.bias - search.bias[0], compiled.actions_of(model, search.chosen)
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
        chosen = compiled.best_pairs(model, advantage)
        low, high = -_largest((error - advantage)[chosen]), _largest(advantage + error)
        gain, bound = low / 2 + high / 2, (high - low) / 2 + 2 * ROUNDOFF * max(high, -low)
        if move_bar:
            move_bar(iterations, bound=bound)
        target = tol or DEFAULT_TOLERANCE * max(low, -high, -_largest(-rewards.size[chosen]))
        if bound <= target or bound > last_bound / 1000 or bound <= 8 * _largest(error[chosen]):
            policy, method = compiled.actions_of(model, chosen), "vanishing_discount"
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
    if model.terminates and (ends := compiled.pair_exits(model) > 0).any():
        raise ValueError(
            f"mdp: {compiled.pairs_of(model).name(int(ends.argmax()))} may terminate, but an "
            "average reward needs a process that goes on for ever; for the total, solve at "
            "discount=1"
        )


class Classes:
    """A policy's recurrent classes, each with its most frequent state, its gain and its scale."""

    def __init__(self, model: Model, rewards: Rewards, chosen: Indices) -> None:
        chain = model.follow(chosen)
        self.found = found = RecurrentClasses(compiled.pair_rows(chain)[0].matrix(model.states))
        self.roots = found.heaviest(found.shares)
        self.gains, self.scales, error = (
            found.total(found.shares * column[chosen]) for column in vars(rewards).values()
        )
        share = found.relative_error + 4 * ROUNDOFF * model.roundings * model.states
        self.errors = error + share * self.scales


class GainSearch:
    """Finds the best `gain`, with its `scale`, a `bias`, and the pair `chosen` in each state.

    It is policy iteration, for values that differ too much in size for one bound. A policy's gain
    comes from its stationary distribution. With that taken off every reward, improving the policy
    is a shortest-path problem whose episodes end at a frequent state of each best class.

    The best gain is the same from every state only if all the closed parts of the model, which no
    action leaves, have it, and no class outside them does better.
    """

    def __init__(self, model: Model, rewards: Rewards, chosen: Indices, tol: float | None) -> None:
        self._model, self._rewards, self._state = model, rewards, compiled.pair_states(model)
        inside, component = Graph(model).end_components(np.ones(model.pairs, bool))
        # The closed part that each state is in, or -1.
        self._part = np.where(np.isin(component, component[self._state[~inside]]), -1, component)
        self.iterations, highest, stalls = 0, np.full(model.states, -np.inf), 0
        rivals = []  # For each round, a lower bound on its best gain, and a state that has it.
        while stalls < PATIENCE:
            classes = Classes(model, rewards, chosen)
            floors = classes.gains - EQUAL_GAINS * classes.scales
            rivals.append((floors.max(), classes.roots[floors.argmax()]))
            gain_of, best = self._best_classes(classes)
            wanted = self._improve(classes, best, gain_of, chosen)
            if np.array_equal(wanted, chosen):
                break
            stalls = 0 if (gain_of > highest).any() else stalls + 1
            chosen, highest = wanted, np.maximum(highest, gain_of + EQUAL_GAINS * abs(gain_of))

        gains, scales, self._roots = classes.gains[best], classes.scales[best], classes.roots[best]
        ceilings = gains + EQUAL_GAINS * scales
        if (rival := max(rivals))[0] > ceilings.min() + (tol or 0):
            raise ValueError(
                f"mdp: the gain depends on the first state: it is {gains[ceilings.argmin()]:.9g} "
                f"from state {self._roots[ceilings.argmin()]}, and over {rival[0]:.9g} from state "
                f"{rival[1]}"
            )
        self.gain, self.scale = float(gains[scales.argmin()]), float(scales.max())
        self._chain_error = float((abs(classes.gains - self.gain) + classes.errors).max())

    def _best_classes(self, classes: Classes) -> tuple[Floats, Flags]:
        """The gain for each state to beat, and which classes attain theirs."""
        part, of_part = self._part[classes.roots], np.full(self._model.states + 1, -np.inf)
        np.maximum.at(of_part, part[part >= 0], classes.gains[part >= 0])
        of_part[-1] = of_part.max()
        attains = abs(classes.gains - of_part[part]) <= EQUAL_GAINS * classes.scales
        return of_part[self._part], attains

    def _improve(self, classes: Classes, best: Flags, gain_of: Floats, chosen: Indices) -> Indices:
        """Solve for the best way into the `best` classes. The result may close a new loop."""
        model, roots = self._model, classes.roots[best]
        cut, rewards = ending_at(model, roots), model.rewards - gain_of[self._state]
        self._path = path = ShortestPath(cut)
        path.chosen = path.terminating(chosen, path.chosen)
        if len(roots) > 1:  # Between classes, biases compare only once each one's mean is 0.
            from_root, worth = path.evaluate(path.chosen, rewards, path.values), 0 * path.values
            worth[roots] = -classes.found.total(classes.found.shares * from_root)[best]
            rewards += model.score(worth, 1, False)
        path.model = cut.with_rewards(rewards)
        [(rounds, self.bias)] = deque(enumerate(path.rounds(), 1), 1)
        self.iterations, self.chosen = self.iterations + rounds, path.chosen
        return path.wanted

    def prove(self, tolerance: float) -> float:
        """A bound on the gain's error: at most `tolerance`, unless rounding is in the way.

        If no path between roots collects more than the gain a step, no policy does on average.
        """
        one_policy = self._model.pairs == self._model.states
        if one_policy and self._chain_error <= tolerance:
            return self._chain_error
        advantage, error = self._rewards.advantages(self._model, self.bias)
        excess = advantage - self.gain
        error += 4 * ROUNDOFF * (abs(advantage) + abs(self.gain)) - tolerance
        margin = np.full(self._model.states, tolerance / 2)
        for rewards, fixed in (error - excess, True), (error + excess, False):
            found = self._path.bound_total(rewards, margin, fixed=fixed)
            if found is None or (found[0][self._roots] > 0).any():
                return self._chain_error if one_policy else np.inf
        return tolerance
