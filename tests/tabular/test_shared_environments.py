"""A learner holds a Gymnasium environment in mid-episode, and any other user takes it over."""

import copy
import pickle
import weakref

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import fastrl
from fastrl import envs


class Corridor(gymnasium.Env):
    """Each step moves on by one of ten cells. Nothing that it stores ever changes its identity."""

    observation_space, action_space = gymnasium.spaces.Discrete(11), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.cell = [0]

    def reset(self, *, seed=None, options=None):
        self.cell[0] = 0
        return 0, {"action_mask": np.int8([1, 1])}

    def step(self, action):
        self.cell[0] += 1
        return self.cell[0], 1.0, self.cell[0] == 10, False, {"action_mask": np.int8([1, 1])}


class Swapping(gymnasium.ActionWrapper):
    def action(self, action):
        return 1 - action


STACKS = {
    "bare": Corridor,
    "wrapped": lambda: wrappers.TimeLimit(wrappers.OrderEnforcing(Corridor()), 50),
    "with translated masks": lambda: Swapping(Corridor()),
}


@pytest.fixture(params=STACKS)
def env(request):
    return STACKS[request.param]()


def learner(env):
    return fastrl.QLearning(env, discount=1, seed=0)


def step_a_batch(env):
    batch = envs.Batch(envs.from_gymnasium(env))
    batch.reset()
    batch.step(0)


USES = {
    "reset": lambda env: env.reset(),
    "step": lambda env: env.step(0),
    "innermost reset": lambda env: env.unwrapped.reset(),
    "innermost step": lambda env: env.unwrapped.step(0),
    "another wrapper": lambda env: gymnasium.Wrapper(env.unwrapped).step(0),
    "another learner": lambda env: learner(env).learn(2),
    "a batch": step_a_batch,
    "roll-outs": lambda env: fastrl.search.ARS(env, directions=1).learn(1),
}


def started_anew(agent):
    """Whether a learner that has taken three steps needs ten more to finish an episode."""
    agent.learn(episodes=1)
    assert agent.episode_lengths.tolist() == [10]
    return {10: False, 13: True}[agent.steps]


def assigned(env):
    return {"reset", "step", "__getstate__"} & {*vars(env), *vars(env.unwrapped)}


def test_short_calls_restart_no_episode(env):
    agent = learner(env)
    for _ in range(10):
        agent.learn(3)
    assert agent.episode_lengths.tolist() == [10, 10, 10]
    assert not assigned(env), "it is held only in mid-episode"


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_any_other_use_takes_it_over(env, use):
    agent = learner(env).learn(3)
    use(env)
    assert started_anew(agent)


def test_a_callback_can_take_it_over(env):
    assert started_anew(learner(env).learn(3, callback=lambda _: env.reset()))


def test_a_curriculum_ends_no_episode(env):
    def harder(agent):
        env.unwrapped.wind = agent.steps

    assert learner(env).learn(30, callback=harder, every=1).episode_lengths.tolist() == [10] * 3


def test_a_grid_over_it_is_held_too():
    env = gymnasium.make("MountainCar-v0", max_episode_steps=10)
    agent = learner(envs.discretize(env, 3)).learn(3)
    env.step(0)
    assert started_anew(agent)


def test_a_batch_that_began_earlier_takes_it_over(env):
    batch = envs.Batch(envs.from_gymnasium(env))
    batch.reset()
    agent = learner(env).learn(3)
    batch.step(0)
    assert started_anew(agent)


@pytest.mark.parametrize("use", [USES["reset"], step_a_batch])
def test_taking_it_over_leaves_no_trace(env, use):
    learner(env).learn(3)
    use(env)
    assert not assigned(env)


def test_a_method_kept_from_between_calls_takes_it_over_every_time(env):
    learner(env).learn(3)
    reset = env.reset
    for _ in range(2):
        agent = learner(env).learn(3)
        assert reset()[0] == 0
        assert started_anew(agent)


@pytest.mark.parametrize("held", [False, True])
def test_a_step_assigned_to_the_instance_is_used_and_kept(env, held):
    agent = learner(env).learn(3 * held)
    step = env.step
    env.step = doubled = lambda action: (lambda obs, _, *rest: (obs, 2.0, *rest))(*step(action))
    while not agent.episodes:
        agent.learn(1)
    assert agent.episode_returns.tolist() == [20]
    assert copy.copy(agent.learn(1).env.env).step is doubled
    env.reset()
    assert env.step is doubled


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_a_copy_is_not_held_and_leaves_the_hold(duplicate):
    env = Corridor()
    agent = learner(env).learn(3)
    twin = duplicate(env)
    assert vars(twin) == {"cell": [3]}
    duplicate(agent)
    assert not started_anew(agent)


def test_a_held_environment_is_read_as_before():
    env = gymnasium.make("FrozenLake-v1")
    expected = fastrl.MDP.from_gymnasium(env).rewards
    agent = learner(env).learn(1)
    assert assigned(env)
    np.testing.assert_array_equal(fastrl.MDP.from_gymnasium(env).rewards, expected)
    assert b"fastrl" not in pickle.dumps(env)
    assert agent.env._readers[0]._wrapper is envs.from_gymnasium(env)._readers[0]._wrapper is None


def test_the_hold_does_not_keep_its_learner_alive(env):
    alive = weakref.ref(learner(env).learn(3))
    assert alive() is None
    assert env.step(0)[0] == 4
