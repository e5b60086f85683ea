"""Puts the rows and columns of a data frame or a series in the order of the states and actions.

The labels 0 to n - 1 are the numbers themselves. Any others are names, which are numbered in the
order of the first argument that has them.
"""

import math
import reprlib
from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks

# Given an argument's name and its labels along an axis, it returns where item 0, 1, 2 ... is.
Order: TypeAlias = Callable[[str, list[Any]], Iterable[int]]
Names: TypeAlias = list[Any] | None  # None where the states or actions are only numbered.

_BY_POSITION = "pass .to_numpy() to read it by position"


class Axis:
    """The `Order` of the states or the actions.

    If it `adopts`, it keeps the first names given. If it goes `by_name`, an integer is a name like
    any other, and never a position. Without names, states on a `grid` go by their places.
    """

    def __init__(
        self,
        unit: str,
        names: Names = None,
        *,
        adopts: bool = False,
        by_name: bool = False,
        grid: tuple[int, ...] = (),
    ) -> None:
        self.unit, self.names, self.adopts, self.by_name = unit, names, adopts, by_name
        self._grid, self._numbered = grid if len(grid) > 1 else (), False

    def __call__(self, name: str, labels: list[Any]) -> list[int]:
        position = {label: i for i, label in enumerate(labels)}
        if len(position) < len(labels):
            repeated = next(label for i, label in enumerate(labels) if position[label] != i)
            raise ValueError(f"{name}: has the label {repeated!r} twice; {_BY_POSITION}")

        names = self.names and _with_numbers(self.names)
        if self._grid and isinstance(labels[0], tuple):
            names = list(np.ndindex(self._grid))

        # Integer names such as 1 to n cannot be mixed with the numbers 0 to n - 1.
        numbers = range(len(labels))
        if all(number in position for number in numbers) and not _are_integers(names):
            self._numbered = True
            return [position[number] for number in numbers]
        if self.adopts and self.names is None and not (self._numbered and _are_integers(labels)):
            self.names = names = labels
        if names is None or position.keys() != set(names):
            known = f"0 to {len(labels) - 1}" if names is None else reprlib.repr(names)
            raise ValueError(
                f"{name}: has the labels {reprlib.repr(labels)}, but the {self.unit} are {known}; "
                f"give it those labels, or {_BY_POSITION}"
            )
        return [position[label] for label in names]

    @cached_property
    def _positions(self) -> dict[Any, int]:
        """Only read once there are names, which may be adopted late."""
        return {label: i for i, label in enumerate(self.names or ())}

    def count(self, given: Any) -> Any:
        """How many there are, which a number that was `given` must agree with."""
        if self.names is not None and given not in (None, len(self.names)):
            raise ValueError(f"num_{self.unit}: is {given}, but {len(self.names)} have names")
        return given if self.names is None else len(self.names)

    def of_names(self) -> "Axis":
        """The same axis for the keys of a dict, which are always names if there are any."""
        return Axis(self.unit, self.names, by_name=True, grid=self._grid)

    def label(self, position: int) -> Any:
        """The name of a position, or else its place on the grid, or else itself."""
        if self.names is not None and position < len(self.names):
            return self.names[position]
        if self._grid and position < math.prod(self._grid):
            return tuple(map(int, np.unravel_index(position, self._grid)))
        return position

    def has(self, item: Any) -> bool:
        """Whether `item` is one of the names."""
        try:
            return self.names is not None and item in self._positions
        except TypeError:  # It cannot be hashed.
            return False

    def position(self, name: str, item: Any) -> int:
        """Of one name, place or number. A number is not checked to be in range."""
        if self._grid and isinstance(item, tuple) and len(item) == len(self._grid):
            place = checks.integers(name, item)
            if not ((place >= 0) & (place < self._grid)).all():
                raise IndexError(f"{name}: {item} is out of range for the shape {self._grid}")
            return int(np.ravel_multi_index(tuple(place), self._grid))
        if self.names is None or (not self.by_name and isinstance(item, Real)):
            number = checks.integer(name, item)
            self.require_plain_numbers(name, np.array(number))
            return number
        if not self.has(item):
            known = reprlib.repr(self.names)
            raise ValueError(f"{name}: {item!r} is not one of the {self.unit}, which are {known}")
        return self._positions[item]

    def require_plain_numbers(self, name: str, numbers: NDArray[Any]) -> None:
        """Refuse a position that is also the name of another one, as among the names 1 to n."""
        for number in np.unique(numbers).tolist() if self.names else ():
            if self._positions.get(number, number) != number:
                raise ValueError(
                    f"{name}: {number} could be a label or a position among the {self.unit}; give "
                    "a series with an entry for each label"
                )


def is_missing(label: Any) -> bool:
    """Whether it is None, NaN or pandas's NA, which compares to nothing."""
    return label is None or str(label != label) != "False"


