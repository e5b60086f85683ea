import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from fastrl import envs


def stay(state, rng):
    pass


def idle(state, action, rng):
    return 0.0, False


def replacing(state, action, rng):
    state = state + action
    return 0.0, state[0] == 2


def halving(state, action, rng):
    state[0] += 0.5 * action
    return 0.0, False


def nudge(place, amount):
    place[0] += amount


def test_a_state_may_be_changed_in_place_and_by_rounded_floats():
    def step(state, action, rng):
        state += action
        state[0] = round(1.4 * state[0])
        return 0.0, False

    batch = envs.Batch(envs.from_functions(stay, step, observations=9, actions=3))
    batch.reset()
    batch.step(2)
    assert batch.state[0, 0] == 3


@pytest.fixture(scope="module")
def walk():
    """A walk on a 3 x 4 board whose actions after the second misbehave."""

    def reset(state, rng, params):
        state[1] += rng.integers(2)

    def step(state, action, rng, params):
        if action == 2:
            raise KeyError("trapdoor", state[0])
        if action == 3:
            state[2] = 0
        state[min(action, 1)] += 9 if action == 4 else 1
        return np.nan if action == 5 else params["pay"], state[0] == 2

    return envs.from_functions(
        reset, step, observations=(3, 4), actions=6, params={"pay": 1.5}, time_limit=3
    )


def test_termination_and_truncation_are_apart(walk):
    batch = envs.Batch(walk, 2, seed=0)
    batch.reset()
    starts = batch.state[:, 1].copy()
    batch.step([0, 1]), batch.step([0, 0])
    assert batch.observation.tolist() == [[2, starts[0]], [1, starts[1] + 1]]
    assert (batch.terminated.tolist(), batch.truncated.any()) == ([True, False], False)
    with pytest.raises(ValueError, match="copy 0 needs a reset"):
        batch.step([0, 0])
    batch.reset(only_ended=True)
    batch.step([1, 1])
    assert batch.age.tolist() == [1, 3]
    assert (batch.terminated.any(), batch.truncated.tolist()) == (False, [False, True])


def test_new_params_take_effect_without_compiling(walk, monkeypatch):
    batch = envs.Batch(walk)
    monkeypatch.setitem(walk.params, "pay", -4.0)
    batch.reset()
    batch.step(0)
    assert (batch.reward[0], len(walk._functions._callbacks)) == (-4, 2)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (2, KeyError, "'trapdoor', 1"),
        (3, IndexError, "out of bounds"),
        (4, ValueError, "at step 2 .* entry 1 of the state is (9|10), out of range for 4 values"),
        (5, ValueError, "at step 2 .* the reward is nan"),
        (6, IndexError, "action: 6 is out of range for 6 actions"),
        (0.5, ValueError, "action: must be a whole number"),
        ([0, 0], ValueError, "action: must have 1 entries"),
    ],
)
def test_a_failing_step_raises_and_the_batch_carries_on(walk, capfd, action, error, message):
    batch = envs.Batch(walk, seed=0)
    batch.reset()
    batch.step(0)
    with pytest.raises(error, match=message):
        batch.step(action)
    batch.reset()
    batch.step(0)
    assert (batch.state[0, 0], capfd.readouterr()) == (1, ("", ""))


@pytest.mark.slow
def test_rng_is_a_numpy_generator():
    def reset(state, rng):
        state[0], state[1], state[2] = rng.random(), rng.normal(3, 2), rng.poisson(4)
        state[3], state[4] = rng.integers(5), rng.integers(2, 4, endpoint=True)
        state[5], state[6] = rng.choice((10, 20)), rng.choice(3, p=np.array([0.2, 0, 0.8]))

    env = envs.from_functions(reset, idle, observations=envs.Box(-np.inf, np.inf, 7), actions=1)
    batch = envs.Batch(env, 40_000, seed=0)
    batch.reset()
    np.testing.assert_allclose(batch.state.mean(0), [0.5, 3, 4, 2, 3, 15, 1.6], 0.015)
    np.testing.assert_allclose(batch.state.var(0), [1 / 12, 4, 4, 2, 2 / 3, 25, 0.64], 0.03)


@pytest.mark.filterwarnings("error:.*WARN")
@pytest.mark.slow
def test_lambdas_over_a_hidden_state_pickle_and_pass_the_checker():
    def step(state, action, rng):
        state[1, 1] = min(max(action[0] * action[1], -1), 1)
        return 1, 0

    env = envs.from_functions(
        lambda state, rng: None,
        step,
        observations=envs.Box(-9, 9, 3),
        actions=envs.Box(-1, 1, 2),
        state=[[7.0, 0], [0, 0]],
        observe=lambda state: (state[0, 0], 2, state[1, 1]),
    )
    view = pickle.loads(pickle.dumps(env)).to_gymnasium()
    check_env(view)
    view.reset()
    assert view.step([0.5, -0.5])[0].tolist() == [7, 2, -0.25]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reset": lambda state, rng: 3}, TypeError, "reset: must write into `state`"),
        ({"step": lambda s, a, rng: 1.0}, TypeError, r"step: must return \(reward, terminated\)"),
        ({"step": lambda s, a, rng: (True, 1.0)}, TypeError, "step: must return"),
        ({"step": lambda s, a, rng: (np.random.random(), True)}, TypeError, "step: .* use `rng`"),  # noqa: NPY002
        ({"step": lambda s, a: (1.0, True)}, TypeError, r"step: must take \(state, action, rng\)"),
        ({"step": replacing}, TypeError, r"step: assigns to `state`.* state\[:\] ="),
        ({"step": halving}, TypeError, r"step: stores a float in `state` at line \d+"),
        ({"step": lambda s, a, rng: (nudge(s, 0.5), True)}, TypeError, "a float in `place`"),
        ({"reset": None}, TypeError, "reset: must be a function"),
        ({"observe": lambda s: 0.5}, TypeError, "observe: must return 1 integers"),
        ({"mask": lambda s: (True,)}, TypeError, "mask: must return 2 integers or booleans"),
        ({"state": [0, 0]}, ValueError, "state: has 2 entries and the observation 1"),
        ({"observations": 0}, ValueError, "observations: must be at least 1"),
        ({"observations": "3"}, TypeError, "observations: must be a count"),
        ({"actions": (2, 2)}, ValueError, "actions: must be one count or a Box"),
    ],
)
def test_a_bad_definition_is_refused_at_once(options, error, message):
    arguments = {"reset": stay, "step": idle, "observations": 3, "actions": 2} | options
    with pytest.raises(error, match=message):
        envs.from_functions(**arguments)


def test_a_batch_too_large_for_memory_is_refused(walk):
    with pytest.raises(ValueError, match="count: the batch"):
        envs.Batch(walk, 10**15)
