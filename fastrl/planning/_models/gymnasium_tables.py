"""Reads the transition table P of a Gymnasium environment, unless a wrapper may contradict it.

A table is trusted to describe the layer that holds it, with the `step` and `reset` that were
written for it. Any other code that a step passes through is refused, unless it is known to be
harmless.
"""

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastrl._base import checks

_GYMNASIUM = "gymnasium", "gym"

# The classes whose `step` and `reset` leave a table true.
_CHECKING = "Env", "Wrapper", "OrderEnforcing", "PassiveEnvChecker"
_RECORDING = "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"
_RESTARTING = "TimeLimit", "Autoreset"
_TRANSPARENT = {(p, name) for p in _GYMNASIUM for name in _CHECKING + _RECORDING + _RESTARTING}
_TRANSPARENT.add(("stable_baselines3", "Monitor"))

_TRIAL_RESETS = 1000


class Source:
    """The `table` and `time_limit` of an environment, or of a table that is given in its place."""

    def __init__(self, env: Any) -> None:
        self._layers = _layers(env)
        self._owner = 0 if isinstance(env, Mapping | list) else _find_owner(self._layers)
        self.table = getattr(self._layers[self._owner], "P", env)
        limits = (getattr(layer, "_max_episode_steps", None) for layer in self._layers)
        self.time_limit = min(filter(None, limits), default=None)

    def columns(self) -> tuple[list[Any], int]:
        """The columns for `from_transitions`, counted from 0, and the number of states."""
        try:
            lines = [
                (state, action, successor, probability, reward, terminated)
                for state, actions in _items(self.table)
                for action, outcomes in _items(actions)
                for probability, successor, reward, terminated in outcomes
            ]
            state, action, successor, *rest = zip(*lines, strict=True)
        except (TypeError, ValueError) as error:
            raise TypeError(
                "env: P[state][action] must list (probability, next state, reward, terminated)"
            ) from error
        state, successor = (self._numbers("observation", x) for x in (state, successor))
        action = self._numbers("action", action)
        space = getattr(self._layers[0], "action_space", None)
        if action.max() >= getattr(space, "n", np.inf):
            raise ValueError(f"env: its table P has actions outside its action space {space}")
        states = max(len(self.table), state.max() + 1, successor.max() + 1)
        return [state, action, successor, *rest], states

    def _numbers(self, kind: str, values: Any) -> Any:
        space = getattr(self._layers[0], f"{kind}_space", None)
        numbers = checks.integers(f"env: each {kind} in P", values) - getattr(space, "start", 0)
        if numbers.min() < 0:
            raise ValueError(f"env: its table P has {kind}s outside its {kind} space {space}")
        return numbers

    def start(self) -> tuple[Any, str | None]:
        """The start for `MDP`, and the error message for its use if it cannot be found."""
        owner = self._layers[self._owner]
        for layer in self._layers[self._owner :]:
            if (stated := _own(layer, "initial_state_distrib")) is not None:
                return stated, None
            if _unknown_code(layer, "reset"):
                break
        else:
            return None, None

        reason = "starts at random"
        try:
            duplicate = copy.deepcopy(owner, {id(self.table): self.table})
            getattr(duplicate, "unwrapped", duplicate).render_mode = None
            first = duplicate.reset(seed=0)[0]
            if all(duplicate.reset()[0] == first for _ in range(_TRIAL_RESETS)):
                return self._numbers("observation", first), None
        except Exception as error:  # Solving needs no start, so only a later use of it fails.
            reason = f"raised {error!r} when a copy of it was reset"
        return None, (
            f"start: {type(owner).__name__} has no initial_state_distrib, and {reason}; pass "
            "start= to MDP.from_gymnasium"
        )


def _layers(env: Any) -> list[Any]:
    return [env, *_layers(env.env)] if hasattr(env, "env") else [env]


def _find_owner(layers: list[Any]) -> int:
    """The index of the outermost layer with a table of its own. Refuses code that may alter it."""
    tables = [_own(layer, "P") for layer in layers]
    holders = [i for i, table in enumerate(tables) if table is not None]
    if not holders:
        raise TypeError(
            f"env: {type(layers[-1]).__name__} has no transition table P, as Gymnasium's toy-text "
            "environments do"
        )
    if getattr(layers[-1], "fickle_passenger", False):
        raise ValueError("env: with fickle_passenger=True, Taxi's table P is not its true model")

    # A wrapper that repeats the table beneath it says nothing of its own steps.
    outer = tables[holders[0]]
    owner = max(i for i in holders if _same(tables[i], outer))

    # What lies beneath the innermost table is part of what that table describes.
    for i, layer in enumerate(layers[: holders[-1] + 1]):
        for method in ("step", "reset"):
            unknown = _unknown_code(layer, method, has_table=i >= owner and i in holders)
            if unknown:
                raise ValueError(
                    f"env: {unknown[0]} may change rewards, states, actions or starts, which the "
                    "table P does not show; to solve a table as it is, pass it in place of env"
                )
    return owner


def _unknown_code(layer: Any, method: str, *, has_table: bool = False) -> list[str]:
    """The definitions of a method that are neither transparent nor written with the table."""
    kind = type(layer).__name__
    # A learner's hold on the layer is assigned too, but only passes calls on to what it covers.
    assigned = getattr(layer, "__dict__", {}).get(method)
    if assigned is not None and getattr(assigned, "covers_assigned", True):
        return [f"the {method} that was assigned to this {kind}"]
    found = []
    for base in type(layer).__mro__:
        function = vars(base).get(method)
        if function is None or getattr(function, "__isabstractmethod__", False):
            continue
        package = base.__module__.partition(".")[0]
        written_in = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
        if package in _GYMNASIUM and written_in != package:
            return [f"the {method} that was assigned to {base.__name__}"]
        if (package, base.__name__) not in _TRANSPARENT:
            found.append(f"{kind}.{method}")
    return found[:-1] if has_table else found


def _own(layer: Any, name: str) -> Any:
    """An attribute that is not forwarded from the layer beneath, or None."""
    return None if inspect.getattr_static(layer, name, None) is None else getattr(layer, name)


def _same(table: Any, other: Any) -> bool:
    return table is other or (isinstance(table, dict) and table == other)


def _items(collection: Any) -> Iterable[Any]:
    return collection.items() if hasattr(collection, "items") else enumerate(collection)
