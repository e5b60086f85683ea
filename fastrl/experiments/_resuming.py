"""Proves that the runs in a folder are this experiment's, by running them again."""

import collections
import functools
import random
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, TypeAlias

from fastrl._base.interrupts import as_completed
from fastrl.experiments._choices import Choice
from fastrl.experiments._folder import Folder, Stored
from fastrl.experiments._identity import key_of, names_only
from fastrl.experiments._runs import Run, SweepError, differences

Start: TypeAlias = Callable[[Choice, int], "futures.Future[Run]"]  # Starts a choice on a seed.

_SECONDS_TO_REPEAT = 10  # By the times that the stored runs took.
_REPEATS_OF_COARSE_RESULTS = 3
_ADVICE = "Use a new folder, or accept_changes=True to take its runs as this experiment's"


def recognize_objects(folder: Folder, choices: list[Choice], start: Start) -> None:
    """Give choices the names that they were stored under before an upgrade changed their digests.

    A choice takes a stored one's name if their objects have the same names, it repeats the stored
    results, and no other pair matches either of them.
    """
    groups = _grouped(folder.stored.values(), lambda stored: stored.prefix)
    new = [choice for choice in choices if groups.pop(choice.prefix, None) is None]
    trial, pairs = functools.cache(start), []
    for group in groups.values():
        if not (older := [stored for stored in group if stored.predates_upgrade]):
            continue
        # One seed is evidence only if no other has its result. The highest lets pairs share trials.
        unique = [runs[0] for runs in _by_outcome(older) if len(runs) == 1]
        evidence = sorted(unique, key=lambda stored: stored.run.seed)[-1:] or older
        theirs = key_of(older[0].run.settings)
        for choice in new:
            ours = key_of(choice.description)
            if ours != theirs and names_only(ours) == names_only(theirs):
                pairs.append((choice, evidence, [trial(choice, s.run.seed) for s in evidence]))
    matches = [(c, runs[0]) for c, runs, trials in pairs if all(map(_repeats, trials, runs))]
    claims = collections.Counter(side for match in matches for side in match)
    for choice, stored in matches:
        if claims[choice] == claims[stored] == 1:
            choice.description, choice.prefix = stored.run.settings, stored.prefix


def _repeats(trial: futures.Future[Run], stored: Stored) -> bool:
    (trial,) = as_completed([trial])
    return not (trial.exception() or differences(stored.run, trial.result()))


def confirm(
    folder: Folder, choices: list[Choice], common: dict[str, Any], start: Start, *, adding: bool
) -> None:
    """Raise unless the stored runs that a sweep would use, or is `adding` to, repeat to the bit."""
    own = {choice.prefix: choice for choice in choices}
    # Other seeds and choices count too, or new runs could join another experiment's.
    concerned = [stored for stored in folder.stored.values() if adding or stored.prefix in own]
    repeatable = [s for s in concerned if s.prefix in own or s.plain_settings() is not None]
    if concerned and not repeatable:
        raise ValueError(
            f"folder: {folder.path} holds runs that cannot be checked, as their settings are"
            f" objects. Include one of those choices in this sweep. {_ADVICE}"
        )
    sample = _sample(repeatable, own.keys())
    changed = {name for stored in concerned for name in folder.changed_data(stored)}
    if changed and len(sample) < len(concerned):
        raise ValueError(
            f"folder: {folder.path} holds runs with another {min(changed)!r}, and not all of them"
            f" can be run again to check. {_ADVICE}"
        )
    repeats = {}
    for stored in sample:
        choice = own.get(stored.prefix) or Choice(stored.plain_settings() or {}, common)
        repeats[start(choice, stored.run.seed)] = choice, stored.run
    for future in as_completed(repeats):
        choice, run = repeats[future]
        _require_same(folder, choice, run, future, planned=choice.prefix in own)


def _require_same(
    folder: Folder, choice: Choice, run: Run, repeat: futures.Future[Run], *, planned: bool
) -> None:
    which = f"seed {run.seed} of {choice.settings}"
    refusal = f"folder: {folder.path} holds runs that this experiment does not repeat: {which}"
    if (error := repeat.exception()) is not None:
        if not planned:
            raise ValueError(f"{refusal} now fails with {error!r}. {_ADVICE}") from error
        raise SweepError(
            f"{which} was run again to confirm the runs in {folder.path}, and failed with"
            f" {error!r}",
            failures=[(choice.settings, run.seed, error)],
        ) from error
    if names := differences(run, repeat.result()):
        older = {k: v for k, v in run.versions.items() if repeat.result().versions.get(k, v) != v}
        raise ValueError(
            f"{refusal} now gives another {names[0]!r}. Either the experiment or something that it"
            " reads has changed, or it does not depend on its seed alone"
            + (f", or the cause is that they ran on {older}" if older else "")
            + f". {_ADVICE}"
        )


def _sample(runs: list[Stored], own: Iterable[str]) -> list[Stored]:
    """The runs to repeat: some of each choice in `own`, and then as many as fit the time."""
    groups = _grouped(runs, lambda stored: stored.prefix)
    required = [groups[prefix] for prefix in own if prefix in groups]
    sample = []
    for group in required or sorted(groups.values(), key=_seconds)[:1]:
        alike = _by_outcome(group)
        ranked = [runs[0] for runs in alike] + [stored for runs in alike for stored in runs[1:]]
        # If some seeds agree, as when scores are wins or reach a cap, one match may be luck.
        sample += ranked[: 1 if len(alike) == len(group) else _REPEATS_OF_COARSE_RESULTS]
    seconds = _seconds(sample)
    for stored in _shuffled(set(runs) - set(sample)):
        if seconds + stored.run.seconds <= _SECONDS_TO_REPEAT:
            sample.append(stored)
            seconds += stored.run.seconds
    return sample


def _by_outcome(group: list[Stored]) -> list[list[Stored]]:
    """One choice's runs in lists of equal results, from the rarest, and otherwise at random.

    Seed 0 comes last among its equals, as it is so often a special case.
    """
    ordered = sorted(_shuffled(group), key=lambda stored: stored.run.seed == 0)
    return sorted(_grouped(ordered, _outcome).values(), key=len)


def _outcome(stored: Stored) -> int:
    return hash(tuple(array.tobytes() for array in stored.run.results.values()))


def _seconds(runs: list[Stored]) -> float:
    return sum(stored.run.seconds for stored in runs)


def _shuffled(runs: Iterable[Stored]) -> list[Stored]:
    """In a new order each time, so that repeated resuming comes to check every run."""
    listed = list(runs)
    return random.Random().sample(listed, len(listed))


def _grouped(runs: Iterable[Stored], key: Callable[[Stored], Any]) -> dict[Any, list[Stored]]:
    groups = collections.defaultdict(list)
    for stored in runs:
        groups[key(stored)].append(stored)
    return groups
