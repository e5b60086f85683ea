"""Numbers the names in a table of outcomes, and puts names back into errors."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Indices
from fastrl.planning._models.labels import Axis, Labels, Names, is_missing
from fastrl.planning._models.tables import require_room

COLUMNS = "state", "action", "next_state", "probability", "reward", "terminated"


def columns_of(frame: Any, others: dict[str, Any]) -> dict[str, Any]:
    """The `COLUMNS` of a data frame, except for the `others` that are given beside it."""
    if missing := [name for name in COLUMNS[:-1] if name not in (*frame.columns, *others)]:
        raise ValueError(
            f"state: the data frame has no column {missing[0]!r} among {list(frame.columns)}; "
            f"it needs {', '.join(COLUMNS[:-1])}, and may have terminated"
        )
    # Passing over a column that says when episodes end would change every value in silence.
    for name in frame.columns:
        ends = str(name).lower() in ("done", "terminal", "terminated")
        if ends and "terminated" not in (*frame.columns, *others):
            raise ValueError(f"state: rename the column {name!r} to 'terminated', or drop it")
    own = {name: frame[name] for name in COLUMNS if name in frame.columns}
    return {"terminated": False} | own | others


def number_names(
    columns: dict[str, Any], states: Any, actions: Any
) -> tuple[dict[str, Any], Labels]:
    """The columns with numbers in place of any names. `states` and `actions` may list the names."""
    leaving = {name: columns[name] for name in ("state", "next_state")}
    states, state_columns = _number("states", states, leaving)
    actions, action_columns = _number("actions", actions, {"action": columns["action"]})
    return columns | state_columns | action_columns, Labels(states, actions, by_name=True)


def _number(unit: str, listed: Any, columns: dict[str, Any]) -> tuple[Names, dict[str, Any]]:
    if listed is None and not any(map(_holds_names, columns.values())):
        return None, {}
    items = {name: _as_list(column) for name, column in columns.items()}
    distinct = {name: _distinct(name, column) for name, column in items.items()}
    if listed is None:
        names = list(dict.fromkeys(label for labels in distinct.values() for label in labels))
    elif len(names := _distinct(unit, given := _as_list(listed))) < len(given):
        raise ValueError(f"{unit}: must not list a name twice")

    # A column that was read from a file has "3" for 3 if any of its entries is text.
    numeric = {label for label in names if isinstance(label, int | float)}
    every = (label for labels in distinct.values() for label in labels) if numeric else ()
    spelt = {label: value for label in every if (value := _spelt_number(label)) in numeric}
    if listed is None:  # Integers go first, so that those from 0 are at the positions they name.
        others = [label for label in names if not isinstance(label, int) and label not in spelt]
        names = sorted(label for label in names if isinstance(label, int)) + others

    axis, numbered = Axis(unit, names, by_name=True), {}
    for name, column in items.items():
        number = {
            label: axis.position(name, label if axis.has(label) else spelt.get(label, label))
            for label in distinct[name]
        }
        numbers: Indices = np.fromiter(map(number.__getitem__, column), np.int64, len(column))
        numbered[name] = numbers[0] if _is_single(columns[name]) else numbers
    return names, numbered


def _spelt_number(label: Any) -> float | None:
    with contextlib.suppress(ValueError):
        return float(label) if isinstance(label, str) else None
    return None


def _is_single(column: Any) -> bool:
    return isinstance(column, str) or not np.iterable(column)


def _holds_names(column: Any) -> bool:
    if isinstance(first := column if _is_single(column) else next(iter(column), 0), str | tuple):
        return True
    try:
        checks.array("", column)
    except TypeError:
        return first is not None
    except ValueError:  # Tuples among numbers make a list ragged.
        return isinstance(column, list | tuple)
    return False


def _as_list(column: Any) -> list[Any]:
    require_room("a table of names", 0, getattr(column, "size", 0))
    column = column.tolist() if hasattr(column, "tolist") else column
    return [column] if _is_single(column) else list(column)


def _distinct(name: str, items: list[Any]) -> list[Any]:
    try:
        labels = list(dict.fromkeys(items))
    except TypeError as error:
        raise TypeError(f"{name}: must hold names such as strings or tuples ({error})") from None
    for label in filter(is_missing, labels):
        line = next(line for line, item in enumerate(items) if item is label)
        raise ValueError(f"{name}: is missing at index {line}; every entry needs a name")
    return [label.item() if isinstance(label, np.number | np.str_) else label for label in labels]


@contextlib.contextmanager
def naming(labels: Labels) -> Iterator[None]:
    """Turns "state 3, action 0" into their names in an error, as kernels know only numbers."""

    def named(found: re.Match[str]) -> str:
        axis = labels.states if found[1] == "state" else labels.actions
        return f"{found[1]} {axis.label(int(found[2]))!r}"

    try:
        yield
    except (ValueError, IndexError) as error:
        error.args = (re.sub(r"\b(state|action) (\d+)\b", named, str(error)),)
        raise
