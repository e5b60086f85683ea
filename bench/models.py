"""Families of MDPs. Each takes a generator and about how many states to have, and gives (P, R)."""

import numpy as np
import scipy.sparse
import scipy.stats


def uniform_rows(successors, probabilities, states):
    width = successors.shape[-1]
    data = np.broadcast_to(probabilities, successors.shape).ravel()
    rows = np.arange(successors.size, dtype=np.int32) // width
    indices = rows, successors.ravel().astype(np.int32)
    return scipy.sparse.csr_array((data, indices), (successors.size // width, states))


def scattered(rng, states, actions=8, branches=8):
    """Random successors: it mixes fast, and is bound by memory."""
    successors = rng.integers(0, states, (states * actions, branches))
    chances = rng.dirichlet(np.ones(branches), states * actions)
    return uniform_rows(successors, chances, states), rng.random((states, actions))


def lake(rng, states):
    """A slippery square with rough patches and a goal in one corner: it mixes slowly."""
    side = round(states**0.5)
    y, x = np.divmod(np.arange(side * side)[:, None], side)
    steps = (y + np.array([-1, 0, 1, 0])).clip(0, side - 1) * side
    steps += (x + np.array([0, 1, 0, -1])).clip(0, side - 1)
    steps[0] = 0
    successors = steps[:, (np.arange(4)[:, None] + np.array([-1, 0, 1])) % 4]
    costs = np.repeat(1.0 + 4 * (rng.random((side * side, 1)) < 0.2), 4, 1)
    costs[0] = 0
    return uniform_rows(successors, [0.1, 0.8, 0.1], side * side), -costs


def dense(rng, states, actions=10):
    weights = rng.standard_exponential((states, actions, states)) ** 2
    return weights / weights.sum(-1, keepdims=True), rng.random((states, actions))


def stock(rng, states, orders=50, most=40):
    """Inventory control: a banded matrix with many actions, whose rows repeat."""
    level = np.minimum(np.arange(states)[:, None] + np.arange(orders), states - 1)
    chances = scipy.stats.binom.pmf(np.arange(most + 1), most, 0.4)
    sold = np.minimum(level[..., None], np.arange(most + 1))
    costs = 2 * np.arange(orders) + 20 * (np.arange(orders) > 0) + 0.1 * level
    return uniform_rows(level[..., None] - sold, chances, states), 5 * sold @ chances - costs


def queues(rng, states):
    """One server for two busy queues: it drifts, and has no goal."""
    side = round(states**0.5)
    lengths = np.stack(np.divmod(np.arange(side * side), side), -1)
    events = np.array([[[1, 0], [0, 1], [-1, 0]], [[1, 0], [0, 1], [0, -1]]])
    after = (lengths[:, None, None] + events).clip(0, side - 1) @ [side, 1]
    costs = np.repeat(lengths @ [[1], [1.5]], 2, 1) / side
    return uniform_rows(after, [0.24, 0.24, 0.52], side * side), -costs


def layers(rng, states, width=20):
    """Each step leads into the next layer, and the states are shuffled: acyclic, in no order."""
    ahead = (np.arange(states)[:, None, None] // width + 1) * width
    after = np.minimum(ahead + rng.integers(0, width, (states, 4, 4)), states - 1)
    order = rng.permutation(states)
    return uniform_rows(order.argsort()[after[order]], 0.25, states), rng.random((states, 4))


def clusters(rng, states, size=50):
    """Groups of unequal worth that are rarely left: it has a slow mode for each."""
    group = np.arange(states)[:, None] // size
    after = group[..., None] * size + rng.integers(0, size, (states, 4, 3))
    after[..., 2] = rng.integers(0, states, (states, 4))
    return uniform_rows(after, [0.5, 0.499, 0.001], states), rng.random((states, 4)) + group / 100


def pendulum(rng, states, torques=9):
    """The swing-up on a grid of angles and speeds, with bilinear interpolation."""
    side, torque = round(states**0.5), np.linspace(-2, 2, torques)
    grid = np.stack(np.divmod(np.arange(side * side)[:, None], side)) / (side - 1)
    angle, speed = np.pi * (2 * grid[0] - 1), 16 * grid[1] - 8
    costs = angle**2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = (speed + 0.75 * np.sin(angle) + 0.15 * torque).clip(-8, 8)
    place = np.stack([((angle + 0.05 * speed) / (2 * np.pi) + 0.5) % 1, speed / 16 + 0.5])
    (i, j), (x, y) = np.divmod((place * (side - 1)).clip(max=side - 1 - 1e-9), 1)
    chances = np.stack([(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y], -1)
    after = (i * side + j)[..., None] + [0, 1, side, side + 1]
    return uniform_rows(after, chances, side * side), -costs


def torus(rng, states):
    """A random walk with one action, on a square whose edges wrap: it has no drift to speak of."""
    side = round(states**0.5)
    y, x = np.divmod(np.arange(side * side)[:, None], side)
    after = (y + np.array([-1, 0, 1, 0])) % side * side + (x + np.array([0, 1, 0, -1])) % side
    weights = rng.uniform(1, 2, after.shape)
    walk = uniform_rows(after, weights / weights.sum(1, keepdims=True), side * side)
    return walk, rng.random((side * side, 1))


def forest(rng, states):
    """Trees age until they burn or are cut: every state leads back to the first."""
    after = np.zeros((states, 2, 2), int)
    after[:, 0, 1] = np.minimum(np.arange(states) + 1, states - 1)
    rewards = np.stack([np.zeros(states), np.sqrt(np.arange(states))], 1)
    fire = rng.uniform(0.01, 0.05)
    return uniform_rows(after, [fire, 1 - fire], states), rewards


def graph(rng, states):
    """Deterministic moves on a random graph, where the best policy ends in a short cycle."""
    after = rng.integers(0, states, (states, 4, 1))
    return uniform_rows(after, 1.0, states), rng.random((states, 4))


def walk(rng, states):
    """A line on which pushing towards the middle costs effort."""
    after = (np.arange(states)[:, None, None] + np.zeros((3, 1), int) + [-1, 1]).clip(0, states - 1)
    up = np.array([0.35, 0.5, 0.65]) + rng.uniform(-0.02, 0.02, (states, 3))
    costs = np.linspace(-3, 3, states)[:, None] ** 2 + [0.1, 0, 0.1]
    return uniform_rows(after, np.stack([1 - up, up], -1), states), -costs


def engine(rng, states):
    """Wear builds up in small steps, until the engine is replaced."""
    wear = np.arange(states)[:, None] * [1, 0]
    after = np.minimum(wear[..., None] + np.arange(5), states - 1)
    costs = 10 * wear / states + [0, 100]
    return uniform_rows(after, rng.dirichlet(np.full(5, 5)), states), -costs


def wealth(rng, states, incomes=5, moves=21):
    """Savings that may change by a few levels a step, under a persistent income."""
    levels = states // incomes
    level, income = np.divmod(np.arange(levels * incomes)[:, None], incomes)
    chosen = (level + np.arange(moves) - moves // 2).clip(0, levels - 1)
    spent = 1 + 0.3 * income + 0.08 * (1.01 * level - chosen)
    chain = 0.8 * np.eye(incomes) + 0.2 * rng.dirichlet(np.ones(incomes), incomes)
    after = chosen[..., None] * incomes + np.arange(incomes)
    return uniform_rows(after, chain[income], levels * incomes), np.log(spent)
