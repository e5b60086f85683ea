"""A model as plain named arrays, which both a pickle and a file hold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Floats, Indices
from fastrl._core.planning import Model
from fastrl.planning._models.assembly import Parts
from fastrl.planning._models.compiled import derived_model, pairs_of, stored_rows
from fastrl.planning._models.tables import MOST_STATES, RESTART, Outcomes, Pairs, Table, Terminal

Arrays = dict[str, Any]


def nested(prefix: str, arrays: Arrays) -> Arrays:
    """The `arrays` that are not None, each with `prefix` before its name."""
    return {prefix + name: array for name, array in arrays.items() if array is not None}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `nested`."""
    return {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}


def to_arrays(model: Model, outcomes: Outcomes | None, terminal: Terminal | None) -> Arrays:
    """Arrays from which `from_arrays` makes a model whose results have the very same bits."""
    arrays: Arrays = {"sizes": np.array([model.states, model.actions, model.roundings])}
    arrays |= {"rewards": model.rewards, "reward_error": np.array(model.reward_error)}
    arrays |= {"pairs": pairs_of(model).flat, "row_of": model.row_of, "dense": model.dense_rows()}
    if arrays["dense"] is None:
        table, arrays["exits"] = stored_rows(model)
        arrays |= nested("rows.", vars(table))
    if outcomes is not None:
        arrays |= nested("outcomes.", vars(outcomes.table)) | {"outcome_pairs": outcomes.pairs}
    return nested("", arrays) | nested("terminal.", vars(terminal) if terminal else {})


def from_arrays(arrays: Arrays) -> Parts:
    states, actions, roundings = arrays["sizes"].tolist()
    pairs = Pairs(states, actions, arrays.get("pairs"), arrays.get("row_of"))
    rows = arrays.get("dense")
    if rows is None:
        rows = Table(**under("rows.", arrays)), arrays["exits"], roundings
    outcomes, terminal = under("outcomes.", arrays), under("terminal.", arrays)
    return (
        build_model(pairs, rows, arrays["rewards"], arrays["reward_error"]),
        Outcomes(arrays["outcome_pairs"], Table(**outcomes)) if outcomes else None,
        Terminal(**terminal) if terminal else None,
    )


def build_model(pairs: Pairs, rows: Any, rewards: Floats, reward_error: Any) -> Model:
    """`rows` is a dense array, or the last three arguments of `derived_model`."""
    if isinstance(rows, tuple):
        return derived_model(pairs, *rows).with_rewards(rewards, *reward_error)
    return Model.from_dense(pairs.layout(), rows, False).with_rewards(rewards, *reward_error)


def from_untrusted_arrays(given: Arrays) -> Parts:
    """`from_arrays` for a file. `Model` checks its own indices, and this checks the rest."""
    arrays = {name: _clean(name, array) for name, array in given.items()}
    states, actions, _ = (checks.integer("sizes", n, 1, MOST_STATES) for n in arrays["sizes"])
    require(states <= len(arrays["rewards"]) and arrays["reward_error"].min() >= 0, "rewards")
    require(_increases(arrays.get("pairs", np.arange(1)), states * actions), "pairs")
    if "dense" not in arrays:
        require(_is_stochastic(Table(**under("rows.", arrays)), arrays["exits"], 1e-9), "rows")
    model, outcomes, terminal = from_arrays(arrays)
    if outcomes is not None:
        table, pairs = outcomes.table, outcomes.pairs
        require(len(pairs) == len(table) and _increases(pairs, model.pairs), "outcome_pairs")
        in_range = ((table.next >= 0) & (table.next < states)) | (table.next == RESTART)
        require(in_range.all() and _is_stochastic(table, np.zeros(len(table)), 2e-5), "outcomes")
    if terminal is not None:
        require(len(terminal.mask) == len(terminal.reward) == states, "terminal")
    return model, outcomes, terminal


def require(valid: Any, name: str) -> None:
    if not valid:
        raise ValueError(f"{name}: does not fit the model")


def _clean(name: str, array: NDArray[Any]) -> NDArray[Any]:
    require(array.ndim == (2 if name == "dense" else 1), name)
    if name.endswith(("mask", "terminated")):
        return checks.flags(name, array)
    if name.endswith(("sizes", "pairs", "row_of", "first", "next")):
        return array if array.dtype == np.int32 else checks.integers(name, array)
    return checks.finite(name, array)


def _increases(indices: Indices, count: int) -> Any:
    return indices.min() >= 0 and indices.max() < count and (np.diff(indices) > 0).all()


def _is_stochastic(table: Table, exits: Floats, tolerance: float) -> Any:
    """Whether the offsets fit the columns, and each row with its exit is a distribution."""
    first = table.first
    return (
        first[0] == 0
        and (first[1:] >= first[:-1]).all()
        and all(len(column) == first[-1] for column in table.columns() if column is not None)
        and all(((p >= 0) & (p < 2)).all() for p in (table.probability, exits))
        and (abs(table.reduce(np.add, table.probability) + exits - 1) <= tolerance).all()
    )


def labels_to_json(labels: Any) -> Any:
    """A list of labels, or None, as JSON can hold it. Tuples become lists."""
    if isinstance(labels, np.number | np.str_ | np.bool_):
        return labels.item()
    if type(labels) in (list, tuple):
        return list(map(labels_to_json, labels))
    if labels is None or type(labels) in (str, int, float, bool):
        return labels
    raise TypeError(
        f"labels: a file holds strings, numbers and tuples of them, not {labels!r}; convert them "
        "before building the model, or pickle it"
    )


def labels_from_json(labels: Any, count: int) -> list[Any] | None:
    def hashable(label: Any) -> Any:
        return tuple(map(hashable, label)) if isinstance(label, list) else label

    if labels is None:
        return None
    names = list(map(hashable, labels))
    require(len(set(names)) == len(names) == count, "labels")
    return names
