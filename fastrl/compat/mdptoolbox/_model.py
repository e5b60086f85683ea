"""Reads the toolbox's arguments, and raises its exceptions."""

from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl.compat import _planning
from fastrl.compat.mdptoolbox import error
from fastrl.planning import MDP
from fastrl.planning.internal import Pairs, holds_matrices, is_sparse, stack_actions


def insist(condition: Any, message: str) -> None:
    """The toolbox checks its numbers with `assert`, so callers catch AssertionError."""
    if not condition:
        raise AssertionError(message)


def read_model(transitions: Any, reward: Any, skip_check: bool) -> MDP:
    """With `skip_check`, what a row lacks of 1 ends the episode."""
    try:
        rows = stack_actions("transitions", transitions)
        pairs = Pairs(rows.shape[-1], len(transitions))
        if not pairs.states:
            raise ValueError("transitions: needs at least one state")
        rewards = _expected_rewards(transitions, reward, pairs.states).ravel()
        return _planning.read(pairs, rows.reshape(len(rewards), -1), rewards, may_leak=skip_check)
    except (TypeError, ValueError) as fault:
        raise _kind_of_fault(transitions)(str(fault)) from None


def is_on_transitions(reward: Any) -> bool:
    """Whether `reward` has a matrix for each action. The rows of a numpy.matrix only look so."""
    return not isinstance(reward, np.matrix) and holds_matrices(reward)


def _expected_rewards(transitions: Any, reward: Any, states: int) -> Floats:
    """Rewards (S, A), from that shape, or (S,), or one (S, S) matrix for each action."""
    shape = states, len(transitions)
    if is_on_transitions(reward):
        if [np.shape(matrix) for matrix in reward] != [(states, states)] * shape[1]:
            raise ValueError(f"reward: needs {shape[1]} matrices of shape {(states, states)}")
        return np.stack(list(map(_row_products, transitions, reward)), 1)
    values = checks.floats("reward", reward)
    if values.shape not in (shape, shape[:1]):
        raise ValueError(
            f"reward: must have shape {shape}, {shape[:1]} or {(shape[1], states, states)}, not "
            f"{values.shape}"
        )
    return values if values.ndim == 2 else np.repeat(values[:, None], shape[1], 1)


def _row_products(a: Any, b: Any) -> Floats:
    if is_sparse(a) or is_sparse(b):
        product = a.multiply(b) if is_sparse(a) else b.multiply(a)
        return np.asarray(product.sum(1), np.float64).ravel()
    return np.vecdot(checks.floats("transitions", a), checks.floats("reward", b))


def _kind_of_fault(transitions: Any) -> type[error.Error]:
    if holds_matrices(transitions) and len(set(map(np.shape, transitions))) == 1:
        for given in transitions:
            matrix = given.tocsr() if is_sparse(given) else np.asarray(given)
            if matrix.dtype.kind not in "biuf" or 0 in matrix.shape:
                break
            if matrix.shape[0] != matrix.shape[1]:
                return error.SquareError
            if not abs(matrix.sum(1) - 1).max() <= 1e-5:
                return error.StochasticError
            if matrix.min() < 0:
                return error.NonNegativeError
    return error.InvalidError
