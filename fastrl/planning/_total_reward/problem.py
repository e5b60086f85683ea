"""Checks that a total reward is finite, and reduces its model to one in which every loop loses."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Graph, Model, advantages, stable_order, sweep_in_order
from fastrl.planning._accuracy import ROUNDOFF, Rewards
from fastrl.planning._models import compiled
from fastrl.planning._models.compiled import derived_model, pairs_of, stored_rows
from fastrl.planning._models.tables import mask_of
from fastrl.planning._total_reward.error_bounds import Proof, prove
from fastrl.planning._total_reward.shortest_path import ShortestPath

STOP = -1  # In place of a pair: the one that is added to an idle set.

# The fractions of a state's scale within which two actions count as tied. The first allows for the
# error of the values, and the second serves if such small losses add up to too much.
TIES = 1e-12, 4 * ROUNDOFF


class TotalReward:
    """A model at discount 1, and the search for its optimal policy.

    An idle set is one in which a policy can stay for ever at no reward. All its states have one
    value, so they are merged into one node, which has the pairs that are not idle and one more that
    stops. A greedy policy can then no longer circle there instead of collecting that value. Every
    other state is a node by itself. The methods take and return arrays over the states.

    Stopping is worth 0, or else what `staying` gives for the states of its idle set.
    """

    def __init__(self, model: Model, rewards: Rewards, staying: Rewards | None = None) -> None:
        self.rewards = rewards
        self.model, self.graph, self._state = model, Graph(model), compiled.pair_states(model)
        pays = model.rewards > 0
        if pays.any():
            pays &= self.graph.end_components(np.ones(model.pairs, bool))[0]
        endless = pays & self.graph.end_components(model.rewards >= 0)[0] if pays.any() else pays
        if endless.any():
            raise _infinite(self._state[endless.argmax()], "+inf: it can collect rewards for ever")
        self._mixed = self._state[pays]  # The states on loops with rewards of both signs.

        self.idle, component = self.graph.end_components(model.rewards == 0)
        self._node: Indices = np.arange(model.states)  # Of each state.
        self._origin: Indices = np.arange(model.pairs)  # Where each node's pairs came from.
        self._node_rewards = rewards
        merged = self._merge(component, staying) if self.idle.any() else model
        self._path = ShortestPath(merged, self.graph if merged is model else None)

        trapped = self._path.trapped[self._node]
        if trapped[self._mixed].any():
            raise _both_signs(self._mixed[trapped[self._mixed].argmax()])
        if trapped.any():
            raise _infinite(trapped.argmax(), "-inf: it cannot end, or stop paying")

    def _merge(self, component: Indices, staying: Rewards | None) -> Model:
        """The model on the nodes, given each state's idle set or -1."""
        model = self.model
        leader = np.where(component < 0, self._node, component)
        leads = leader == self._node
        self._node = (leads.cumsum() - 1)[leader]
        kept, stopping = np.flatnonzero(~self.idle), self._node[leads & (component >= 0)]
        owner = np.concatenate([self._node[self._state[kept]], stopping])
        order = stable_order(owner)
        owner, self._origin = owner[order], np.append(kept, np.full(len(stopping), STOP))[order]

        table, exits = stored_rows(model)
        first = np.append(table.first, table.first[-1])  # One more row, in which nothing goes on.
        table = replace(table, first=first, next=self._node[table.next])
        row_of = np.append(pairs_of(model).rows(), len(table) - 1)[self._origin]
        pairs = compiled.ragged_pairs(owner, row_of)
        merged = derived_model(pairs, table, np.append(exits, 1), model.roundings)
        self._node_rewards = self.rewards.take(self._origin)
        for name, column in vars(staying).items() if staying else ():
            vars(self._node_rewards)[name][self._origin == STOP] = column[leads & (component >= 0)]
        return merged.with_rewards(self._node_rewards.mean)

    @property
    def stays(self) -> Flags:
        """Whether each state is in an idle set that the policy never leaves."""
        return (self._origin[self._path.chosen] == STOP)[self._node]

    @property
    def values(self) -> Floats:
        return self._path.values[self._node]

    def start_from(self, values: Floats | None, *, sweep: bool) -> bool:
        """Make the first policy greedy for `values`, if any. Returns whether they were swept.

        With `sweep`, ordered sweeps first bring them near the optimum, if those suit the model.
        """
        path, start = self._path, None
        if values is not None:
            start = np.empty(path.model.states)
            start[self._node] = values
        swept = sweep_in_order(path.model, start, 2000) if sweep and not len(self._mixed) else None
        if swept is not None and np.isfinite(swept).all():
            path.start_from(swept)
            return True
        if start is not None:
            path.start_from(start)
        return False

    def rounds(self) -> Iterator[Floats]:
        """Run policy iteration, and yield the values after each round."""
        return (self.values for _ in self._path.rounds())

    def optimize(self, start: Floats | None, *, sweep: bool) -> Floats:
        """Run policy iteration to its end, and return the values."""
        self.start_from(start, sweep=sweep)
        return deque(self.rounds(), 1).pop()

    def prove(self, tol: Floats | float | None) -> Proof:
        """Values, and bounds on their distance from the optimum and from the policy's own."""
        path = self._path
        if isinstance(tol, np.ndarray):
            given, tol = tol, np.full(path.model.states, np.inf)
            np.minimum.at(tol, self._node, given)
        proof = prove(path, self._node_rewards, tol).take(self._node)
        if proof.radius.max() == np.inf and len(self._mixed):
            looping = path.terminating(path.wanted, path.chosen) != path.wanted
            if looping.any():
                raise _both_signs(self._mixed[looping[self._node][self._mixed].argmax()])
        return proof

    def chosen(self) -> Indices:
        """Each state's pair. In an idle set, all states head for the one that has the way out."""
        model, ways_out = self.model, self._origin[self._path.chosen]
        if not self.idle.any():
            return ways_out
        ways_out = ways_out[ways_out != STOP]
        heading = self.graph.attract(self.idle, mask_of(self._state[ways_out], model.states))
        chosen = np.where(heading < 0, compiled.best_pairs(model, self.idle.astype(float)), heading)
        chosen[self._state[ways_out]] = ways_out
        return chosen


