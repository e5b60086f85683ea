"""Finished runs, in memory and on disk."""

from __future__ import annotations

import ast
import json
import pathlib
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fastrl._base import archive, checks
from fastrl._base.sealed import Sealed
from fastrl.experiments._fingerprint import fingerprint

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FORMAT = 2
_FILE_NAME = re.compile(r"run-[0-9a-f]{20}-\d+\.npz")
_STAND_IN = re.compile(r' [0-9a-f]{20}"')  # How `_as_json` ends the text for an object.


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


def load(folder: archive.StrPath) -> Runs:
    """Every run in a sweep's folder. A setting that JSON cannot hold comes back as text."""
    runs = [stored.run for stored in read_folder(pathlib.Path(folder))]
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


class Choice:
    """One choice of settings, and how files describe it, which is fixed before anything runs."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self.as_json = settings, _as_json(settings)
        self.key = settings_key(self.as_json)
        self.prefix = f"run-{fingerprint(self.key)}"
        self.literal = None if _STAND_IN.search(self.key) else repr(settings)

    def file_name(self, seed: int) -> str:
        return f"{self.prefix}-{seed}.npz"


@dataclass(eq=False)
class Stored:
    """A run in a folder, and the fingerprints of the experiments that are known to give it."""

    name: str
    run: Run
    fingerprints: set[str]
    literal: str | None

    @property
    def prefix(self) -> str:
        return self.name.rpartition("-")[0]

    def rebuilt_settings(self) -> dict[str, Any] | None:
        """The settings that it was given, unless they held an object or are misrecorded."""
        recorded = Choice(self.run.settings)
        if recorded.literal is None or recorded.prefix != self.prefix:
            return None
        try:
            return ast.literal_eval(self.literal or "")  # JSON forgets tuples and whole floats.
        except (SyntaxError, ValueError):
            return self.run.settings


def write_run(folder: pathlib.Path, experiment: str, choice: Choice, run: Run) -> None:
    """Add a file to `folder`, or raise FileExistsError: a stored run is never replaced."""
    header = vars(run) | {"settings": choice.as_json, "literal": choice.literal}
    arrays = {f"result.{name}": array for name, array in run.results.items()}
    del header["results"]
    path, draft = folder / choice.file_name(run.seed), folder / f"{secrets.token_hex(8)}.partial"
    try:
        archive.save(draft, "Run", _FORMAT, header | {"experiment": experiment}, arrays)
        try:
            path.hardlink_to(draft)  # Unlike a renaming, this fails if the name is taken.
        except OSError:
            if path.exists():
                raise FileExistsError(f"folder: another sweep has written {path}") from None
            draft.rename(path)  # The file system has no hard links.
    finally:
        draft.unlink(missing_ok=True)


def read_run(path: pathlib.Path) -> Stored:
    with archive.load(path, "Run", _FORMAT) as saved:
        header = dict(saved.settings)
        results = {name.removeprefix("result."): saved[name] for name in saved.names}
        experiment, literal = header.pop("experiment"), header.pop("literal", None)
        run = Run(results=results, **header)
        # The name comes first, as format 1 recorded the settings as the run had left them.
        renamed = not _FILE_NAME.fullmatch(path.name)
        name = Choice(run.settings).file_name(run.seed) if renamed else path.name
        return Stored(name, run, {experiment}, literal)


def read_folder(folder: pathlib.Path) -> list[Stored]:
    """Each run once, even if its file was copied under another name."""
    found = map(read_run, sorted(folder.glob("run-*.npz")))
    return list({stored.name: stored for stored in found}.values())
