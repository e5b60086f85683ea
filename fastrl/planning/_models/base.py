"""What a model holds once it is built, and how that is read back, pickled and saved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._base.sealed import Sealed, read_only
from fastrl._core.planning import Model, Sampler
from fastrl.planning._accuracy import Rewards
from fastrl.planning._models import storage
from fastrl.planning._models.arguments import read_start
from fastrl.planning._models.assembly import Parts
from fastrl.planning._models.compiled import by_state_and_action
from fastrl.planning._models.labels import Labels, Names
from fastrl.planning._models.tables import Outcomes, Table, Terminal, offsets

_CACHED = {"start", "states", "actions", "_sampler", "_materialized"}


class BaseMDP(Sealed):
    """The contents of an `MDP`, which adds the ways to build one."""

    _model: Model
    _outcomes: Outcomes | None = None
    _terminal: Terminal | None = None
    _start: Floats | None
    _time_limit: int | None
    _shape: tuple[int, ...] | None = None
    _axes: tuple[str, ...] | None = None  # What each axis of the shape is called.
    _names: tuple[Names, Names] = None, None  # Of the states, and of the actions.
    _hidden_start: str | None = None  # The error message for a start that is not known.

    # What lets `with_rewards` allow a forbidden pair: `row_of` as given, and the model as built.
    _row_of: Indices | None = None
    _origin: BaseMDP | None = None

    def _set_episodes(
        self, states: int, start: Any, time_limit: int | None, labels: Labels
    ) -> None:
        self._start = None if start is None else read_start(start, states, labels)
        limit = None if time_limit is None else checks.integer("time_limit", time_limit, 1)
        self._time_limit, self._names = limit, (labels.states.names, labels.actions.names)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the grid of states, for `values.reshape(mdp.shape)`. By default (S,)."""
        return self._shape or (self.num_states,)

    @property
    def num_states(self) -> int:
        """S, terminal states included."""
        return self._model.states

    @property
    def num_actions(self) -> int:
        """A, of which a state may allow only some."""
        return self._model.actions

    @cached_property
    def states(self) -> Sequence[Any]:
        """The states in the order of results: their names, places on a grid, or else numbers."""
        if self._names[0] is None and len(self.shape) > 1:
            return tuple(np.ndindex(self.shape))
        return range(self.num_states) if self._names[0] is None else tuple(self._names[0])

    @cached_property
    def actions(self) -> Sequence[Any]:
        """The action that each number in a policy stands for: its name, or else that number."""
        return range(self.num_actions) if self._names[1] is None else tuple(self._names[1])

    @property
    def time_limit(self) -> int | None:
        """The steps after which a simulated episode is truncated, if any."""
        return self._time_limit

    @cached_property
    def start(self) -> Floats:
        """The distribution of the first state, (S,)."""
        if self._hidden_start:
            raise ValueError(self._hidden_start)
        start = np.ones(self.num_states) if self._start is None else self._start.view()
        if self._start is None:
            if self._terminal is not None and not self._terminal.mask.all():
                start[self._terminal.mask] = 0
            start /= start.sum()
        return read_only(start)

    @property
    def rewards(self) -> Floats:
        """The expected reward of each pair, (S, A), and -inf where it is forbidden."""
        return by_state_and_action(self._model, self._model.rewards, -np.inf)

    @property
    def allowed(self) -> Flags:
        """Whether each pair is allowed, (S, A)."""
        return self.rewards > -np.inf

    @property
    def nbytes(self) -> int:
        """The memory that the model takes, borrowed rows included."""
        kept = [self._row_of]
        if self._outcomes is not None:
            kept += [self._outcomes.pairs, *vars(self._outcomes.table).values()]
        return self._model.bytes() + sum(array.nbytes for array in kept if array is not None)

    @property
    def handle(self) -> int:
        """The address that the C API takes as a `fastrl_mdp*`, valid while the model lives."""
        return self._model.handle()

    @cached_property
    def _sampler(self) -> Sampler:
        """What csrc/planning/sampler.h draws episodes from, for a stored model."""
        empty = np.zeros(0, np.int64)
        kept = self._outcomes or Outcomes(empty, Table(offsets(empty), empty, np.zeros(0)))
        table = replace(kept.table, next=kept.table.next.astype(np.int32, copy=False))
        return Sampler(self._model, self.start, kept.pairs, table.layout())

    def _pair_rewards(self) -> Rewards:
        """For a stored model. A size exceeds |mean| only where a pair's outcomes differ in sign."""
        size, kept = abs(self._model.rewards), self._outcomes
        if self._model.reward_error[1] and kept is not None and kept.table.reward is not None:
            table, terms = kept.table, kept.table.probability * abs(kept.table.reward)
            size[kept.pairs] = table.reduce(np.add, terms) / table.reduce(np.add, table.probability)
        return Rewards.rounded(self._model, size)

    def _labels(self) -> Labels:
        return Labels(*self._names, grid=self._shape or ())

    def _draw(self, values: Floats, policy: NDArray[Any], ax: Any) -> None:
        if len(self.shape) == 2:
            ax.figure.colorbar(ax.imshow(values.reshape(self.shape)), label="value")
        else:
            ax.plot(values)
            ax.set(xlabel="state", ylabel="value")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_states} states, {self.num_actions} actions)"

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHED}

    def _copy(self) -> Self:
        mdp = type(self).__new__(type(self))
        vars(mdp).update(self._fields())
        return mdp

    def _arrays(self) -> storage.Arrays:
        return storage.to_arrays(self._model, self._outcomes, self._terminal)

    def _unpack(self, parts: Parts) -> None:
        self._model, self._outcomes, self._terminal = parts

    def __getstate__(self) -> dict[str, Any]:
        return self._fields() | {"_model": self._arrays(), "_outcomes": None, "_terminal": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_model"], tuple):  # As the first release pickled it.
            self._model = storage.build_model(*state["_model"])
        else:
            self._unpack(storage.from_arrays(state["_model"]))

    def _saved(self) -> tuple[dict[str, Any], storage.Arrays]:
        """The settings and the arrays of a file."""
        settings: dict[str, Any] = {"shape": self.shape, "time_limit": self._time_limit}
        settings |= {"labels": storage.labels_to_json(self._names), "no_start": self._hidden_start}
        arrays = storage.nested("model.", self._arrays())
        arrays |= storage.nested("origin.", self._origin._arrays() if self._origin else {})
        return settings, arrays | storage.nested("", {"start": self._start, "row_of": self._row_of})

    def _restore(self, settings: dict[str, Any], arrays: storage.Arrays) -> None:
        """The inverse of `_saved`, which trusts nothing."""
        self._unpack(storage.from_untrusted_arrays(storage.under("model.", arrays)))
        states, actions = self.num_states, self.num_actions
        self._set_episodes(states, arrays.get("start"), settings["time_limit"], Labels())
        if self._start is not None:  # Dividing it by its sum again could have changed a last bit.
            self._start = checks.floats("start", arrays["start"]).reshape(states)
        self._hidden_start = settings["no_start"]
        self._shape = tuple(checks.integer("shape", n, 1) for n in settings["shape"])
        storage.require(math.prod(self.shape) == states, "shape")
        of_states, of_actions = map(storage.labels_from_json, settings["labels"], (states, actions))
        self._names = of_states, of_actions
        if "row_of" in arrays:
            self._row_of = checks.integers("row_of", arrays["row_of"]).astype(np.int32)
            storage.require(self._row_of.shape == (states * actions,), "row_of")
        if parts := storage.under("origin.", arrays):
            self._origin = origin = self._copy()
            origin._unpack(storage.from_untrusted_arrays(parts))
            storage.require((origin.num_states, origin.num_actions) == (states, actions), "origin")


def by_state(name: str, mdp: BaseMDP, given: Any) -> NDArray[Any]:
    """An argument of shape (S,), (S, A) or `mdp.shape` as an array, in the order of its labels."""
    return mdp._labels().by_state(name, given, checks.array(name, given), mdp.num_states)


def state_values(name: str, mdp: BaseMDP, values: Any) -> Floats:
    """An argument with one float for each state, as a clean array (S,)."""
    clean = checks.floats(name, by_state(name, mdp, values))
    if clean.shape not in ((mdp.num_states,), mdp.shape):
        raise ValueError(f"{name}: must have shape {(mdp.num_states,)}, not {clean.shape}")
    return clean.ravel()
