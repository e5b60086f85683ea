"""A learner's settings and state, in files and in pickles."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import archive
from fastrl.schedules import Schedule

State = dict[str, NDArray[Any]]

FORMAT = 2


def settings_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that rebuild a learner, from `locals()` on its constructor's first line."""
    return {
        name: value.item() if isinstance(value, np.generic) else value  # As JSON can hold it.
        for name, value in arguments.items()
        if name not in ("self", "env", "__class__")
    }


def write(
    path: archive.StrPath, kind: str, settings: Mapping[str, Any], state: State, beside: Any = None
) -> None:
    """`beside` has more entries for the header, and more arrays, such as a replay buffer's."""
    header, more = beside or ({}, {})
    arrays = prefixed("state", state)
    by_kind: dict[str, Any] = {"plain": {}, "schedules": {}, "arrays": [], "missing": []}
    for name, value in settings.items():
        if _is_plain(value) and name != "params":  # JSON would make lists of params' tuples.
            by_kind["plain"][name] = value
        elif isinstance(value, Schedule):
            by_kind["schedules"][name] = value.shape, value.clock, value.span
            arrays[f"setting.{name}"] = value.values
        elif isinstance(value, np.ndarray):
            by_kind["arrays"].append(name)
            arrays[f"setting.{name}"] = value
        elif value is not None:
            by_kind["missing"].append(name)
    archive.save(path, kind, FORMAT, by_kind | header, arrays | more)


def read(path: archive.StrPath, kinds: list[str]) -> tuple[dict[str, Any], list[str], State]:
    """The settings, the names of those that no file can hold, and the state."""
    with archive.load(path, kinds, FORMAT) as saved:
        by_kind = saved.settings
        settings = by_kind["plain"] | {name: saved[f"setting.{name}"] for name in by_kind["arrays"]}
        for name, (shape, clock, span) in by_kind["schedules"].items():
            settings[name] = Schedule(shape, clock, span, saved[f"setting.{name}"])
        if not isinstance(by_kind["missing"], list):
            raise ValueError("its missing settings are not a list")
        names = [name for name in saved.names if name.startswith("state.")]
        return settings, by_kind["missing"], part_of("state", {name: saved[name] for name in names})


def load(
    path: archive.StrPath, kinds: list[str], cls: Any, name: str, task: Any, given: dict[str, Any]
) -> Any:
    """Rebuild a learner as `cls(task, **settings)`, where its first argument has that `name`."""
    for option in given.keys() & {"seed", "initial", "initial_deviation"}:
        raise TypeError(f"{option}: only starts a new run, and would not change a saved one")
    settings, missing, state = read(path, kinds)
    if absent := [option for option in missing if option not in given]:
        raise TypeError(f"{absent[0]}: is not stored in a file, so pass it to load again")
    learner = None
    try:
        learner = cls(task, **accepted_by(cls, settings) | given)
        learner._restore(state)
    except (LookupError, ArithmeticError, TypeError, ValueError) as error:
        if learner is None and {name, *given} & set(re.findall(r"\w+", str(error))):
            raise  # The error names an argument of this call, so the file is not at fault.
        raise ValueError(f"{path}: is damaged, or is not for this {name} ({error})") from error
    return learner


def prefixed(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> State:
    """Rename a part of a state to "prefix.name", so that it can be merged with the rest."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def part_of(prefix: str, state: State) -> State:
    """Return what went into `state` through `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): state[name] for name in state if name.startswith(start)}


def unpickle(cls: Any, env: Any, settings: dict[str, Any], state: State, base: Any = None) -> Any:
    """Rebuild a learner with the constructor of `base`, the class of fastrl's that `cls` extends.

    The first release's pickles have no `base`, nor any attributes of a user's subclass, so that
    subclass's own constructor runs.
    """
    learner = cls.__new__(cls)
    (base or cls).__init__(learner, env, **settings)
    learner._restore(state)
    return learner


def accepted_by(cls: type, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that `cls` takes, as a user's subclass may fix some itself."""
    parameters = inspect.signature(cls).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return settings
    return {name: value for name, value in settings.items() if name in parameters}


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)
