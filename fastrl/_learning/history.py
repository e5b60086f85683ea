"""A learner's figures over time."""

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._learning.checkpoints import State


class History:
    """Rows of named figures. A figure that a row lacks is NaN there."""

    def __init__(self) -> None:
        self._rows: list[dict[str, float]] = []
        self._steps, self._seconds = 0, 0.0  # Of learning since the last row.

    @property
    def last_steps(self) -> int:
        """The learner's steps at the last row."""
        return int(self._rows[-1]["steps"]) if self._rows else 0

    def note_work(self, steps: int, seconds: float) -> None:
        self._steps += steps
        self._seconds += seconds

    def add(self, figures: dict[str, float]) -> dict[str, float]:
        """Append a row of these figures and the speed since the last row, and return it."""
        self._rows.append(figures | {"steps_per_second": self._steps / max(self._seconds, 1e-9)})
        self._steps, self._seconds = 0, 0.0
        return self._rows[-1]

    def columns(self) -> dict[str, Floats]:
        rows = self._rows[:]  # Another thread may be adding one.
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}

    def restore(self, columns: State) -> None:
        if columns:
            checks.integers("history.steps", columns["steps"])
        rows = zip(*(checks.floats(name, x).tolist() for name, x in columns.items()), strict=True)
        self._rows = [dict(zip(columns, map(float, row), strict=True)) for row in rows]
