"""Backups and whole solves, beside the NumPy reference and the peers that are installed."""

import functools

import numpy as np
import pytest
import scipy.sparse

import fastrl
from fastrl.reference import planning as reference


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
    return rng.dirichlet(np.full(states, 0.3), (states, actions)), rng.random((states, actions))


@functools.cache
def problem(name):
    kind, states = name.split("-")
    return globals()[kind](np.random.default_rng(0), int(states))


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize(
    "model",
    [
        "scattered-100",
        "scattered-10000",
        "scattered-100000",
        "lake-2500",
        "lake-250000",
        "dense-50",
        "dense-1000",
    ],
)
def test_bellman(benchmark, side, model):
    P, R = problem(model)
    values = np.random.default_rng(1).random(len(R))
    backups = {
        "fastrl": functools.partial(fastrl.bellman, fastrl.MDP(P, R)),
        "reference": functools.partial(reference.bellman, P, R),
    }
    found = benchmark(backups[side], values, discount=0.99)
    np.testing.assert_allclose(found, backups["reference"](values, discount=0.99), 0, 1e-12)


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("model", ["scattered-100", "scattered-10000", "lake-2500", "dense-300"])
def test_value_iteration(benchmark, side, model):
    P, R = problem(model)
    solvers = {
        "fastrl": lambda: fastrl.value_iteration(fastrl.MDP(P, R), discount=0.99, tol=1e-6).values,
        "reference": lambda: reference.value_iteration(P, R, discount=0.99, tol=1e-6)[0],
    }
    np.testing.assert_allclose(benchmark(solvers[side]), solvers["fastrl"](), 0, 2e-6)
