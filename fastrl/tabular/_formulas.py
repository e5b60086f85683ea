"""Compiles a user's learning rate and exploration function into the callbacks of a learner."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastrl._core import tabular
from fastrl._numba import Compiler, Functions, Loop, Params, Pointer, results

_ARGUMENTS: dict[str, dict[str, Any]] = {
    "learning_rate": {"visits": 0},
    "exploration": {"value": 0.0, "visits": 0, "step": 0},
}


class Formulas:
    """A learner's functions. `functions` has them in a form that pickles."""

    def __init__(self, functions: dict[str, Callable[..., float]]) -> None:
        self._functions = Functions(functions)
        self.functions = self._functions.portable()
        self._params: Params | None = None  # Kept alive while the kernel points to them.

    def attach(self, kernel: tabular.Learner, value: Any) -> None:
        """Hand the functions to `kernel` for its next call, with `value` as their `params`."""
        params = self._functions.prepare(value)
        if params is not self._params:
            rate, exploration = (
                self._functions.callback(_scoring, (name,), params, name)
                if name in self.functions
                else 0
                for name in _ARGUMENTS
            )
            kernel.set_formulas(rate, exploration, params.address)
            self._params = params


def _scoring(compiler: Compiler, name: str) -> Loop:
    """The frame is Formulas::Arguments of csrc/tabular/learner.h."""
    formula = compiler.compile(name, _ARGUMENTS[name], seeded=False)
    results.require_number(name, formula)

    def rates(frame: Any, params: Any, begin: int, end: int) -> None:
        frame.out[0] = formula(begin, params)

    def scores(frame: Any, params: Any, begin: int, end: int) -> None:
        for a in range(np.uint64(begin), np.uint64(end)):
            value = frame.values[a]
            forbidden = value == -np.inf
            frame.out[a] = (
                value if forbidden else formula(value, frame.visits[a], frame.step, params)
            )

    floats, loop = Pointer(np.float64), rates if name == "learning_rate" else scores
    return Loop(loop, values=floats, step=int, visits=Pointer(np.int64), out=floats)
