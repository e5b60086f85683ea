"""Compiled environments whose spaces are Gymnasium's."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import fastrl
from fastrl import envs
from fastrl.search import Rollouts


def stay(state, rng):
    pass


def echo(state, action, rng):
    for i in range(state.size):
        state.flat[i] = action.flat[i]
    return int(action.shape == state.shape), False


@pytest.mark.slow
def test_states_actions_and_masks_count_from_their_start():
    def reset(state, rng):
        state[0] = -2

    def step(state, action, rng):
        state[0] += action
        return -1.0, state[0] == 2

    env = envs.from_functions(
        reset,
        step,
        observations=spaces.Discrete(5, start=-2),
        actions=spaces.Discrete(3, start=-1),
        mask=lambda state: (state[0] > -2, False, True),
    )
    agent = fastrl.QLearning(env, discount=1, learning_rate=1, epsilon=1, seed=0).learn(2000)
    assert agent.q.max(axis=1)[:4].tolist() == [-4, -3, -2, -1]
    assert [agent.act(obs, greedy=True) for obs in range(-2, 2)] == [1] * 4
    view = env.to_gymnasium()
    assert (view.reset()[0], view.step(1)[0], view.step(-1)[0]) == (-2, -1, -2)
    assert view.step(-1)[4]["action"] == 1
    with pytest.raises(IndexError, match="action: 2 is out of range"):
        view.step(2)
    view.state[0] = 1
    assert view.action_masks().tolist() == [True, False, True]
    view.state = [-2]
    assert view.step(-1)[::4] == (-1, {"action": 1, "action_mask": pytest.approx([1, 0, 1])})
    view.state = [3]
    with pytest.raises(ValueError, match="state 3 is out of range for 5 states from -2"):
        view.step(1)


def test_a_written_state_brings_its_own_mask():
    mdp = envs.gambler(goal=6)
    view, batch = envs.from_mdp(mdp).to_gymnasium(), envs.Batch(envs.from_mdp(mdp), 2, seed=0)
    for state in 1, 3, 1:
        view.reset(seed=0)
        view.state[0] = state
        assert "action" not in view.step(np.flatnonzero(mdp.allowed[state])[-1])[4]
    batch.reset()
    batch.state[:, 0] = 3, 1
    largest = np.flatnonzero(mdp.allowed[3])[-1]
    with pytest.raises(ValueError, match="the mask of copy 1 forbids"):
        batch.step([largest, largest])


@pytest.mark.slow
def test_an_integer_box_of_any_size_has_a_view():
    space = spaces.Box(0, 40, (16,), np.int64)
    view = envs.from_functions(stay, echo, observations=space, actions=space).to_gymnasium()
    assert Rollouts(view, time_limit=2).score(np.zeros(16 * 16)) == 2
    view.reset()
    assert view.step(np.arange(16, dtype=np.float32) + 0.7)[0].tolist() == list(range(1, 17))
    with pytest.raises(IndexError, match="is out of range"):
        view.step(np.full(16, 41))


@pytest.mark.parametrize("choice", [0, 4, 1.5])
def test_a_choice_beside_an_amount_must_be_one_of_the_choices(choice):
    env = envs.Environment(1, spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 1)]))
    assert env.encode_action((2, [0.5])).tolist() == [0, 1, 0, 0.5]
    with pytest.raises((IndexError, ValueError), match=r"action: .*(out of range|whole number)"):
        env.encode_action((choice, [0.5]))


def test_a_misspelt_parameter_of_a_built_in_environment_is_named():
    env = envs.make("CartPole")
    env.params["gravty"] = 99
    with pytest.raises(TypeError, match="params: 'gravty' is not one of gravity, "):
        envs.Batch(env)


@pytest.mark.slow
@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [0, 0]]),
        spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        spaces.Box(-2, 5, (2, 3), np.float64),
    ],
    ids=lambda space: type(space).__name__,
)
def test_an_action_reaches_step_and_comes_back_as_an_observation(space):
    env = envs.from_functions(stay, echo, observations=space, actions=space)
    view = env.to_gymnasium()
    assert view.observation_space == view.action_space == space
    assert pickle.loads(pickle.dumps(env)).encode_observation(space.sample()).size
    check_env(view, skip_render_check=True)
    space.seed(0)
    for action in [space.sample() for _ in range(20)]:
        np.testing.assert_equal(view.step(action)[:2], (action, 1))


@pytest.mark.slow
def test_a_policy_reaches_step_with_the_action_that_act_gives():
    def step(state, action, rng):
        return action[0] + 1e-4 * action[1] + 10 * action[2], True

    space = spaces.Tuple(
        [spaces.Discrete(3, start=1), spaces.Box(0, np.array([999, 2]), dtype=int)]
    )
    rollouts = Rollouts(envs.from_functions(stay, step, observations=1, actions=space))
    policies = np.random.default_rng(0).normal(size=(30, rollouts.size))
    actions = [np.hstack(rollouts.act(policy, 0)) for policy in policies]
    assert rollouts.size == 3 + 1 + 1
    np.testing.assert_allclose(rollouts.score(policies), np.dot(actions, [1, 1e-4, 10]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": spaces.Dict(a=spaces.Discrete(2))}, "observations: Dict.* no array form"),
        ({"actions": spaces.Tuple([spaces.Text(3)])}, "actions: must consist of choices"),
        ({"actions": spaces.Sequence(spaces.Discrete(2))}, "actions: .* must have a fixed size"),
        ({"observations": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])}, "mixes"),
        ({"actions": spaces.MultiBinary(2), "mask": stay}, "mask: is for .* one axis"),
    ],
)
def test_a_space_that_functions_cannot_use_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        envs.from_functions(stay, echo, **{"observations": 2, "actions": 2} | options)


@pytest.mark.slow
def test_gymnasium_is_imported_only_for_those_who_use_it():
    code = (
        "import sys, fastrl; fastrl.search.ARS('Pendulum').learn(1).act([0, 0, 0]);"
        " assert 'gymnasium' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
