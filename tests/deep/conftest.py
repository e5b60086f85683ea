import copy

import numpy as np
import pytest

import fastrl


@pytest.fixture(scope="session")
def cart_pole():
    return fastrl.envs.make("CartPole-v1")


@pytest.fixture(params=["DQN", "TorchDQN"])
def kind(request):
    """Runs the test on each agent."""
    if request.param == "TorchDQN":
        request.getfixturevalue("torch")
    return getattr(fastrl.deep, request.param)


@pytest.fixture
def make(kind, cart_pole):
    """An agent that soon learns, and seldom."""

    def build(env=cart_pole, **options):
        usual = {"discount": 0.9, "learning_starts": 20, "train_every": 10, "target_every": 25}
        usual |= {"batch_size": 16, "epsilon": 0.3, "n_step": 1, "seed": 0}
        return kind(env, **usual | options)

    return build


@pytest.fixture
def assert_same():
    """Two agents agree in every bit of their state and their buffers."""

    def contents(agent):
        stored = vars(agent.buffer.get(agent.buffer.ids))
        state = agent._snapshot() | {"history.steps_per_second": None}
        return state, stored, vars(copy.deepcopy(agent.buffer).sample(8))

    return lambda one, other: np.testing.assert_equal(contents(one), contents(other))


@pytest.fixture
def toy_env():
    """toy_env(space, observe, reward): a Gymnasium task of two actions, whose steps count up."""
    gymnasium = pytest.importorskip("gymnasium")

    class Toy(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, space, observe, reward=lambda t: 1.0):
            self.observation_space, self.observe, self.reward, self.t = space, observe, reward, 0

        def reset(self, *, seed=None, options=None):
            return self.observe(self.t), {}

        def step(self, action):
            self.t += 1
            return self.observe(self.t), self.reward(self.t), self.t % 7 == 0, False, {}

    return Toy
