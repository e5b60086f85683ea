"""A sweep's record of its runs, and its proof that those in a folder are its own."""

from __future__ import annotations

import collections
import dataclasses
import pathlib
from concurrent import futures
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl.experiments import _runs
from fastrl.experiments._runs import Run, Runs

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import NDArray

    from fastrl._archive import StrPath

    Outcome = tuple[dict[str, NDArray[Any]], dict[str, str], float]  # results, versions, seconds

_WITNESSES_OF_COARSE_RESULTS = 3
_MOST_SECONDS_TO_REPEAT = 60  # of runs with another fingerprint, before the caller is asked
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

    def __init__(self, plan: dict[str, tuple[dict[str, Any], int]]) -> None:
        self.plan = plan
        self.folder: pathlib.Path | None = None
        self.finished: dict[str, Run] = {}
        self.failed: dict[str, BaseException] = {}

    def open(self, folder: StrPath, identity: str, accept_changes: bool) -> list[Run]:
        """Take over the runs in `folder`. Returns those that must be repeated and confirmed."""
        self.folder, self.identity = pathlib.Path(folder).absolute(), identity
        self.folder.mkdir(parents=True, exist_ok=True)
        choices = {_runs.settings_key(choice): choice for choice, _ in self.plan.values()}
        stored = _runs.read_folder(self.folder)
        for name in stored.keys() & self.plan.keys():
            choice = dict(self.plan[name][0])
            self.finished[name] = dataclasses.replace(stored[name][1], settings=choice)
        if accept_changes:
            return []

        # Seeds outside the plan count too, or new ones could join another experiment's.
        unchanged: list[Run] = []
        changed: list[Run] = []
        for its_identity, run in stored.values():
            if (planned := choices.get(_runs.settings_key(run.settings))) is not None:
                run = dataclasses.replace(run, settings=dict(planned))
                (unchanged if its_identity == identity else changed).append(run)
        can_repeat = len(changed) == sum(other != identity for other, _ in stored.values())
        if not can_repeat or sum(run.seconds for run in changed) > _MOST_SECONDS_TO_REPEAT:
            raise ValueError(
                f"folder: {folder} holds runs of other code, other data or another fastrl."
                f" {_ADVICE}"
            )
        return changed + [run for group in Runs(unchanged).groups() for run in _witnesses(group)]

    def confirm(self, stored: Run, repeat: futures.Future[Outcome]) -> None:
        """Raise unless `repeat` gave the results of `stored`, to the last bit."""
        which = f"seed {stored.seed} of {stored.settings}"
        if (error := repeat.exception()) is not None:
            raise SweepError(
                f"{which} was run again to confirm the runs in {self.folder}, and failed with"
                f" {error!r}",
                failures=[(stored.settings, stored.seed, error)],
            ) from error
        results, versions, _ = repeat.result()
        for name in stored.results | results:
            before, now = stored.results.get(name), results.get(name)
            if before is None or now is None or not np.array_equal(before, now, equal_nan=True):
                older = {k: v for k, v in stored.versions.items() if versions.get(k, v) != v}
                raise ValueError(
                    f"folder: {self.folder} holds runs that this experiment does not repeat:"
                    f" {which} now gives another {name!r}. Either the experiment or something that"
                    " it reads has changed, or it does not depend on its seed alone"
                    + (f", or the cause is that they ran on {older}" if older else "")
                    + f". {_ADVICE}"
                )

    def record(self, name: str, future: futures.Future[Outcome]) -> None:
        """Keep a run that has ended, or its failure."""
        error = futures.CancelledError() if future.cancelled() else future.exception()
        if error is not None:
            self.failed[name] = error
            return
        choice, seed = self.plan[name]
        run = self.finished[name] = Run(seed, dict(choice), *future.result())
        try:
            if self.folder is not None:
                _runs.write_run(self.folder / name, self.identity, run)
        except OSError as unsaved:  # The caller still gets the run, with the error.
            self.failed[name] = unsaved

    def runs(self) -> Runs:
        """All runs in the order of the plan, or a SweepError if any failed."""
        runs = Runs(self.finished[name] for name in self.plan if name in self.finished)
        failures = [(*self.plan[n], self.failed[n]) for n in self.plan if n in self.failed]
        if not failures:
            return runs
        choice, seed, error = failures[0]
        raise SweepError(
            f"{len(failures)} of {len(self.plan)} runs failed, first seed {seed} of {choice} with"
            f" {error!r}",
            runs,
            failures,
        ) from error


def _witnesses(group: Runs) -> list[Run]:
    """The runs of one choice of settings that a changed experiment is least likely to repeat.

    One is enough if no two seeds agree. If some do, as when scores are wins or reach a cap, a match
    may be luck, so more are taken, first one of each result. Seed 0 comes last, as it is so often a
    special case.
    """
    alike = collections.defaultdict(list)
    for run in sorted(group, key=lambda run: -run.seed):
        alike[hash(tuple(array.tobytes() for array in run.results.values()))].append(run)
    rarest_first = sorted(alike.values(), key=len)
    ranked = [runs[0] for runs in rarest_first] + [run for runs in rarest_first for run in runs[1:]]
    return ranked[: 1 if len(alike) == len(group) else _WITNESSES_OF_COARSE_RESULTS]