def as_total_reward(model: Model, discount: float) -> Model:
    """The same values at discount 1, where each step terminates with probability 1 - discount."""
    table, exits = stored_rows(model)
    table = replace(table, probability=discount * table.probability)
    exits = (1 - discount) + discount * exits
    rows = derived_model(pairs_of(model), table, exits, model.roundings + 3)
    return rows.with_rewards(model.rewards, *model.reward_error)


def _infinite(state: object, reason: str) -> ValueError:
    return ValueError(
        f"discount: at 1, the value of state {state} is infinite, {reason}; to get such values, "
        "pass allow_infinite=True to solve or evaluate_policy"
    )


def _both_signs(state: object) -> ValueError:
    return ValueError(
        f"discount: at 1, state {state} is on a loop with rewards of both signs, so its value may "
        "be infinite or undefined; use a discount below 1"
    )


def arrive_soonest(problem: TotalReward, proof: Proof) -> tuple[Indices, Proof]:
    """Of the optimal policies, one with the fewest expected steps, and a proof that covers it.

    At discount 1, a policy that takes its time is worth as much as a quick one.
    An episode arrives when it terminates or, if it cannot, when it has nothing more to collect.
    """
    model, state, optimal = problem.model, compiled.pair_states(problem.model), problem.chosen()
    advantage, error = problem.rewards.advantages(model, proof.values)
    for fraction in TIES:
        level = fraction * proof.scales
        tied = (advantage + error >= -level[state]) | mask_of(optimal, model.pairs)
        endless = problem.graph.attract(tied, np.zeros(model.states, bool)) < 0
        resting = problem.idle & (endless & (proof.values <= level))[state]
        chosen = _quickest(problem, optimal, tied, resting)
        if np.array_equal(chosen, optimal):
            break

        chain = TotalReward(model.follow(chosen), problem.rewards.take(chosen))
        chain.optimize(proof.values, sweep=False)
        own = chain.prove(proof.allowed / 2)
        radius = np.maximum(proof.radius, own.radius + abs(own.values - proof.values))
        if (covering := replace(proof, radius=radius)).holds:
            return chosen, covering
    return optimal, proof


def _quickest(problem: TotalReward, optimal: Indices, tied: Flags, resting: Flags) -> Indices:
    """Solve for the least time on the `tied` pairs. Those that are `resting` take none."""
    model, state = problem.model, compiled.pair_states(problem.model)
    arrived = resting | (model.score(np.ones(model.states), 1, False) == 0)
    on_the_way = tied & ~arrived[optimal][state]
    if on_the_way.sum() == on_the_way[optimal].sum():
        return optimal
    costs = -model.rewards[tied & ~(arrived & (model.rewards == 0))]
    if len(costs) and costs.min() == costs.max() > 0:  # The rewards count the steps already.
        return optimal

    delays = Rewards.exact(np.where(resting[tied], 0.0, -1.0))
    timed = compiled.keep_pairs(model, tied)[0].with_rewards(delays.mean)
    timing = TotalReward(timed, delays)
    times = timing.optimize(None, sweep=True)
    quickest = np.flatnonzero(tied)[timing.chosen()]

    # Keeping an action that is as quick spares proving the policy again.
    delay = -advantages(timed, times)[0][tied.cumsum()[optimal] - 1]
    return np.where(delay <= 1e-9, optimal, quickest)
