"""Finished runs, in memory and on disk."""

from __future__ import annotations

import json
import pathlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fastrl import _archive, _checks
from fastrl._sealed import Sealed
from fastrl.experiments._fingerprint import fingerprint

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Run:
    """One seed at one choice of settings. `run[name]` is an array of its `results`."""

    seed: int
    settings: dict[str, Any]
    results: dict[str, NDArray[Any]]
    versions: dict[str, str]  # Of Python and the libraries where it ran, and the instruction level.
    seconds: float

    def __getitem__(self, name: str) -> NDArray[Any]:
        if not (isinstance(name, str) and name in self.results):
            raise ValueError(f"name: must be one of {list(self.results)}, not {name!r}")
        return self.results[name]


class Runs(Sealed, Sequence[Run]):
    """Runs in the order of their settings, and within those of their seeds."""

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
        """Those with these settings. It is an error if there are none."""
        wanted = {name: settings_key(value) for name, value in settings.items()}

        def matches(run: Run) -> bool:
            has = run.settings
            return all(name in has and settings_key(has[name]) == wanted[name] for name in wanted)

        if not (chosen := Runs(filter(matches, self))):
            raise ValueError(f"settings: no run has {settings}")
        return chosen

    def groups(self) -> list[Runs]:
        """The runs of each choice of settings."""
        groups: dict[str, list[Run]] = {}
        for run in self:
            groups.setdefault(settings_key(run.settings), []).append(run)
        return [Runs(group) for group in groups.values()]

    def stack(self, name: str = "score") -> NDArray[Any]:
        """One result of every run, (runs, ...)."""
        arrays = [run[name] for run in self]
        if len(shapes := {array.shape for array in arrays}) != 1:
            raise ValueError(f"name: {name} must have one shape in all runs, not {sorted(shapes)}")
        return np.stack(arrays)

    def curves(self, points: int = 50) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Steps, (points,), and each run's return at them, (runs, points).

        A return is the mean over the episodes that ended since the point before, or else the latest
        such mean. Points before every run has finished an episode are left out. Runs with no
        "episode_lengths" are counted in episodes.
        """
        points = _checks.integer("points", points, 1, 10**6)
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


def load(folder: _archive.StrPath) -> Runs:
    """Every run in a sweep's folder. A setting that JSON cannot hold comes back as text."""
    runs = [run for _, run in read_folder(pathlib.Path(folder)).values()]
    if not runs:
        raise ValueError(f"folder: {folder} holds no runs")
    return Runs(sorted(runs, key=lambda run: (json.dumps(run.settings, sort_keys=True), run.seed)))


def settings_key(value: Any) -> str:
    """The same for settings that are equal, before and after their time on disk."""
    return json.dumps(_as_json(value), sort_keys=True)


def _as_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        value = value.item()
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return [_as_json(item) for item in value]
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _as_json(item) for key, item in value.items()}
    return f"{getattr(value, '__name__', type(value).__name__)} {fingerprint(value)}"


def file_name(settings: dict[str, Any], seed: int) -> str:
    return f"run-{fingerprint(settings_key(settings))}-{seed}.npz"


def write_run(path: pathlib.Path, experiment: str, run: Run) -> None:
    header = vars(run) | {"experiment": experiment, "settings": _as_json(run.settings)}
    arrays = {f"result.{name}": array for name, array in run.results.items()}
    del header["results"]
    _archive.save(path, "Run", _FORMAT, header, arrays)


def read_folder(folder: pathlib.Path) -> dict[str, tuple[str, Run]]:
    """By file name, each run and the fingerprint of its experiment."""
    found = {}
    for path in folder.glob("run-*.npz"):
        with _archive.load(path, "Run", _FORMAT) as saved:
            header = dict(saved.settings)
            results = {name.removeprefix("result."): saved[name] for name in saved.names}
            experiment, run = header.pop("experiment"), Run(results=results, **header)
            found[file_name(run.settings, run.seed)] = experiment, run
    return found
