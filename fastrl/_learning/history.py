"""A learner's figures over time."""

from array import array

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._learning.checkpoints import State


class History:
    """Rows of named figures, which start with "steps". A figure that a row lacks is NaN there."""

    def __init__(self) -> None:
        self._columns: dict[str, array[float]] = {}
        self._rows = 0  # Counted once they are whole, so any thread may read them at any time.
        self._steps, self._seconds = 0, 0.0  # Of learning since the last row.

    @property
    def last_steps(self) -> int:
        """The learner's steps at the last row."""
        return int(self._columns["steps"][self._rows - 1]) if self._rows else 0

    def note_work(self, steps: int, seconds: float) -> None:
        self._steps += steps
        self._seconds += seconds

    def add(self, figures: dict[str, float]) -> dict[str, float]:
        """Append a row of these figures and the speed since the last row, and return it."""
        row = figures | {"steps_per_second": self._steps / max(self._seconds, 1e-9)}
        new = {name: array("d", [np.nan]) * self._rows for name in row if name not in self._columns}
        self._columns = self._columns | new
        for name, column in self._columns.items():
            del column[self._rows :]  # Ctrl-C may have left part of a row.
            column.append(row.get(name, np.nan))
        self._rows, self._steps, self._seconds = self._rows + 1, 0, 0.0
        return row

    def columns(self) -> dict[str, Floats]:
        rows = self._rows
        return {name: np.array(column[:rows]) for name, column in self._columns.items()}

    def restore(self, columns: State) -> None:
        if columns:
            self._rows = len(checks.integers("history.steps", columns["steps"]))
        for name, values in columns.items():
            self._columns[name] = array("d", checks.floats(name, values).reshape(self._rows))
