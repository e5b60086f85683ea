"""Reads a model's matrices, rewards, start and terminal states as people have them."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats, Indices
from fastrl.planning._models.labels import Axis, Labels, Order, arrange, is_labelled, labels_of
from fastrl.planning._models.tables import (
    MOST_STATES,
    Pairs,
    Table,
    Terminal,
    mask_of,
    require_room,
)


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def read_transitions(transitions: Any, row_of: Any, labels: Labels) -> tuple[Pairs, Table | Floats]:
    """Every state-action pair, and the rows of `transitions`, compressed or dense."""
    if isinstance(transitions, list | tuple) and any(map(is_sparse, transitions)):
        raise TypeError("transitions: for one matrix per action, use MDP.from_action_matrices")
    matrix = transitions if is_sparse(transitions) else checks.floats("transitions", transitions)
    shape = matrix.shape
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"transitions: must have shape (S, A, S) or (S*A, S), not {shape}")
    states, count = shape[-1], shape[0] * shape[1] if len(shape) == 3 else shape[0]
    if states > MOST_STATES:
        raise ValueError(f"transitions: an MDP has at most {MOST_STATES} states, not {states}")
    require_room(f"transitions: a model with {count} rows", count)

    if row_of is None and (count % states or (len(shape) == 3 and shape[0] != states)):
        hint = "; for (A, S, S), use MDP.from_action_matrices" if shape[1:] == (states,) * 2 else ""
        raise ValueError(f"transitions: must have shape (S, A, S) or (S*A, S), not {shape}{hint}")
    if is_sparse(matrix):
        rows: Any = Table.of_sparse(matrix if len(shape) == 2 else matrix.reshape(count, states))
    else:
        axes = _matrix_axes(transitions, shape, labels, shared=row_of is not None)
        rows = arrange("transitions", transitions, matrix, *axes).reshape(count, states)
    if row_of is None:
        return Pairs(states, count // states), rows
    return _shared_rows(row_of, states, labels), rows


def _matrix_axes(
    given: Any, shape: tuple[int, ...], labels: Labels, *, shared: bool = False
) -> tuple[Order, ...]:
    """What each axis of an (S, A, S), (S*A, S) or `shared` (N, S) matrix runs over."""
    if len(shape) == 3:
        return labels.states, labels.actions, labels.states
    if is_labelled(given) and set(labels_of(given.index)) == set(labels_of(given.columns)):
        return labels.states, labels.states
    if shared:
        return Axis("rows that row_of names"), labels.states
    if shape[0] == shape[1] and not (is_labelled(given) and given.index.nlevels == 2):
        return labels.states, labels.states
    return labels.pairs(shape[1]), labels.states


def _shared_rows(row_of: Any, states: int, labels: Labels) -> Pairs:
    rows = checks.integers("row_of", row_of)
    if rows.ndim != 2 or len(rows) != states or not rows.size:
        raise ValueError(f"row_of: must have shape (S, A) with S = {states}, not {rows.shape}")
    rows = labels.by_state("row_of", row_of, rows, states)
    # A forbidden pair may name any row. Clipping keeps a wrong one wrong once it is 32 bits wide.
    return Pairs(states, rows.shape[1], row_of=rows.ravel().clip(-MOST_STATES, MOST_STATES))


def read_rewards(rewards: Any, states: int, actions: int, labels: Labels) -> tuple[str, Any]:
    """Whether `rewards` are on "states" (S,), "pairs" (S*A,) or "transitions" (S*A, S)."""
    rows = (states * actions, states)
    if is_sparse(rewards) and rewards.shape == rows != (states, actions):
        return "transitions", rewards.tocsr()
    values = checks.floats("rewards", rewards)
    if values.shape == (states,):
        return "states", labels.by_state("rewards", rewards, values, states)
    if values.shape == (states, actions):
        return "pairs", labels.by_state("rewards", rewards, values, states).ravel()
    if values.shape == (states * actions,):
        return "pairs", arrange("rewards", rewards, values, labels.pairs(states))
    if values.shape in ((states, actions, states), rows):
        axes = _matrix_axes(rewards, values.shape, labels)
        return "transitions", arrange("rewards", rewards, values, *axes).reshape(rows)
    raise ValueError(
        f"rewards: must have shape {(states, actions)}, or {(states,)} on states, or "
        f"{(states, actions, states)} on transitions, not {values.shape}"
    )


def reward_outcomes(pairs: Pairs, rows: Table | Floats, rewards: Any) -> tuple[Pairs, Table]:
    """A row for each pair, with each outcome's reward from the (S*A, S) matrix `rewards`."""
    table = rows if isinstance(rows, Table) else Table.of_dense(rows)
    if isinstance(rewards, np.ndarray):
        pairs = pairs.where(rewards.max(1)[pairs.indices()] != -np.inf)
    if pairs.row_of is not None:
        require_indices("row_of", pairs.row_of, len(table), "rows")
        table, pairs = table.take(pairs.row_of), replace(pairs, row_of=None)
    require_indices("transitions", table.next, pairs.states, "states")
    table = table.where(table.probability != 0)  # A copy, which the model may keep.
    found = rewards[pairs.indices()[table.entry_rows()], table.next] if len(table.next) else []
    return pairs, replace(table, reward=checks.floats("rewards", found).ravel())


