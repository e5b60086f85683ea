"""A learner's ownership of a Gymnasium environment in which it has an episode running.

While the user has control, the learner puts a tripwire on the `reset` and `step` of the environment
and of each wrapper. Any call of one removes them all, and then does its usual work. The learner
goes on with its episode only if every tripwire is still in place, so whatever else disturbs them,
such as Ctrl-C or an assignment to `step`, errs on the side of a new episode.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any


class Hold:
    """The tripwires of one learner. They do not refer to it, so they do not keep it alive."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers  # A compiled environment has none.
        self._tripwires: list[_Tripwire] = []

    def place(self) -> None:
        """Hold the layers."""
        layers = self._layers
        self._tripwires = [
            kind(layers, layer, name) for layer in layers for name, kind in _TRIPWIRES.items()
        ]
        for wire in self._tripwires:
            object.__setattr__(wire.layer, wire.name, wire)  # A wrapper may forward assignments.

    def lift(self) -> bool:
        """End this hold or any other, and return whether this one had lasted until now."""
        wires, self._tripwires = self._tripwires, []
        lasted = bool(wires) and all(getattr(wire.layer, wire.name) is wire for wire in wires)
        release(self._layers)
        for layer in self._layers:
            if not lasted and isinstance(layer, Tracker):
                layer.forget()
        return lasted or not self._layers


class Tracker:
    """A layer of ours that keeps track of the episodes beneath it, and is told of a takeover."""

    def forget(self) -> None:
        """Drop what is known, as someone else may have reset or stepped the environment."""
        raise NotImplementedError


def release(layers: Sequence[Any]) -> None:
    """End any hold on these layers, and leave their methods as they were before it."""
    for layer in layers:
        for name in _TRIPWIRES:
            if isinstance(wire := getattr(layer, name), _Tripwire):
                if wire.covers_assigned:
                    object.__setattr__(layer, name, wire.method)
                else:
                    object.__delattr__(layer, name)


class _Tripwire:
    """An instance attribute that stands in front of one method of one layer."""

    def __init__(self, layers: Sequence[Any], layer: Any, name: str) -> None:
        self.layers, self.layer, self.name = layers, layer, name
        self.method = getattr(layer, name)
        functools.update_wrapper(self, self.method, ("__module__", "__name__"), ())
        # Whether the user assigned the method to this instance. `vars(layer)` would tell, but once
        # CPython has been asked for an object's dict, it reads all its attributes more slowly.
        inherited = getattr(type(layer), name)
        if hasattr(inherited, "__get__"):
            inherited = inherited.__get__(layer)
        self.covers_assigned = self.method != inherited

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        release(self.layers)
        return self.method(*arguments, **keywords)

    def __reduce__(self) -> Any:
        """A tripwire that someone has kept is copied as the method behind it."""
        return operator.getitem, ([self.method], 0)


class _StateFilter(_Tripwire):
    """Stands in front of `__getstate__`, so that pickles and copies of a layer are not held."""

    def __call__(self) -> Any:
        return without_tripwires(self.method())


def without_tripwires(state: Any) -> Any:
    """A result of `__getstate__`, as it would be if its object were not held."""
    if type(state) is tuple:  # A class with slots gives a pair of dicts.
        return tuple(map(without_tripwires, state))
    if type(state) is not dict:
        return state
    wires = {name: wire for name in _TRIPWIRES if isinstance(wire := state.get(name), _Tripwire)}
    assigned = {name: wire.method for name, wire in wires.items() if wire.covers_assigned}
    return {name: value for name, value in state.items() if name not in wires} | assigned


_TRIPWIRES = {"__getstate__": _StateFilter, "reset": _Tripwire, "step": _Tripwire}
