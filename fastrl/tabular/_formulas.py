"""Compiles a user's learning rate and exploration function into `Formulas::Function`s."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numba.core import types

from fastrl._core import tabular
from fastrl._numba import (
    Failure,
    Params,
    attempt,
    compile_function,
    params_loader,
    portable,
    return_type,
)

_FLOATS, _COUNTS = types.CPointer(types.float64), types.CPointer(types.int64)
_SIGNATURE = types.int32(
    types.voidptr, types.voidptr, _FLOATS, _COUNTS, types.int64, types.int64, _FLOATS
)
_ARGUMENTS = {
    "learning_rate": {"visits": types.int64},
    "exploration": {"value": types.float64, "visits": types.int64, "step": types.int64},
}


class Formulas:
    def __init__(self, functions: dict[str, Callable[..., float]]) -> None:
        self.functions = {name: portable(f) for name, f in functions.items()}
        self._failure = Failure()
        self._callbacks: dict[Any, dict[str, Any]] = {}
        self._params: Params | None = None

    def attach(self, kernel: tabular.Learner, value: Any) -> None:
        """Hand the functions to `kernel`, with `value` as their `params`."""
        if value is None and self._params is not None and self._params.value is None:
            return
        params = Params(value)
        if params.type not in self._callbacks:
            self._callbacks[params.type] = {
                name: _compile(name, f, params.type) for name, f in self.functions.items()
            }
        callbacks = self._callbacks[params.type]
        addresses = [callbacks[name].address if name in callbacks else 0 for name in _ARGUMENTS]
        kernel.set_formulas(addresses[0], addresses[1], params.address, self._failure.address)
        self._params = params

    @contextlib.contextmanager
    def attached(self, kernel: tabular.Learner, value: Any) -> Iterator[None]:
        """Surrounds a call of `kernel`, and raises whatever the functions do."""
        self.attach(kernel, value)
        try:
            yield
            return
        except tabular.FormulaFailed:
            pass
        self._failure.reraise()


def _compile(name: str, function: Any, params_type: Any) -> Any:
    compiled = compile_function(name, function, _ARGUMENTS[name], params_type)
    if not isinstance(return_type(compiled), types.Integer | types.Float):
        raise TypeError(f"{name}: must return a number, not {return_type(compiled)}")
    load_params = params_loader(params_type)

    def rates(address, values, visits, count, step, out):  # type: ignore[no-untyped-def]
        out[0] = compiled(visits[0], load_params(address))

    def scores(address, values, visits, count, step, out):  # type: ignore[no-untyped-def]
        params = load_params(address)
        for a in range(count):
            forbidden = values[a] == -np.inf
            out[a] = -np.inf if forbidden else compiled(values[a], visits[a], step, params)

    kernel = numba.njit(rates if name == "learning_rate" else scores, forceinline=True)

    def callback(failure, address, values, visits, count, step, out):  # type: ignore[no-untyped-def]
        return attempt(failure, kernel, (address, values, visits, count, step, out))

    return numba.cfunc(_SIGNATURE)(callback)
