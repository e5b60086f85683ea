"""A copy of a Python environment behaves as the original does, or is refused."""

import pickle
import random
import threading
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv

import fastrl
from fastrl.envs import as_environment
from fastrl.envs.copying import Template


def copies(source):
    """One for a thread, and one as another process would get it."""
    template = Template(source, as_environment(source))
    return [t.new_copy().to_gymnasium() for t in (template, pickle.loads(pickle.dumps(template)))]


def episode(env):
    seen = [np.array(env.reset(seed=0)[0])]
    env.action_space.seed(0)
    for _ in range(8):
        obs, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        seen += [np.array(obs), reward]
        if terminated or truncated:
            break
    return seen


def assert_copies_agree(env):
    twins = copies(env)
    expected = episode(env)
    for twin in twins:
        assert twin.unwrapped is not env.unwrapped
        np.testing.assert_equal(episode(twin), expected)


@pytest.mark.parametrize("name", ["Acrobot-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_a_used_environment_under_wrappers_with_state(name):
    env = wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(gymnasium.make(name)))
    episode(env)
    assert_copies_agree(env)


@pytest.mark.parametrize("name", ["CartPole", "CliffWalking"])
def test_a_compiled_environment_under_a_wrapper(name):
    assert_copies_agree(wrappers.ClipReward(fastrl.envs.make(name).to_gymnasium(), -0.5, 0.5))


class Engine:
    """Its hooks forget `power`, which is in a slot."""

    __slots__ = ("power",)

    def __init__(self):
        self.power = 10.0

    def __reduce__(self):
        return Engine, ()


class Cart(CartPoleEnv, gymnasium.utils.EzPickle):
    def __init__(self):
        super().__init__()
        gymnasium.utils.EzPickle.__init__(self)
        self.engine, self.wind, self.totals = (
            Engine(),
            random.Random(0),
            np.zeros((2, 3), order="F"),
        )
        self.last_total = self.totals[1, ::-2]

    def step(self, action):
        self.force_mag = self.engine.power + self.wind.random()
        self.totals += np.arange(3)
        obs, _, *rest = super().step(action)
        return obs, self.last_total[0], *rest


class Bonus(gymnasium.RewardWrapper):
    bonus = 0

    def reward(self, reward):
        return reward + self.bonus

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "bonus"}


def test_edits_views_and_closures_survive_hooks_that_would_lose_them():
    cart = Cart()
    cart.gravity, cart.engine.power = 1.6, 3.0
    env = Bonus(wrappers.TransformReward(cart, lambda reward: reward + cart.state[0]))
    env.bonus = 7
    assert_copies_agree(env)
    (twin, _), expected = copies(lambda: env), episode(env)
    np.testing.assert_equal(episode(twin), expected)


def test_a_sliding_window_stays_a_view():
    env = Cart()
    env.prices = np.zeros(5)
    env.windows = np.lib.stride_tricks.sliding_window_view(env.prices[1:], 2)
    twin = Template(env, as_environment(env)).new_copy().env
    twin.prices[:] = range(5)
    assert twin.windows.tolist() == [[1, 2], [2, 3], [3, 4]]


def test_a_copy_of_a_held_environment_is_not_held():
    env = Cart()
    fastrl.deep.DQN(env, discount=0.9).learn(1)
    assert "step" in vars(env)
    assert "step" not in vars(Template(env, as_environment(env)).new_copy().env)


def test_copying_leaves_a_local_class_as_it_was():
    class Local(CartPoleEnv):
        def step(self, action):
            return super().step(action)

    env, step = Local(), Local.step
    assert type(Template(env, as_environment(env)).new_copy().env) is Local
    assert Local.step is step


class Client:
    def __del__(self):
        """Would close the original's connection when a copy is dropped."""


class Table(dict):
    def __reduce__(self):
        return Table, ()


MEMORY = np.zeros(2)
FOREIGN = np.asarray(types.SimpleNamespace(__array_interface__=MEMORY.__array_interface__))


@pytest.mark.parametrize("part", [threading.Lock(), Client(), Table(a=1), object(), FOREIGN])
def test_what_cannot_be_copied_whole_is_refused_but_can_be_made(part):
    env = Cart()
    env.part = part
    with pytest.raises(TypeError, match=r"env: cannot be copied whole .*give a function"):
        copies(env)
    assert len(copies(Cart)) == 2
