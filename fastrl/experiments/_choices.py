"""A sweep's seeds and choices of settings, and the copy of a choice that each run gets."""

import collections
import copy
import itertools
import math
import threading
import types
from collections.abc import Iterable, Mapping
from concurrent import futures
from typing import Any, TypeAlias

import numpy as np

from fastrl._base import checks
from fastrl.envs import Environment
from fastrl.envs.copying import Copier
from fastrl.experiments._identity import describe, digest, key_of

Settings: TypeAlias = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]] | None

_MOST_RUNS = 10**6
# Code, and objects that are made for threads to share.
_SHAREABLE = types.FunctionType, types.ModuleType, futures.Executor
_LOCKS = type(threading.Lock()), type(threading.RLock())


class Choice:
    """One choice of settings. `common` are the keywords that all of a sweep's runs get."""

    def __init__(self, settings: dict[str, Any], common: dict[str, Any]) -> None:
        self.settings, self.keywords = settings, Keywords(common, settings)
        # What files record of the settings, and how their names start.
        self.description = describe(settings)
        self.prefix = prefix_of(self.description)


def prefix_of(settings: dict[str, Any]) -> str:
    return f"run-{digest(key_of(settings))}"


class Keywords:
    """Gives each run its own copy of its keywords, so that threads behave as processes do."""

    def __init__(self, common: dict[str, Any], settings: dict[str, Any]) -> None:
        # They are copied as one, since a setting may refer to a common keyword.
        self._original: Any = common, settings
        given = common | settings
        self._shared = list(filter(_is_shared, [*common.values(), *settings.values()]))
        copies = self._memo()
        for name, value in given.items():
            try:
                copy.deepcopy(value, copies)
            except MemoryError:
                raise
            except Exception as error:  # Each kind of lock, file and handle refuses in its own way.
                advice = "give a function that makes it"
                raise TypeError(
                    f"{name}: cannot be copied for each run ({error}); {advice}"
                ) from error
        # The memo shows a Python environment at any depth, and deepcopy would trust its hooks.
        if any(hasattr(type(item), "unwrapped") for item in copies.values()):
            self._original = Copier(", ".join(given), self._original, self._shared)

    def copy(self) -> dict[str, Any]:
        if isinstance(self._original, Copier):
            common, settings = self._original.copy()
        else:
            common, settings = copy.deepcopy(self._original, self._memo())
        return dict(**common, **settings)

    def _memo(self) -> dict[int, Any]:
        return {id(value): value for value in self._shared}


def _is_shared(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not (value.flags.writeable or value.dtype.hasobject)
    if isinstance(value, Environment):
        return value.compiled
    return isinstance(value, _SHAREABLE + _LOCKS)


def list_choices(settings: Settings, common: dict[str, Any]) -> list[Choice]:
    """Check the argument `settings` of a sweep, and expand a dict of lists."""
    if isinstance(settings, Mapping):
        for name, values in settings.items():
            if isinstance(values, str | Mapping) or not np.iterable(values):
                raise TypeError(f"settings: {name} must be a list of values, not {values!r}")
        columns = [list(itertools.islice(values, _MOST_RUNS + 1)) for values in settings.values()]
        checks.integer("settings", math.prod(map(len, columns)), 0, _MOST_RUNS)
        settings = [dict(zip(settings, row, strict=True)) for row in itertools.product(*columns)]
    given: Any = [{}] if settings is None else settings
    rows = list(itertools.islice(given, _MOST_RUNS + 1)) if np.iterable(given) else [given]
    if not rows:
        raise ValueError("settings: must leave at least one choice")
    for row in rows:
        if not (isinstance(row, Mapping) and all(type(key) is str for key in row)):
            raise TypeError(f"settings: must be a dict of lists or a list of dicts, not {row!r}")
        if "seed" in row:
            raise ValueError("settings: must not include the seed, which comes from seeds=")
        if both := sorted({"seed", *row} & common.keys()):
            raise TypeError(f"{both[0]}: varies between runs, so it cannot also be an option")
    choices = [Choice(dict(row), common) for row in rows]
    _require_distinct("settings", [key_of(choice.description) for choice in choices])
    return choices


def list_seeds(seeds: Any, choices: int) -> list[int]:
    """Check the argument `seeds` of a sweep over this many choices, and expand a count."""
    if isinstance(seeds, np.ndarray) and seeds.dtype.kind == "f":
        seeds = checks.integers("seeds", seeds)
    given = seeds if np.iterable(seeds) else range(checks.integer("seeds", seeds, 1))
    listed = list(itertools.islice(given, _MOST_RUNS // choices + 1))
    if not 0 < len(listed) * choices <= _MOST_RUNS:
        raise ValueError(f"seeds: must make from 1 to {_MOST_RUNS} runs")
    listed = [checks.integer("seeds", seed, 0, 2**128) for seed in listed]
    _require_distinct("seeds", listed)
    return listed


def _require_distinct(name: str, keys: list[Any]) -> None:
    if repeated := [key for key, count in collections.Counter(keys).items() if count > 1]:
        raise ValueError(f"{name}: {repeated[0]} is given twice")
