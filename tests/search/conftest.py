import numpy as np
import pytest

from fastrl import envs


@pytest.fixture(scope="session")
def cart_pole():
    return envs.make("CartPole-v1")


def _reset(state, rng, params):
    for i in range(3):
        state[i] = params.start[i] + params.spread * rng.random()


def _step(state, action, rng, params):
    if state[0] > params.trap:
        raise ValueError("fell into the trap")
    state[0] += 0.1 * state[1]
    state[1] += 0.1 * (action[0] - 0.5 * action[1])
    return params.pay - params.unit * state[0] ** 2, abs(state[0]) > params.edge


@pytest.fixture(scope="session")
def compiled_slider():
    space, pushes = envs.Box(-np.inf, np.inf, 3), envs.Box([-1, -np.inf], [2, np.inf])
    options = {"params": _params(), "time_limit": 30}
    return envs.from_functions(_reset, _step, observations=space, actions=pushes, **options)


def _params():
    shape = {"start": np.array([1.0, 0.0, 7.0]), "spread": 0.0, "edge": 3.0, "trap": np.inf}
    return shape | {"pay": 5.0, "unit": 1.0}


@pytest.fixture
def slider(compiled_slider):
    """A mass with two thrusters, and a third entry that never changes. It is not random."""
    compiled_slider.params = _params()
    return compiled_slider
