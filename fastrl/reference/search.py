"""Policy search and tree search, as the papers state them."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Play = Callable[[Any, int], tuple[Any, float, bool]]
Evaluate = Callable[[Any], tuple[dict[int, float], float]]
Legal = Callable[[Any], Sequence[int]]


def policy_outputs(population: Floats, inputs: Floats, widths: Sequence[int], bias: bool) -> Floats:
    """Each policy's outputs for its own row of `inputs`, with tanh between the layers."""
    start = 0
    for layer, (m, n) in enumerate(itertools.pairwise(widths)):
        weights = population[:, start : start + m * n].reshape(-1, n, m)
        inputs = np.einsum("poi,pi->po", weights, np.tanh(inputs) if layer else inputs)
        start += m * n
        if bias:
            inputs += population[:, start : start + n]
            start += n
    return inputs


def roll_out(
    act: Callable[[Floats], Any], step: Callable[[Floats, Any], Any], states: Floats, limit: int
) -> tuple[Floats, NDArray[np.int64]]:
    """The return and length of an episode from each of `states`, all stepped together.

    `step(states, actions)` gives the next states, the rewards and whether each has terminated.
    """
    returns, lengths = np.zeros(len(states)), np.zeros(len(states), np.int64)
    running = np.ones(len(states), bool)
    while running.any() and lengths.max() < limit:
        after, rewards, terminated = step(states, act(states))
        states = np.where(running[:, None], after, states)
        returns += running * rewards
        lengths += running
        running &= ~terminated
    return returns, lengths


def ars_direction(directions: Floats, returns: Floats, top: int) -> Floats:
    """ARS's step for a step size of 1, from `returns` (directions, 2) for +d and for -d."""
    kept = np.argsort(-returns.max(axis=1), kind="stable")[:top]
    if not np.ptp(returns[kept]):
        return np.zeros(directions.shape[1])
    return (returns[kept, 0] - returns[kept, 1]) @ directions[kept] / (top * returns[kept].std())


def es_gradient(directions: Floats, returns: Floats) -> Floats:
    """The gradient that evolution strategies estimate from ranks, with `returns` as for ARS."""
    ordered = np.sort(returns, axis=None)
    below, through = ordered.searchsorted(returns), ordered.searchsorted(returns, "right")
    ranks = (below + through - 1) / 2 / (returns.size - 1)
    return (ranks[:, 0] - ranks[:, 1]) @ directions / returns.size


@dataclass
class _Node:
    prior: float = 1.0
    visits: int = 0
    total: float = 0.0  # For the player who moved into it.
    children: dict[int, _Node] = field(default_factory=dict)


def puct_visits(
    state: Any, play: Play, evaluate: Evaluate, *, simulations: int, exploration: float
) -> dict[int, int]:
    """The visits to each move from `state` in a game of alternating turns.

    `play(state, move)` gives the next state, the mover's reward and whether the game is over, and
    `evaluate(state)` the legal moves' priors and the value to the player about to move.
    """

    def visit(node: _Node, state: Any) -> float:
        if not node.children:
            priors, value = evaluate(state)
            node.children = {move: _Node(prior) for move, prior in priors.items()}
            return value
        reach = exploration * math.sqrt(node.visits)

        def score(move: int) -> float:
            child = node.children[move]
            return child.total / max(child.visits, 1) + reach * child.prior / (1 + child.visits)

        move = max(node.children, key=score)
        child, (after, value, over) = node.children[move], play(state, move)
        value -= 0.0 if over else visit(child, after)
        child.visits += 1
        child.total += value
        return value

    return _root_visits(visit, state, simulations + 1)  # The first only opens the root.


def alpha_zero_loss(
    outputs: Floats, policies: Floats, legal: NDArray[np.bool_], returns: Floats
) -> tuple[float, float, Floats]:
    """The two mean losses of a batch, and the gradient of their sum at the network's `outputs`.

    Those are (batch, moves + 1): the logits, and then the value. The losses are the cross-entropy
    of the search's `policies` and the softmax over the `legal` moves, and half the squared error.
    """
    logits, errors = np.where(legal, outputs[:, :-1], -np.inf), outputs[:, -1] - returns
    logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    slopes = np.c_[np.where(legal, np.exp(logs) - policies, 0), errors] / len(outputs)
    return -(policies[legal] @ logs[legal]) / len(outputs), float(np.mean(errors**2)) / 2, slopes


def uct_visits(
    state: Any, play: Play, legal: Legal, *, simulations: int, exploration: float, seed: int
) -> dict[int, int]:
    """As `puct_visits`, by upper confidence bounds and random roll-outs."""
    rng = random.Random(seed)

    def roll_out(state: Any) -> float:
        after, reward, over = play(state, rng.choice(legal(state)))
        return reward - (0.0 if over else roll_out(after))

    def visit(node: _Node, state: Any) -> float:
        if not node.children:
            moves = legal(state)
            node.children = {move: _Node() for move in rng.sample(moves, len(moves))}

        def score(move: int) -> float:
            child = node.children[move]
            if not child.visits:
                return math.inf
            bonus = exploration * math.sqrt(math.log(node.visits) / child.visits)
            return child.total / child.visits + bonus

        move = max(node.children, key=score)
        child, (after, value, over) = node.children[move], play(state, move)
        if not over:
            value -= visit(child, after) if child.visits else roll_out(after)
        child.visits += 1
        child.total += value
        return value

    return _root_visits(visit, state, simulations)


def _root_visits(visit: Callable[[_Node, Any], float], state: Any, count: int) -> dict[int, int]:
    root = _Node()
    for _ in range(count):
        visit(root, state)
        root.visits += 1
    return {move: child.visits for move, child in root.children.items()}


def reps_weights(returns: Floats, costs: Floats, *, kl: float, bound: float) -> Floats:
    """softmax((returns - price * costs) / temperature), at the minimum of the dual.

    The bound must be feasible, and the returns and the costs of order 1.
    """
    from scipy import optimize, special

    def dual(point: Floats) -> tuple[float, Floats]:
        temperature, price = point
        logits = (returns - price * costs) / temperature
        level, weights = special.logsumexp(logits, b=1 / len(logits)), special.softmax(logits)
        slopes = kl + level - weights @ logits, bound - weights @ costs
        return temperature * (kl + level) + price * bound, np.array(slopes)

    limits, tight = [(1e-9, None), (0, None)], {"ftol": 1e-15, "gtol": 1e-10}
    temperature, price = optimize.minimize(dual, [1, 1], jac=True, bounds=limits, options=tight).x
    return special.softmax((returns - price * costs) / temperature)
