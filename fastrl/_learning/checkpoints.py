"""A learner's settings and state, in files and in pickles."""

import inspect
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


def write(path: archive.StrPath, kind: str, settings: Mapping[str, Any], state: State) -> None:
    header, arrays = split_settings(settings)
    archive.save(path, kind, FORMAT, header, arrays | prefixed("state", state))


def read(path: archive.StrPath, kinds: list[str]) -> tuple[dict[str, Any], list[str], State]:
    """The settings, the names of those that no file can hold, and the state."""
    with archive.load(path, kinds, FORMAT) as saved:
        names = [name for name in saved.names if name.startswith("state.")]
        return *_join_settings(saved), {name.removeprefix("state."): saved[name] for name in names}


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


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], State]:
    """Split settings into a header for JSON, which lists them by kind, and their arrays."""
    kinds: dict[str, Any] = {"plain": {}, "schedules": {}, "arrays": [], "missing": []}
    arrays = {}
    for name, value in settings.items():
        if _is_plain(value) and name != "params":  # JSON would make lists of params' tuples.
            kinds["plain"][name] = value
        elif isinstance(value, Schedule):
            kinds["schedules"][name] = value.shape, value.clock, value.span
            arrays[f"setting.{name}"] = value.values
        elif isinstance(value, np.ndarray):
            kinds["arrays"].append(name)
            arrays[f"setting.{name}"] = value
        elif value is not None:
            kinds["missing"].append(name)
    return kinds, arrays


def _join_settings(saved: archive.Archive) -> tuple[dict[str, Any], list[str]]:
    kinds = saved.settings
    settings = kinds["plain"] | {name: saved[f"setting.{name}"] for name in kinds["arrays"]}
    for name, (shape, clock, span) in kinds["schedules"].items():
        settings[name] = Schedule(shape, clock, span, saved[f"setting.{name}"])
    if not isinstance(kinds["missing"], list):
        raise ValueError("its missing settings are not a list")
    return settings, kinds["missing"]
