"""Total reward, at discount 1: reduces a model to one in which every loop loses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastrl._core.planning import Graph, Model, stable_order, sweep_in_order
from fastrl.planning._proof import Proof, prove
from fastrl.planning._scales import Rewards
from fastrl.planning._shortest_path import ShortestPath
from fastrl.planning._stored import derived_model, stored_rows
from fastrl.planning._table import (
    Floats,
    Indices,
    Pairs,
    best_pairs,
    first_pairs,
    mask_of,
    offsets,
    pair_states,
)

STOP = -1


class TotalReward:
    """A model whose idle sets, where a policy can stay for ever at no reward, are one node each.

    All states of such a set have one value. Its node has the pairs that are not idle, and one more
    that stops, so a greedy policy can no longer circle there instead of collecting that value.
    """

    def __init__(self, model: Model, rewards: Rewards) -> None:
        self.rewards = rewards
        self.model, self.graph, self._state = model, Graph(model), pair_states(model)
        gains = model.rewards > 0
        mixed = (
            gains & self.graph.end_components(model.rewards < np.inf)[0] if gains.any() else gains
        )
        if mixed.any():
            endless = gains & self.graph.end_components(model.rewards >= 0)[0]
            if endless.any():
                raise _infinite(
                    self._state[endless.argmax()], "+inf: it can collect rewards for ever"
                )
        self._mixed = self._state[mixed]

        self.idle, component = self.graph.end_components(model.rewards == 0)
        self._node: Indices = np.arange(model.states)
        self._origin: Indices = np.arange(model.pairs)  # Of each of the nodes' pairs.
        if self.idle.any():
            merged = self._merge(component)
            self._path = ShortestPath(merged, Graph(merged))
        else:
            self._path = ShortestPath(model, self.graph)

        trapped = self._path.trapped[self._node]
        if trapped[self._mixed].any():
            raise _both_signs(self._mixed[trapped[self._mixed].argmax()])
        if trapped.any():
            raise _infinite(trapped.argmax(), "-inf: it cannot end, or stop paying")

    def _merge(self, component: Indices) -> Model:
        model = self.model
        leader = np.where(component < 0, self._node, component)
        leads = leader == self._node
        self._node = (leads.cumsum() - 1)[leader]
        kept, stopping = np.flatnonzero(~self.idle), self._node[leads & (component >= 0)]
        owner = np.concatenate([self._node[self._state[kept]], stopping])
        order = stable_order(owner)
        owner, self._origin = owner[order], np.append(kept, np.full(len(stopping), STOP))[order]

        table, exits = stored_rows(model)
        table = replace(
            table, first=np.append(table.first, table.first[-1]), next=self._node[table.next]
        )
        row_of = np.append(Pairs.of(model).rows(), len(table) - 1)[self._origin]
        counts = np.bincount(owner)
        flat = owner * counts.max() + np.arange(len(owner)) - offsets(counts)[owner]
        pairs = Pairs(len(counts), counts.max(), flat, row_of)
        merged = derived_model(pairs, table, np.append(exits, 1), model.roundings)
        return merged.with_rewards(self.rewards.take(self._origin).mean, 0, 0)

    def start(self, initial: Floats | None, sweep: bool) -> Floats:
        """Choose the first policy. Returns the values that it is greedy for, or zeros."""
        path, values = self._path, None
        if initial is not None:
            values = np.empty(path.model.states)
            values[self._node] = initial
        elif sweep and not len(self._mixed):
            values = sweep_in_order(path.model, 2000)
        if values is not None and np.isfinite(values).all():
            path.start_from(values)
        return path.values[self._node]

    def rounds(self) -> Iterator[Floats]:
        """The values after each round of policy iteration."""
        return (values[self._node] for values in self._path.rounds())

    def prove(self, tol: Floats | float | None) -> Proof:
        """Values, and bounds on their distance from the optimum and from the policy's own."""
        path = self._path
        if isinstance(tol, np.ndarray):
            given, tol = tol, np.full(path.model.states, np.inf)
            np.minimum.at(tol, self._node, given)
        proof = prove(path, self.rewards.take(self._origin), tol).take(self._node)
        if proof.radius.max() == np.inf and len(self._mixed):
            looping = path.terminating(path.wanted, path.chosen) != path.wanted
            if looping.any():
                raise _both_signs(self._mixed[looping[self._node][self._mixed].argmax()])
        return proof

    def choices(self) -> Indices:
        """The policy for the states. In an idle set, all head for the one that has the way out."""
        model, first = self.model, first_pairs(self.model)[:-1]
        chosen = self._origin[self._path.chosen]
        if not self.idle.any():
            return chosen - first
        chosen = chosen[chosen != STOP]
        heading = self.graph.attract(self.idle, mask_of(self._state[chosen], model.states))
        pairs = np.where(heading < 0, best_pairs(model, self.idle.astype(float)), first + heading)
        pairs[self._state[chosen]] = chosen
        return pairs - first


def as_total_reward(model: Model, discount: float) -> Model:
    """The same values at discount 1, where each step terminates with probability 1 - discount."""
    table, exits = stored_rows(model)
    table = replace(table, probability=discount * table.probability)
    exits = (1 - discount) + discount * exits
    rows = derived_model(Pairs.of(model), table, exits, model.roundings + 3)
    return rows.with_rewards(model.rewards, *model.reward_error)


def _infinite(state: object, reason: str) -> ValueError:
    return ValueError(f"discount: at 1, the value of state {state} is infinite, {reason}")


def _both_signs(state: object) -> ValueError:
    return ValueError(
        f"discount: at 1, state {state} is on a loop with rewards of both signs, so its value may "
        "be infinite or undefined; use a discount below 1"
    )
