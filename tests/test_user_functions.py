"""What models, environments, rates, dynamics and games share: the compiling of plain functions."""

import collections
import copy
import dataclasses
import gc
import pickle
import subprocess
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba.core import event

import fastrl
from fastrl._numba import Functions, Loop, Params, Pointer, callbacks, functions


def evaluating(compiler):
    f = compiler.compile("f", {"x": 0})

    def loop(frame, params, begin, end):
        frame.out[0] = f(begin, params)

    return Loop(loop, out=Pointer(np.float64))


def through_c(function):
    """function(x, params), called as a kernel would call it."""
    held = Functions({"f": function})

    def call(x, params=None):
        packed, out = held.prepare(params), np.zeros(1)
        address = held.callback(evaluating, ("f",), packed)
        callbacks.call(address, callbacks.new_frame(packed, out), x, x + 1)
        return out[0]

    return call


def module_of(source, **names):
    module = types.ModuleType("physics")
    vars(module).update(names, np=np, numba=numba)
    exec(source, vars(module))
    return module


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
    call = through_c(f)
    assert call(2, first) == 0.5 + 5 + 10 + 100 + 1000
    with event.install_recorder("numba:compile") as compiled:
        assert call(2, second) == 1 + 20 + 200
    assert not compiled.buffer


def test_exceptions_reach_the_caller_and_nothing_prints(capfd):
    def entry(table, x):
        return table[x]

    @numba.njit
    def f(x, params):
        if x == 7:
            raise KeyError("no such state", x)
        return entry(params, x)

    call = through_c(f)
    with pytest.raises(KeyError, match="'no such state', 7"):
        call(7, [1.0, 2.0])
    with pytest.raises(IndexError, match="a function of yours"):
        call(2, [1.0, 2.0])
    assert call(1, [1.0, 2.0]) == 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("function", "params", "expected"),
    [(lambda x: x / 2, 5, 1.5), (lambda x, params=4.0: x * params, None, 12)],
)
def test_params_are_optional(function, params, expected):
    assert through_c(function)(3, params) == expected


def unreadable(x):
    return open(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (len, "f: must be a function made by def or lambda"),
        (lambda: 0, r"f: must take \(x\) or \(x, params\), not \(\)"),
        (lambda x, params: 0, "f: takes `params`, but params= was not given"),
        (lambda x: unreadable(x), r"f: Numba cannot compile.*'open'.*functions.py, line \d+\)$"),
        (lambda x: nowhere(x), "f: Numba cannot compile.*'nowhere' is not defined"),  # noqa: F821
        (lambda x: np.eye(2) @ np.ones((2, 2), np.int64), "with floats of one type"),
        (lambda x: x + "1", r"f: Numba cannot compile.*add\(int64, .*py, line \d+\)$"),
    ],
)
def test_a_function_that_cannot_be_compiled_gets_a_short_message(function, message):
    with pytest.raises(TypeError, match=message) as caught:
        through_c(function)(0)
    assert len(str(caught.value)) < 400


def test_params_that_are_not_numbers_are_named():
    with pytest.raises(TypeError, match=r"params\[1\]\['name'\]: must hold real numbers"):
        Params((1.0, {"name": "cart"}))


PHYSICS = """
def drag(x, power=2):
    return DENSITY * square(x) * power

def square(x):
    return x * x

def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

def is_even(n):
    return True if n == 0 else is_odd(n - 1)

def is_odd(n):
    return False if n == 0 else is_even(n - 1)

@numba.njit
def lift(x):
    return DENSITY * square(x)

@numba.njit("int64(int64)")
def whole(x):
    return x
"""


def test_plain_helpers_compile_wherever_they_are_found_and_are_left_as_they_were():
    physics = module_of(PHYSICS, DENSITY=0.5)
    package, before = module_of("", physics=physics), dict(vars(physics))

    def half(x):
        return x / 2

    def f(x, last=half):
        recursive = physics.factorial(x) + 1000 * physics.is_even(x)
        decorated = physics.lift(x) + physics.whole(x + 0.5)
        return package.physics.drag(x) + recursive + decorated + last(half(x))

    assert through_c(f)(4) == 16 + 1024 + 12 + 1
    assert vars(physics) == before
    assert not physics.lift.signatures
    with pytest.raises(numba.TypingError, match="square"):
        physics.lift(1)


def test_only_a_change_to_a_variable_that_is_read_counts():
    physics, gains = module_of(PHYSICS, DENSITY=2.0, goal=0, table=(np.ones(2), np.nan)), np.ones(2)
    held = Functions({"f": lambda x: [physics.drag(x.goal) + gains[0] * physics.table for _ in x]})
    physics.goal, physics.DENSITY, gains = 1, 4 / 2, np.ones(2)
    held.require_unchanged()

    def refused(name, reader):
        with pytest.raises(ValueError, match=f"f: `{name}`, which {reader} reads, has changed"):
            held.require_unchanged()

    gains[1] = 0
    refused("gains", "<lambda>")
    gains[1], physics.DENSITY = 1, 3.0
    refused("DENSITY", "drag")
    physics.DENSITY, physics.table[0][1] = 2.0, 5
    refused("physics.table", "<lambda>")
    physics.table[0][1], physics.square = 1, abs
    refused("square", "drag")


