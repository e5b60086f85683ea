"""An integer Box holds quantities, in observations and in actions."""

import pathlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from fastrl import envs
from fastrl.search import ARS, Rollouts

KEPT = pathlib.Path(__file__).parents[1] / "checkpoints" / "integer_boxes"


class Shop(gymnasium.Env):
    """One step, from a random member of `observation_space`, that pays `pay(obs, action)`."""

    def __init__(self, observation_space, action_space, pay, info=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.pay, self.info = pay, info or {}

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, self.info

    def step(self, action):
        assert self.action_space.contains(action)
        return self.obs, float(self.pay(self.obs, action)), True, False, {}


class Counter(gymnasium.Env):
    """Moves a counter by the action, for five steps, and pays for being near 4."""

    observation_space = spaces.Box(1, 6, (1,), np.int64)
    action_space = spaces.Box(-1, 1, (2,), np.int64)

    def reset(self, *, seed=None, options=None):
        self.count, self.age = np.array([1]), 0
        return self.count, {}

    def step(self, action):
        self.count, self.age = (self.count + action.sum()).clip(1, 6), self.age + 1
        return self.count, -abs(self.count.item() - 4), self.age == 5, False, {}


def test_an_integer_reading_is_learned_from_as_a_float_is():
    stock = spaces.Box(5000, 105_000, (1,), np.int64)
    env = Shop(stock, spaces.Box(0, 1), lambda obs, a: -abs(a[0] - (obs[0] - 5000) / 1e5))
    floats = wrappers.TransformObservation(env, np.float64, spaces.Box(0, np.inf, dtype=float))
    agent, expected = (ARS(each, step_size=0.05, seed=0).learn(640) for each in (env, floats))
    np.testing.assert_array_equal(agent.parameters, expected.parameters)
    assert agent.act([80_000]) == expected.act([80_000]) == pytest.approx(0.75, abs=0.1)


def test_categories_beside_quantities_stay_one_hot():
    seen = spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.Box(-5, 9, (2,), int))
    env = Shop(seen, spaces.Box(-np.inf, np.inf, dtype=float), lambda obs, action: action[0])
    weights = [100, 200, 300, 10, 1]
    with ThreadPoolExecutor(1) as executor:
        for rollouts in Rollouts(env), Rollouts(env, executor=executor):
            assert rollouts.act(weights, {"a": 2, "b": [-3, 7]}) == 200 - 30 + 7
            scores = rollouts.run(weights, episodes=9, seed=0).returns
            np.testing.assert_equal(scores, Rollouts(env).run(weights, episodes=9, seed=0).returns)
    assert Rollouts(env).score(weights) == 100 * env.obs["a"] + env.obs["b"] @ [10, 1]
    with pytest.raises(IndexError, match="out of range"):
        Rollouts(env).act(weights, {"a": 0, "b": [0, 0]})


@pytest.mark.slow
def test_compiled_copies_side_by_side_see_their_own_inputs():
    def reset(state, rng):
        state[:] = rng.integers(-5, 9), rng.integers(1, 4), rng.integers(-5, 9)

    def step(state, action, rng):
        miss = action[0] - (state[0] + 100 * state[1] + 10 * state[2])
        state[:] = rng.integers(-5, 9), rng.integers(1, 4), rng.integers(-5, 9)
        return 1 - abs(miss), rng.random() < 0.3

    amount = spaces.Box(-5, 9, (1,), int)
    seen = spaces.Tuple([amount, spaces.Discrete(3, start=1), amount])
    env = envs.from_functions(reset, step, observations=seen, actions=envs.Box(-np.inf, np.inf))
    scores = Rollouts(env).run([1, 100, 200, 300, 10], episodes=100, seed=0)
    np.testing.assert_array_equal(scores.returns, scores.lengths)


@pytest.mark.parametrize(("products", "most", "best"), [(2, 2, 2), (4, 10, 3), (8, 20, 3)])
def test_narrow_amounts_are_learned_with_an_output_each(products, most, best):
    orders = spaces.Box(0, most, (products,), np.int64)
    env = Shop(spaces.Discrete(1), orders, lambda obs, action: -abs(action - best).sum())
    agent = ARS(env, seed=0).learn(1000)
    assert agent.rollouts.size == products
    assert agent.act(0).tolist() == [best] * products


def test_a_mask_makes_amounts_choices():
    mask, orders = np.array([0, 0, 1, 0], np.int8), spaces.Box(5, 8, (1,), np.int64)
    env = Shop(spaces.Discrete(1), orders, lambda obs, action: action[0], {"action_mask": mask})
    with pytest.raises(ValueError, match="discrete_boxes=True"):
        ARS(env).learn(1)
    assert ARS(env, discrete_boxes=True).evaluate(1) == 7
    env.action_masks = lambda: mask
    assert ARS(env).evaluate(1) == 7


def test_a_policy_of_the_first_release_acts_and_learns_as_it_did(tmp_path):
    """The files are of 160 steps on Counter. The pickle holds its spaces alone."""
    with np.load(KEPT / "expected.npz") as expected:
        actions, learned = expected["actions"], expected["learned"]
    loaded = ARS.load(KEPT / "ARS.npz", Counter())
    loaded.save(tmp_path / "again.npz")
    agent, rollouts = pickle.loads((KEPT / "ARS.pickle").read_bytes())
    bare = Rollouts(Counter(), scale_actions=False, discrete_boxes=True)
    for count, action in enumerate(actions, 1):
        for engine in rollouts, bare:
            np.testing.assert_array_equal(engine.act(agent.parameters, [count]), action)
        np.testing.assert_array_equal(agent.act([count]), action)
    for old in loaded, ARS.load(tmp_path / "again.npz", Counter()):
        np.testing.assert_allclose(old.learn(160).parameters, learned, 1e-9, 1e-12)
