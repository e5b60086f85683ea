"""What a sweep returns or raises."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._base.sealed import Sealed
from fastrl.experiments._identity import key_of


@dataclass(frozen=True, eq=False)
class Run:
    """One seed at one choice of settings. `run[name]` is an array of its `results`.

    Attributes:
        seed: The seed.
        settings: The choice of settings, by name.
        results: What the experiment returned, as arrays by name.
        versions: Those of fastrl, Python and the libraries where it ran, and the instruction level.
        seconds: How long it took.
    """

    seed: int
    settings: dict[str, Any]
    results: dict[str, NDArray[Any]]
    versions: dict[str, str]
    seconds: float

    def __getitem__(self, name: str) -> NDArray[Any]:
        if not (isinstance(name, str) and name in self.results):
            raise ValueError(f"name: must be one of {list(self.results)}, not {name!r}")
        return self.results[name]


def differences(first: Run, second: Run) -> list[str]:
    """The names of the results that are not the same in both runs."""
    both = first.results.keys() & second.results.keys()
    same = {name for name in both if np.array_equal(first[name], second[name], equal_nan=True)}
    return [name for name in first.results | second.results if name not in same]


class Runs(Sealed, Sequence[Run]):
    """A sequence of runs. A sweep's are in the order of their settings, and then of their seeds.

    Args:
        runs: The runs to hold, such as those of several sweeps.

    Example:
        >>> first, second = (sweep(lambda seed: seed, seeds=seeds) for seeds in ([0, 1], [7]))
        >>> [run.seed for run in Runs([*first, *second])]
        [0, 1, 7]
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = tuple(runs) if np.iterable(runs) else ()
        if not (np.iterable(runs) and all(isinstance(run, Run) for run in self._runs)):
            raise TypeError("runs: must be a sequence of Run objects")

    @overload
    def __getitem__(self, index: int) -> Run: ...
    @overload
    def __getitem__(self, index: slice) -> Runs: ...
    def __getitem__(self, index: int | slice) -> Run | Runs:
        return Runs(self._runs[index]) if isinstance(index, slice) else self._runs[index]

    def __len__(self) -> int:
        return len(self._runs)

    def where(self, **settings: Any) -> Runs:
        """Select the runs that have these settings.

        Args:
            **settings: The value that each named setting must have.

        Returns:
            Those runs, in their order.

        Raises:
            ValueError: There are none.

        Example:
            >>> runs = sweep(lambda seed, k: k + seed, seeds=2, settings={"k": [10, 20]})
            >>> runs.where(k=20).stack().tolist()
            [20, 21]
        """
        wanted = {name: key_of(value) for name, value in settings.items()}

        def matches(run: Run) -> bool:
            has = run.settings
            return all(name in has and key_of(has[name]) == wanted[name] for name in wanted)

        if not (chosen := Runs(filter(matches, self))):
            raise ValueError(f"settings: no run has {settings}")
        return chosen

    def groups(self) -> list[Runs]:
        """Split the runs by their settings.

        Returns:
            The runs of each choice of settings, in the order in which the choices first appear.

        Example:
            >>> runs = sweep(lambda seed, k: k + seed, seeds=3, settings={"k": [10, 20]})
            >>> [(group[0].settings, len(group)) for group in runs.groups()]
            [({'k': 10}, 3), ({'k': 20}, 3)]
        """
        groups: dict[str, list[Run]] = {}
        for run in self:
            groups.setdefault(key_of(run.settings), []).append(run)
        return [Runs(group) for group in groups.values()]

    def stack(self, name: str = "score") -> NDArray[Any]:
        """Join one result of every run.

        Args:
            name: The result, which must have the same shape in every run.

        Returns:
            An array, (runs, ...).

        Example:
            >>> sweep(lambda seed: {"pair": [seed, -seed]}, seeds=2).stack("pair").tolist()
            [[0, 0], [1, -1]]
        """
        arrays = [run[name] for run in self]
        if len(shapes := {array.shape for array in arrays}) != 1:
            raise ValueError(f"name: {name} must have one shape in all runs, not {sorted(shapes)}")
        return np.stack(arrays)

    def curves(self, points: int = 50) -> tuple[Floats, Floats]:
        """Put the runs' "episode_returns" on one evenly spaced axis of steps.

        A point's return is the mean over the episodes that ended since the point before, or else
        the latest such mean. Runs with no "episode_lengths" are counted in episodes.

        Args:
            points: How many. Those before every run has finished an episode are left out.

        Returns:
            The steps, (points,), and each run's return at them, (runs, points).

        Example:
            >>> runs = sweep(lambda seed: {"episode_returns": [1, 3, 5, 7]}, seeds=1)
            >>> [array.tolist() for array in runs.curves(2)]
            [[2.0, 4.0], [[2.0, 6.0]]]
        """
        points = checks.integer("points", points, 1, 10**6)
        returns = [run["episode_returns"] for run in self]
        if not (returns and all(map(len, returns))):
            raise ValueError("runs: each must have finished an episode")
        timed = self._have_steps()
        ends = [
            np.cumsum(run["episode_lengths"] if timed else np.ones(len(gains)))
            for run, gains in zip(self, returns, strict=True)
        ]
        reach = min(run.results.get("steps", end[-1]) for run, end in zip(self, ends, strict=True))
        reach = reach if timed else min(map(len, returns))
        steps = np.linspace(0, reach, points + 1)[1:]
        curves = np.empty((len(self), points))
        for curve, gains, end in zip(curves, returns, ends, strict=True):
            bins = steps.searchsorted(end)
            counts, sums = (np.bincount(bins, w, points)[:points] for w in (None, gains))
            latest = np.maximum.accumulate(np.where(counts > 0, np.arange(points), 0))
            curve[:] = sums[latest] / np.maximum(counts[latest], 1)
        shown = steps >= max(end[0] for end in ends)
        return steps[shown], curves[:, shown]

    def _have_steps(self) -> bool:
        return all("episode_lengths" in run.results for run in self)

    def __repr__(self) -> str:
        return f"<Runs: {len(self)}, of {len(self.groups())} choices of settings>"


class SweepError(RuntimeError):
    """Some of a sweep's runs failed.

    Attributes:
        runs: Those that finished.
        failures: A tuple (settings, seed, exception) for each that failed.
    """

    def __init__(
        self,
        message: str,
        runs: Iterable[Run] = (),
        failures: Iterable[tuple[dict[str, Any], int, BaseException]] = (),
    ) -> None:
        super().__init__(message)
        self.runs, self.failures = Runs(runs), list(failures)