def test_a_new_object_sees_the_new_value_even_through_a_compiled_helper():
    physics = module_of("scaled = numba.njit(lambda x: SCALE * x)", SCALE=2.0)
    assert physics.scaled(1) == 2
    physics.SCALE = 3.0
    assert through_c(lambda x: physics.scaled(x))(1) == 3


def test_an_array_over_a_megabyte_is_read_in_place_but_a_model_refuses_an_edit():
    table = np.zeros(200_000)
    call, exact = through_c(lambda x: table[x]), Functions({"f": lambda x: table[x]}, exact=True)
    assert call(777) == 0
    table[777] = 5
    assert call(777) == 5
    with pytest.raises(ValueError, match="`table`"):
        exact.require_unchanged()
    table = table.copy()
    with pytest.raises(ValueError, match="`table`"):
        call(777)


def test_one_function_is_compiled_once_for_all_objects_and_threads():
    def build(scale):
        weights = np.full(2, scale)
        return through_c(lambda x: x * weights[0])

    with event.install_recorder("numba:compile") as compiled, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda scale: build(scale)(2), [3.0] * 4)) == [6] * 4
        gc.collect()
        assert build(3.0)(2) == 6
    started = [entry.data["dispatcher"].py_func for _, entry in compiled.buffer if entry.is_start]
    assert sum(f.__code__.co_freevars == ("weights",) for f in started) == 1
    assert build(4.0)(2) == 8


def test_compiled_code_does_not_keep_a_large_array_for_ever():
    def use(table):
        through_c(lambda x: table[x])(0)
        return weakref.ref(table)

    kept = use(np.zeros(200_000))
    functions._latest_large.clear()
    while gc.collect():
        pass
    assert kept() is None


def test_small_arrays_mix_integers_and_floats_as_numpy_does():
    def f(x):
        A, v = np.array([[1, 0.1], [0, x]]), np.array([x, 2])
        row = [1.0, 2.0]
        row.append(3.0)
        return (A @ v)[0] + np.dot(v, A)[1] + v @ v + np.array(row).sum() + (v[:x] @ v)

    call = through_c(f)
    assert call(3) == pytest.approx(f(3))
    with pytest.raises(ValueError, match="inner dimension"):
        call(1)


PAYING = """
def paid(x):
    return PAY

def outcomes(state, action):
    return 1.0, state, paid(0)

def reset(state, rng):
    pass

def step(state, action, rng):
    return paid(0), True

def play(state, move):
    return paid(0), True

def rate(visits):
    return paid(0)

def cost(x, u):
    return u[0] ** 2 + paid(0)
"""


def learner(m):
    return fastrl.TD(fastrl.MDP([[[1.0]]], [[1.0]]), [0], discount=0, learning_rate=m.rate)


def stepped(batch):
    batch.truncated[:] = batch.terminated[:] = False
    batch.step(0)
    return batch.reward[0]


def environment(m):
    return fastrl.envs.from_functions(m.reset, m.step, observations=1, actions=1)


# How to build each kind of object from the module above, and a call that gives its PAY.
KINDS = {
    "model": (
        lambda m: fastrl.MDP.from_function(m.outcomes, shape=1, num_actions=1),
        lambda mdp: fastrl.solve(mdp, discount=0).values[0],
    ),
    "environment": (
        environment,
        lambda env: fastrl.SARSA(env, discount=0).learn(1).episode_returns[0],
    ),
    "batch": (lambda m: fastrl.envs.Batch(environment(m)), stepped),
    "rate": (learner, lambda agent: 1 - (1 - agent.learn(1).values[0]) ** (1 / agent.steps)),
    "dynamics": (
        lambda m: fastrl.control.ILQR(lambda x, u: x[0] + u[0], m.cost),
        lambda planner: planner.solve([0], [[0]]).cost,
    ),
    "game": (
        lambda m: fastrl.search.Game([0], m.play, lambda state: True, moves=1),
        lambda game: game.play([0], 0)[1],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_refuses_a_changed_global_and_its_copies_keep_the_old(kind):
    (build, use), module = KINDS[kind], module_of(PAYING, PAY=0.5)
    first = build(module)
    assert use(first) == pytest.approx(0.5)
    module.PAY = 0.25
    with pytest.raises(ValueError, match=r"`PAY`, which paid reads, has changed.* `params`"):
        use(first)
    with event.install_recorder("numba:compile") as compiled:
        for other in copy.deepcopy(first), pickle.loads(pickle.dumps(first)):
            assert use(other) == pytest.approx(0.5)
    assert not compiled.buffer


@pytest.mark.slow
def test_a_pickle_carries_helpers_and_their_values_to_another_process():
    physics = module_of(PHYSICS, DENSITY=0.5)

    def outcomes(state, action):
        return 1.0, state, physics.lift(2) + physics.whole(1.5) + physics.factorial(3)

    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).rewards[0, 0])"
    data = pickle.dumps(fastrl.MDP.from_function(outcomes, shape=1, num_actions=1))
    assert float(subprocess.check_output([sys.executable, "-c", script], input=data)) == 9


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
