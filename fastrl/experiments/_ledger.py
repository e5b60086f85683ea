"""A sweep's record of its runs, and its proof that those in a folder are its own."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import pathlib
from concurrent import futures
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl.experiments import _runs
from fastrl.experiments._runs import Choice, Run, Runs, Stored

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import NDArray

    from fastrl._base.archive import StrPath

    Outcome = tuple[dict[str, NDArray[Any]], dict[str, str], float]  # results, versions, seconds

_WITNESSES_OF_COARSE_RESULTS = 3
_MOST_SECONDS_TO_REPEAT = 60  # of runs with another fingerprint, before the caller is asked
_CONFIRMED = (
    "confirmed.txt"  # Each line is a run's file name, and a fingerprint that it passed under.
)
_ADVICE = "Use a new folder, or accept_changes=True to take its runs as this experiment's"


class SweepError(RuntimeError):
    """Some runs failed. `runs` are the others, and `failures` are (settings, seed, exception)."""

    def __init__(
        self,
        message: str,
        runs: Iterable[Run] = (),
        failures: Iterable[tuple[dict[str, Any], int, BaseException]] = (),
    ) -> None:
        super().__init__(message)
        self.runs, self.failures = Runs(runs), list(failures)


class Ledger:
    """The runs that have ended, by their file names."""

    def __init__(self, plan: dict[str, tuple[Choice, int]]) -> None:
        self.plan = plan
        self.choices = {choice.prefix: choice for choice, _ in plan.values()}
        self.folder: pathlib.Path | None = None
        self.identity = ""
        self.stored: dict[str, Stored] = {}
        self.finished: dict[str, Run] = {}
        self.failed: dict[str, BaseException] = {}

    def open(self, folder: StrPath, identity: str) -> None:
        """Take over the runs in `folder`, for the experiment with the fingerprint `identity`."""
        self.folder, self.identity = pathlib.Path(folder).absolute(), identity
        self.folder.mkdir(parents=True, exist_ok=True)
        self.stored = {stored.name: stored for stored in _runs.read_folder(self.folder)}
        notes = self.folder / _CONFIRMED
        for line in notes.read_text().splitlines() if notes.exists() else ():
            name, _, fingerprint = line.partition(" ")
            if name in self.stored:
                self.stored[name].fingerprints.add(fingerprint)
        for name in self.stored.keys() & self.plan.keys():
            settings = dict(self.plan[name][0].settings)
            self.finished[name] = dataclasses.replace(self.stored[name].run, settings=settings)

    def to_check(self) -> list[Stored]:
        """The runs that must be this experiment's before the sweep uses or adds any."""
        # Seeds outside the plan count too, or new ones could join another experiment's.
        own = [stored for stored in self.stored.values() if stored.prefix in self.choices]
        if len(self.finished) == len(self.plan) or not self.stored:
            return own
        others = [
            stored
            for stored in self.stored.values()
            if stored.prefix not in self.choices and stored.rebuilt_settings() is not None
        ]
        if checked := own + [other for other in others if self.identity not in other.fingerprints]:
            return checked
        if not others:
            raise ValueError(
                f"folder: {self.folder} holds runs that cannot be checked, as their settings are"
                " objects. Include one of those choices in this sweep, or use a new folder, or"
                " accept_changes=True to take its runs as this experiment's"
            )
        return min(_by_choice(others), key=_seconds)

    def to_repeat(self, checked: list[Stored]) -> list[Stored]:
        """Those of `checked` that are run again, and answer for the rest."""
        changed = [stored for stored in checked if self.identity not in stored.fingerprints]
        if _seconds(changed) > _MOST_SECONDS_TO_REPEAT:
            # A fingerprint starts with fastrl's version, and shows an edit only within one.
            versions = {known.split()[0] for stored in changed for known in stored.fingerprints}
            if self.identity.split()[0] in versions:
                raise ValueError(
                    f"folder: {self.folder} holds runs of other code or other data, which would"
                    f" take {_seconds(changed):.0f} s to check. {_ADVICE}"
                )
            changed = []
        witnesses = [stored for group in _by_choice(checked) for stored in _witnesses(group)]
        return list(dict.fromkeys(changed + witnesses))

    def settings_of(self, stored: Stored) -> Any:
        choice = self.choices.get(stored.prefix)
        return choice.settings if choice else stored.rebuilt_settings()

    def confirm(self, stored: Stored, repeat: futures.Future[Outcome]) -> None:
        """Raise unless `repeat` gave the results of `stored`, to the last bit."""
        run, settings = stored.run, self.settings_of(stored)
        which = f"seed {run.seed} of {settings}"
        refusal = f"folder: {self.folder} holds runs that this experiment does not repeat: {which}"
        if (error := repeat.exception()) is not None:
            if stored.prefix not in self.choices:
                raise ValueError(f"{refusal} now fails with {error!r}. {_ADVICE}") from error
            raise SweepError(
                f"{which} was run again to confirm the runs in {self.folder}, and failed with"
                f" {error!r}",
                failures=[(settings, run.seed, error)],
            ) from error
        results, versions, _ = repeat.result()
        if names := _differences(run.results, results):
            older = {k: v for k, v in run.versions.items() if versions.get(k, v) != v}
            raise ValueError(
                f"{refusal} now gives another {names[0]!r}. Either the experiment or something that"
                " it reads has changed, or it does not depend on its seed alone"
                + (f", or the cause is that they ran on {older}" if older else "")
                + f". {_ADVICE}"
            )

    def vouch(self, runs: Iterable[Stored], identity: str) -> None:
        """Note in the folder that `runs` belong to the experiment with this fingerprint."""
        new = [stored for stored in runs if identity not in stored.fingerprints]
        for stored in new:
            stored.fingerprints.add(identity)
        if new and self.folder is not None:
            # The note only saves repeats, so a read-only folder can do without it.
            with contextlib.suppress(OSError), (self.folder / _CONFIRMED).open("a") as notes:
                notes.writelines(f"{stored.name} {identity}\n" for stored in new)

    def close(self, identity: str) -> None:
        """Carry the runs over to the fingerprint that they left, as by filling a cache."""
        known = [stored for stored in self.stored.values() if self.identity in stored.fingerprints]
        self.vouch(known, identity)

    def record(self, name: str, future: futures.Future[Outcome]) -> None:
        """Keep a run that has ended, or its failure."""
        error = futures.CancelledError() if future.cancelled() else future.exception()
        if error is not None:
            self.failed[name] = error
            return
        choice, seed = self.plan[name]
        run = self.finished[name] = Run(seed, dict(choice.settings), *future.result())
        if self.folder is None:
            return
        try:
            _runs.write_run(self.folder, self.identity, choice, run)
        except FileExistsError as taken:
            if _differences(_runs.read_run(self.folder / name).run.results, run.results):
                self.failed[name] = taken
        except OSError as unsaved:  # The caller still gets the run, with the error.
            self.failed[name] = unsaved
        else:
            self.stored[name] = Stored(name, run, {self.identity}, choice.literal)

    def runs(self) -> Runs:
        """All runs in the order of the plan, or a SweepError if any failed."""
        runs = Runs(self.finished[name] for name in self.plan if name in self.finished)
        failures = [
            (choice.settings, seed, self.failed[name])
            for name, (choice, seed) in self.plan.items()
            if name in self.failed
        ]
        if not failures:
            return runs
        settings, seed, error = failures[0]
        raise SweepError(
            f"{len(failures)} of {len(self.plan)} runs failed, first seed {seed} of {settings}"
            f" with {error!r}",
            runs,
            failures,
        ) from error