def _with_numbers(labels: list[Any]) -> list[Any]:
    """Digits as numbers, unless that would confuse two labels such as "0" and "00"."""
    read = [int(x) if isinstance(x, str) and x.isdecimal() else x for x in labels]
    return read if len(set(read)) == len(set(labels)) else labels


def is_labelled(value: Any) -> bool:
    return hasattr(value, "iloc")


def labels_of(index: Any) -> list[Any]:
    """An index as a list. Digits are numbers, as a table read from a file has them for headers."""
    return _with_numbers(index.tolist())


def arrange(name: str, given: Any, values: NDArray[Any], *axes: Order) -> NDArray[Any]:
    """The `values` of `given`, with each labelled axis in order. It may be a list of frames."""
    if is_labelled(given):
        if len(axes) == 2 and isinstance(axes[0], Axis) and axes[0] is axes[1]:
            _refuse_unnamed_rows(name, given, axes[0])
        for axis, (index, order) in enumerate(zip(given.axes, axes, strict=False)):
            if len(index) > 1:
                positions = np.fromiter(order(name, labels_of(index)), np.int64)
                values = values if (np.diff(positions) > 0).all() else values.take(positions, axis)
    elif _holds_labels(given, values.ndim):
        parts = zip(given, values, strict=True)
        values = np.stack([arrange(name, part, read, *axes[1:]) for part, read in parts])
    return values


def _refuse_unnamed_rows(name: str, square: Any, states: Axis) -> None:
    """Refuse rows labelled 0 to n - 1, which could follow either the columns or the states."""
    columns, counts = labels_of(square.columns), labels_of(square.index) == list(range(len(square)))
    if counts and states.names and columns != states.names and set(columns) == set(states.names):
        raise ValueError(
            f"{name}: has its columns in another order than the states, and no labels to tell the "
            "order of its rows; give it an index"
        )


def _holds_labels(given: Any, ndim: int) -> bool:
    if ndim > 1 and isinstance(given, list | tuple):
        return any(_holds_labels(item, ndim - 1) for item in given)
    return is_labelled(given)


def _are_integers(labels: Names) -> bool:
    return labels is not None and all(isinstance(label, int) for label in labels)


class Labels:
    """The axes of one model."""

    def __init__(
        self,
        states: Names = None,
        actions: Names = None,
        *,
        grid: tuple[int, ...] = (),
        **how: bool,
    ) -> None:
        self.states = Axis("states", states, grid=grid, **how)
        self.actions = Axis("actions", actions, grid=(), **how)

    def by_state(self, name: str, given: Any, values: NDArray[Any], states: int) -> NDArray[Any]:
        """As `arrange`, for a shape (S,) or (S, A), or else that of a grid of states."""
        if values.shape[:1] == (states,):
            return arrange(name, given, values, self.states, self.actions)
        return arrange(name, given, values, *(Axis("places on the grid") for _ in values.shape))

    def pairs(self, states: int) -> Order:
        """The `Order` of S*A pairs. Its labels are (state, action), or else 0 to n - 1."""

        def order(name: str, labels: list[Any]) -> Iterable[int]:
            if labels == list(range(len(labels))):
                return labels
            position = {label: i for i, label in enumerate(labels)}
            if all(isinstance(label, tuple) and len(label) == 2 for label in labels):
                state, action = (list(dict.fromkeys(level)) for level in zip(*labels, strict=True))
                if len(state) == states and states * len(action) == len(position) == len(labels):
                    rows = [state[i] for i in self.states(name, state)]
                    columns = [action[i] for i in self.actions(name, action)]
                    return [position[s, a] for s in rows for a in columns]
            raise ValueError(
                f"{name}: has the labels {reprlib.repr(labels)}, but needs each (state, action) "
                f"once; give it those labels, or {_BY_POSITION}"
            )

        return order


def align_columns(columns: dict[str, Any]) -> dict[str, Any]:
    """The columns of a table, with every series in the order of the first one's index."""
    series = {name: column for name, column in columns.items() if is_labelled(column)}
    if not series:
        return columns
    first, index = next((name, column.index) for name, column in series.items())
    aligned = dict(columns)
    for name, column in series.items():
        if column.index.equals(index) or len(column) != len(index):  # A length is checked later.
            continue
        unique = index.is_unique and column.index.is_unique
        comparable = unique and column.index.nlevels == index.nlevels
        if not (comparable and index.isin(column.index).all()):
            raise ValueError(f"{name}: has other labels in its index than {first}; {_BY_POSITION}")
        for plain, given in columns.items():
            if plain not in series and np.ndim(given):
                raise ValueError(
                    f"{plain}: has no index, and {first} and {name} have their labels in different "
                    "orders; give every column an index, or none"
                )
        aligned[name] = column.reindex(index)
    return aligned
