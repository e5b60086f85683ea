import collections
import ctypes
import dataclasses

import numba
import numpy as np
import pytest
from numba import types

import fastrl
from fastrl._numba import (
    Failure,
    Globals,
    Params,
    attempt,
    compile_function,
    params_loader,
    return_type,
)


def through_c(function, params):
    """function(x, params), called as a kernel would call it."""
    params_type = Params(params).type
    compiled = compile_function("f", function, {"x": types.int64}, params_type)
    load_params = params_loader(params_type)

    @numba.njit
    def kernel(address, x, out):
        out[0] = compiled(x, load_params(address))

    @numba.cfunc(
        types.int32(types.voidptr, types.voidptr, types.int64, types.CPointer(types.double))
    )
    def callback(failure, address, x, out):
        return attempt(failure, kernel, (address, x, out))

    def call(x, params):
        packed, failure, out = Params(params), Failure(), ctypes.c_double()
        assert packed.type == params_type
        if not callback.ctypes(failure.address, packed.address, x, ctypes.byref(out)):
            failure.reraise()
        return out.value

    return call


def test_new_params_of_any_nesting_take_effect():
    Pair = collections.namedtuple("Pair", "scale on")

    @dataclasses.dataclass
    class Plant:
        mass: float

    def f(x, params):
        pair, table, named, plant, _ = params
        return pair.scale * pair.on + table[x, 1] + named["shift"] + named.row[x] + plant.mass

    table = np.arange(6, dtype=np.float32).reshape(3, 2)
    first = Pair(0.5, True), table, {"shift": 10, "row": [0, 0, 100]}, Plant(1000.0), None
    second = Pair(0.5, False), table[::-1], {"shift": 20, "row": [0, 0, 200]}, Plant(0.0), None
    call = through_c(f, first)
    assert call(2, first) == 0.5 + 5 + 10 + 100 + 1000
    assert call(2, second) == 1 + 20 + 200


def test_exceptions_reach_the_caller_and_nothing_prints(capfd):
    @numba.njit
    def f(x, params):
        if x == 7:
            raise KeyError("no such state", x)
        return params[x]

    call = through_c(f, [1.0, 2.0])
    with pytest.raises(KeyError, match="'no such state', 7"):
        call(7, [1.0, 2.0])
    with pytest.raises(IndexError):
        call(2, [1.0, 2.0])
    assert call(1, [1.0, 2.0]) == 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("function", "params", "expected"),
    [(lambda x: x / 2, 5, 1.5), (lambda x, params=4.0: x * params, None, 12)],
)
def test_params_are_optional(function, params, expected):
    compiled = compile_function("f", function, {"x": types.int64}, Params(params).type)
    assert numba.njit(lambda x, params: compiled(x, params))(3, params) == expected
    assert return_type(compiled) == types.float64


def helper(x):
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (len, "f: must be a plain Python function"),
        (lambda: 0, r"f: must take \(x\) or \(x, params\), not \(\)"),
        (lambda x, params: 0, "f: takes `params`, but params= was not given"),
        (lambda x: helper(x), r"f: Numba cannot compile.*'helper'.*@numba.njit.*py, line \d+\)$"),
        (lambda x: np.ones(2) @ np.arange(2), "need float arrays on both sides"),
        (lambda x: x + "1", r"f: Numba cannot compile.*add\(int64, .*py, line \d+\)$"),
    ],
)
def test_a_function_that_cannot_be_compiled_gets_a_short_message(function, message):
    with pytest.raises(TypeError, match=message) as caught:
        compile_function("f", function, {"x": types.int64}, types.none)
    assert len(str(caught.value)) < 400


def test_params_that_are_not_numbers_are_named():
    with pytest.raises(TypeError, match=r"params\[1\]\['name'\]: must hold real numbers"):
        Params((1.0, {"name": "cart"}))


def test_only_a_change_to_a_global_that_is_read_counts():
    scope, gains = {"scale": 2.0, "goal": 0}, np.ones(2)
    watched = Globals([eval("lambda x: [scale * x.goal for _ in (1, 2)]", scope), lambda: gains])
    scope["goal"], scope["scale"], gains = 1, 4 / 2, np.ones(2)
    assert not watched.changed()
    gains[1] = 0
    assert watched.changed()
    gains[1], scope["scale"] = 1, 3.0
    assert watched.changed()


def test_numbas_own_settings_neither_drop_the_checks_nor_fail_obscurely(monkeypatch):
    def build():
        options = {"learning_rate": lambda n, rates: rates[:1][n], "params": np.ones(2)}
        return fastrl.QLearning(fastrl.envs.cliff(), discount=1, **options)

    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 0)
    with pytest.raises(IndexError):
        build().learn(1)
    assert numba.config.BOUNDSCHECK == 0
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="learning_rate: must be compiled"):
        build()
