"""Gives each run its own settings, so that threads behave as processes do."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastrl.envs import Environment
from fastrl.experiments._fingerprint import fingerprint
from fastrl.search.policies._parcel import build, pack


@contextlib.contextmanager
def own_copies(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Deep copies for one run. What cannot be copied is shared, and the run must not change it."""
    memo: dict[int, Any] = {id(value): value for value in settings.values() if _is_constant(value)}
    copies, shared = dict(settings), {}
    for name, value in settings.items():
        attempt = dict(memo)  # A failure leaves half-built objects in it.
        try:
            copies[name], memo = copy.deepcopy(value, attempt), attempt
        except MemoryError:
            raise
        except Exception:  # Each kind of lock, file and handle refuses in its own way.
            shared[name] = fingerprint(value)
    yield copies
    for name, before in shared.items():
        if fingerprint(settings[name]) != before:
            raise ValueError(
                f"{name}: cannot be copied, so runs share it, and one has changed it; give a"
                " function that makes it"
            )


def require_faithful_copies(choices: Iterable[dict[str, Any]]) -> None:
    """Refuse an environment that is copied by its constructor's arguments, and was edited since."""
    given = {id(value): value for choice in choices for value in choice.values()}
    for value in given.values():
        if hasattr(env := getattr(value, "unwrapped", None), "_ezpickle_args") and _can_probe(env):
            pack(env, build(env))


def _can_probe(env: Any) -> bool:
    """Whether fastrl can step it. An experiment may use any kind, such as one of several agents."""
    try:
        twin = copy.deepcopy(env)
        pack(twin, build(twin))
    except Exception:
        return False
    return True


def _is_constant(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not (value.flags.writeable or value.dtype.hasobject)
    return isinstance(value, Environment) and value.compiled