def holds_matrices(value: Any) -> bool:
    """Whether `value` is a sequence of matrices, and not one matrix."""
    if is_sparse(value) or not np.iterable(value):
        return False
    first = next(iter(value), 0)
    return is_sparse(first) or np.ndim(first) == 2


def stack_actions(name: str, matrices: Any, labels: Labels | None = None) -> Any:
    """One (S, S) matrix per action, as (S, A, S) if all are dense and else as (S*A, S)."""
    if is_sparse(matrices) or not hasattr(matrices, "__len__") or not len(matrices):
        raise TypeError(f"{name}: must be a sequence with one (S, S) matrix per action")
    if isinstance(matrices, np.ndarray) and matrices.dtype != object:
        matrices = checks.array(name, matrices)  # Refuses a broadcast view too large to copy.
    parts = [m if is_sparse(m) else checks.floats(name, m) for m in matrices]
    for action, part in enumerate(parts):
        if part.ndim != 2 or part.shape != (parts[0].shape[0],) * 2:
            raise ValueError(
                f"{name}: needs one square matrix per action, all of one size, but action "
                f"{action} has shape {part.shape}"
            )
    if labels is not None:
        given = zip(matrices, parts, strict=True)
        parts = [arrange(name, m, part, labels.states, labels.states) for m, part in given]
        parts = [parts[i] for i in arrange(name, matrices, np.arange(len(parts)), labels.actions)]
    if not any(map(is_sparse, parts)):
        return np.stack(parts, 1)
    from scipy import sparse

    stacked = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(parts), -1).T.ravel()]


def require_indices(name: str, indices: Indices, count: int, unit: str) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        where = ((indices < 0) | (indices >= count)).argmax()
        raise IndexError(
            f"{name}: {indices.flat[where]} at index {where} is out of range for {count} {unit}"
        )


def read_terminal(
    terminal: Any, states: int, labels: Labels, paid: Floats | None = None
) -> Terminal | None:
    """`terminal` is a mask of booleans, or the states' numbers or names."""
    if terminal is None:
        return None
    if (listed := _listed_names(terminal, labels.states)) is not None:
        numbers = np.array([labels.states.position("terminal", x) for x in listed], int)
        terminal = mask_of(numbers, states)
    given = checks.array("terminal", sorted(terminal) if isinstance(terminal, set) else terminal)
    mask = np.zeros(states, bool)
    # Read as states, three or more zeros and ones would repeat, so they must be a mask.
    if given.dtype == bool or (given.size == states > 2 and np.isin(given, (0, 1)).all()):
        if given.size != states:
            raise ValueError(f"terminal: a mask must have shape {(states,)}, not {given.shape}")
        mask[:] = labels.by_state("terminal", terminal, given, states).ravel()
    else:
        numbers = checks.integers("terminal", given)
        labels.states.require_plain_numbers("terminal", numbers)
        require_indices("terminal", numbers, states, "states")
        mask[numbers] = True
    return Terminal(mask, np.zeros(states) if paid is None else paid.copy()) if mask.any() else None


def _is_name(given: Any, axis: Axis) -> bool:
    """Whether `given` is meant as one name, and not as a position or an array."""
    if axis.names is None or isinstance(given, Real):
        return axis.names is not None and axis.by_name
    like_a_name = isinstance(given, tuple) and isinstance(axis.names[0], tuple)
    return axis.has(given) or isinstance(given, str) or like_a_name


def _listed_names(given: Any, axis: Axis) -> list[Any] | None:
    """`given` as a list of names, or None if it holds positions or is a mask."""
    if axis.names is None:
        return None
    if axis.has(given) or isinstance(given, str) or not np.iterable(given):
        given = [given]
    items = given.tolist() if hasattr(given, "tolist") else list(given)
    is_mask = all(isinstance(item, bool | np.bool_) for item in items)
    return items if not is_mask and all(_is_name(item, axis) for item in items) else None


def read_start(start: Any, states: int, labels: Labels) -> Floats:
    """`start` is one state, or a distribution over the states, which may be a dict of some."""
    if _is_name(start, labels.states):
        start = {start: 1}
    if isinstance(start, Mapping):
        listed, axis = start, labels.states.of_names()
        numbers, start = (
            np.array([axis.position("start", x) for x in listed], int),
            np.zeros(states),
        )
        require_indices("start", numbers, states, "states")
        start[numbers] = checks.floats("start", list(listed.values()))
    given = checks.array("start", start)
    if given.ndim == 0:
        state = checks.integers("start", given)
        labels.states.require_plain_numbers("start", state)
        require_indices("start", state, states, "states")
        return (np.arange(states) == state).astype(np.float64)
    if given.size != states:
        raise ValueError(
            f"start: must be one state or a distribution of shape {(states,)}, not {given.shape}"
        )
    probabilities = checks.finite("start", labels.by_state("start", start, given, states)).ravel()
    checks.require("start", probabilities, probabilities >= 0, "must not be negative")
    if abs(probabilities.sum() - 1) > 1e-5:
        raise ValueError(f"start: sums to {probabilities.sum():.9g}, not 1")
    return probabilities / probabilities.sum()
