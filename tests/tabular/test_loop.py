"""The loop round an update: endings, masks, the schedules' clocks and the record of episodes."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl import envs, schedules


class Dice(gymnasium.Env):
    """Its states, rewards, endings and masks are all random, and it notes each step."""

    def __init__(self, actions=3, *, masked=False, fails_at=None):
        self.observation_space, self.action_space = Discrete(4), Discrete(actions)
        self.masked, self.fails_at, self.rng = masked, fails_at, np.random.default_rng(0)
        self.steps, self.masks = [], []

    def roll(self):
        size, self.state = self.action_space.n, int(self.rng.integers(4))
        self.mask = self.rng.random(size) < (0.5 if self.masked else 1)
        self.mask[self.rng.integers(size)] = True
        return self.state, {"action_mask": self.mask.astype(np.int8)} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        return self.roll()

    def step(self, action):
        if len(self.steps) == self.fails_at:
            self.fails_at = None
            raise OSError
        assert self.mask[action]
        state, (following, info) = self.state, self.roll()
        reward, (terminated, truncated) = self.rng.normal(), (self.rng.random(2) < 0.1).tolist()
        self.steps.append((state, action, reward, following, terminated, truncated))
        self.masks.append(self.mask)
        return following, reward, terminated, truncated, info


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("actions", [3, 7])
@pytest.mark.parametrize("clock", ["steps", "episodes", "visits"])
def test_q_learning_makes_the_textbooks_updates_of_what_it_met(clock, actions, masked):
    env, rates = Dice(actions, masked=masked), np.random.default_rng(1).random(400)
    agent = fastrl.QLearning(
        env, discount=0.9, learning_rate=schedules.lookup(rates, by=clock), epsilon=0.5, seed=0
    ).learn(400)

    q, visits, returns, lengths = np.zeros((4, actions)), np.zeros((4, actions), int), [0], [0]
    for t, (state, action, reward, following, terminated, truncated) in enumerate(env.steps):
        time = {"steps": t, "episodes": len(returns) - 1, "visits": visits[state, action]}[clock]
        future = 0 if terminated else q[following, env.masks[t]].max()
        q[state, action] += rates[time] * (reward + 0.9 * future - q[state, action])
        visits[state, action] += 1
        returns[-1] += reward
        lengths[-1] += 1
        if terminated or truncated:
            returns, lengths = [*returns, 0], [*lengths, 0]

    shown = agent.q > -np.inf
    assert_allclose(agent.q[shown], q[shown], 1e-12)
    assert_array_equal(agent.visits, visits)
    assert_allclose(agent.episode_returns, returns[:-1], 1e-12)
    assert agent.episode_lengths.tolist() == lengths[:-1]


@pytest.mark.parametrize(("option", "high"), [("epsilon", 1), ("temperature", 1e9)])
@pytest.mark.parametrize("clock", ["steps", "episodes", "visits"])
def test_exploration_is_on_just_when_its_schedule_says(option, high, clock):
    env, on = Dice(1000), np.random.default_rng(1).random(200) < 0.5
    options = {option: schedules.lookup(high * on, by=clock), "learning_rate": 0, "seed": 0}
    fastrl.QLearning(env, discount=0, initial=np.tile(np.arange(1000), (4, 1)), **options).learn(
        200
    )

    state, action, _, _, terminated, truncated = np.array(env.steps).T
    ended = np.logical_or(terminated, truncated)
    times = {
        "steps": np.arange(200),
        "episodes": ended.cumsum() - ended,
        "visits": np.tril(state == state[:, None], -1).sum(1),
    }
    explored, scheduled = action != 999, on[times[clock]]
    assert not explored[~scheduled].any()
    assert explored[scheduled].mean() > 0.97  # One draw in a thousand is the best action.


def test_the_mask_that_comes_with_a_termination_is_ignored():
    class Once(Dice):
        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": np.int8([1, 0, 0])}

        def step(self, action):
            return 1, 1.0, True, False, {"action_mask": np.int8([1, 0, 0])}

    q = fastrl.QLearning(Once(), discount=1, learning_rate=1).learn(1).q
    assert q[:2].tolist() == [[1, -np.inf, -np.inf], [0, 0, 0]]


def test_a_mask_given_to_act_does_not_outlast_it_into_learning():
    env = Dice(masked=True)
    agent = fastrl.QLearning(env, discount=0.9, seed=0)
    for _ in range(50):
        agent.learn(1)
        agent.act(env.state, mask=~env.mask | env.mask.all())
    assert len(env.steps) == 50  # The environment asserts that it allows each action.


def test_an_episode_that_breaks_off_leaves_no_record_and_no_trace():
    options = {"discount": 0.9, "trace_decay": 0.9, "epsilon": 0, "seed": 0}
    env = Dice(1, fails_at=2)
    agent = fastrl.QLearning(env, **options)
    with pytest.raises(OSError):  # noqa: PT011
        agent.learn(9)
    assert agent.episodes == 0
    before = agent.q.copy()
    agent.learn(episodes=1)

    afresh = fastrl.QLearning(envs.Environment(4, 1), initial=before, **options)
    for step in env.steps[2:]:
        afresh.observe(*step)
    assert_array_equal(agent.q, afresh.q)
    assert agent.episode_lengths.tolist() == [len(env.steps) - 2]
    assert_allclose(agent.episode_returns, [sum(step[2] for step in env.steps[2:])])


def test_steps_that_do_not_follow_each_other_are_of_different_episodes():
    forever = fastrl.MDP(np.full((2, 1, 2), 0.5), np.ones((2, 1)), time_limit=5)
    agent = fastrl.QLearning(forever, discount=0.9, seed=0).learn(2)
    agent.observe(0, 0, 100.0, 1, False)
    agent.observe(0, 0, 10.0, 1, False)
    agent.observe(1, 0, 20.0, 0, True)
    agent.observe(0, 0, 100.0, 1, False)
    agent.learn(episodes=1)
    assert agent.episode_returns.tolist() == [30, 5]
    assert agent.episode_lengths.tolist() == [2, 5]


def test_the_greedy_action_is_the_first_of_the_best():
    agent = fastrl.QLearning(envs.Environment(2, 3), discount=1, initial=[[0, 1, 1], [1, 1, 1]])
    assert [agent.act(state, greedy=True) for state in (0, 1)] == agent.policy.tolist() == [1, 0]
