"""A sweep's folder, which has a file for each run."""

import ast
import functools
import importlib.metadata
import pathlib
import re
import secrets
import sys
from dataclasses import dataclass
from typing import Any

from fastrl._base import archive
from fastrl.experiments._choices import Choice, prefix_of
from fastrl.experiments._identity import key_of, names_only
from fastrl.experiments._runs import Run, Runs, differences

_FORMAT = 3
_FILE_NAME = re.compile(r"(run-[0-9a-f]{20})-\d+\.npz")


def load(folder: archive.StrPath) -> Runs:
    """Read every run in a sweep's folder, without running anything.

    Args:
        folder: What `sweep` or `train` was given.

    Returns:
        The runs, by their settings and then their seeds. A setting that JSON cannot hold comes back
        as text, which `Runs.where` matches with the object.

    Raises:
        ValueError: There are no runs, or a file is damaged.

    Example:
        >>> _ = sweep(lambda seed: seed**2, seeds=3, folder="squares")
        >>> load("squares").stack().tolist()
        [0, 1, 4]
    """
    runs = [stored.run for stored in _read_all(pathlib.Path(folder)).values()]
    if not runs:
        raise ValueError(f"folder: {folder} holds no runs")
    return Runs(sorted(runs, key=lambda run: (key_of(run.settings), run.seed)))


@dataclass(eq=False)
class Stored:
    """A run in a folder."""

    run: Run
    prefix: str  # The start of its file's name, which stands for its choice of settings.
    literal: str | None  # The `repr` of those settings, since JSON forgets tuples and whole floats.
    experiment: dict[str, str]  # The keys of its experiment's data. Formats 1 and 2 have none.
    predates_upgrade: bool  # Whether another fastrl or Python made its objects' digests.

    def plain_settings(self) -> dict[str, Any] | None:
        """The settings that it was given, or None if they held an object or are misrecorded."""
        if _holds_objects(self.run.settings) or prefix_of(self.run.settings) != self.prefix:
            return None
        try:
            return ast.literal_eval(self.literal or "")
        except (SyntaxError, ValueError):
            return self.run.settings


class Folder:
    """The runs that were in a folder when a sweep opened it, by their prefix and seed.

    `experiment` is the data that all of the sweep's runs have in common, by name.
    """

    def __init__(self, path: archive.StrPath, experiment: dict[str, Any]) -> None:
        self.path = pathlib.Path(path).absolute()
        self.path.mkdir(parents=True, exist_ok=True)
        self.stored = _read_all(self.path)
        self._experiment = {name: key_of(value) for name, value in experiment.items()}

    def changed_data(self, stored: Stored) -> set[str]:
        """The names of the data in which a stored run's experiment differs from this one."""
        comparable = names_only if stored.predates_upgrade else str
        sides = self._experiment, stored.experiment or self._experiment
        ours, theirs = ({(name, comparable(key)) for name, key in side.items()} for side in sides)
        return {name for name, _ in ours ^ theirs}

    def add(self, choice: Choice, run: Run) -> None:
        """Write a run. If another sweep was first, its file stays, and must have equal results."""
        literal = None if _holds_objects(choice.description) else repr(choice.settings)
        header = vars(run) | {"settings": choice.description, "literal": literal}
        header |= {"experiment": self._experiment, "writer": _writer()}
        arrays = {f"result.{name}": array for name, array in run.results.items()}
        del header["results"]
        path = self.path / f"{choice.prefix}-{run.seed}.npz"
        draft = self.path / f"{secrets.token_hex(8)}.partial"
        try:
            archive.save(draft, "Run", _FORMAT, header, arrays)
            try:
                path.hardlink_to(draft)  # Unlike a renaming, this fails if the name is taken.
            except OSError:
                if not path.exists():  # The file system has no hard links.
                    draft.rename(path)
                elif differences(_read(path).run, run):
                    raise FileExistsError(f"folder: another sweep has written {path}") from None
        finally:
            draft.unlink(missing_ok=True)


def _read_all(folder: pathlib.Path) -> dict[tuple[str, int], Stored]:
    """Each run once, even if its file was copied under another name."""
    found = map(_read, sorted(folder.glob("run-*.npz")))
    return {(stored.prefix, stored.run.seed): stored for stored in found}


def _read(path: pathlib.Path) -> Stored:
    with archive.load(path, "Run", _FORMAT) as saved:
        header = saved.settings
        results = {name.removeprefix("result."): saved[name] for name in saved.names}
        fields = {name: header[name] for name in ("seed", "settings", "versions", "seconds")}
        run = Run(results=results, **fields)
        # The name comes first, as format 1 recorded the settings as the run had left them.
        named = _FILE_NAME.fullmatch(path.name)
        prefix = named[1] if named else prefix_of(run.settings)
        experiment = dict(header["experiment"]) if saved.version >= 3 else {}
        predates_upgrade = header.get("writer") != _writer()
        return Stored(run, prefix, header.get("literal"), experiment, predates_upgrade)


def _holds_objects(description: dict[str, Any]) -> bool:
    return names_only(key := key_of(description)) != key


def _writer() -> str:
    return f"fastrl {fastrl_version()} on {sys.implementation.cache_tag}"


@functools.cache
def fastrl_version() -> str:
    return importlib.metadata.version("fastrl-core")