def _differences(first: dict[str, NDArray[Any]], second: dict[str, NDArray[Any]]) -> list[str]:
    """The names of the results that are not the same in both."""
    both = first.keys() & second.keys()
    same = {name for name in both if np.array_equal(first[name], second[name], equal_nan=True)}
    return [name for name in first | second if name not in same]


def _seconds(runs: list[Stored]) -> float:
    return sum(stored.run.seconds for stored in runs)


def _by_choice(runs: list[Stored]) -> list[list[Stored]]:
    groups = collections.defaultdict(list)
    for stored in runs:
        groups[stored.prefix].append(stored)
    return list(groups.values())


def _witnesses(group: list[Stored]) -> list[Stored]:
    """The runs of one choice of settings that a changed experiment is least likely to repeat.

    One is enough if no two seeds agree. If some do, as when scores are wins or reach a cap, a match
    may be luck, so more are taken, first one of each result. Seed 0 comes last, as it is so often a
    special case.
    """
    alike = collections.defaultdict(list)
    for stored in sorted(group, key=lambda stored: -stored.run.seed):
        alike[hash(tuple(array.tobytes() for array in stored.run.results.values()))].append(stored)
    rarest_first = sorted(alike.values(), key=len)
    ranked = [runs[0] for runs in rarest_first] + [run for runs in rarest_first for run in runs[1:]]
    return ranked[: 1 if len(alike) == len(group) else _WITNESSES_OF_COARSE_RESULTS]
