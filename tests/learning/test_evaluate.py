"""Every learner has `evaluate`, and reports to a logger."""

from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import CliffWalkingEnv

import fastrl
from fastrl import envs
from fastrl._learning import evaluation
from fastrl.control import ModelBasedLQR
from fastrl.search import ARS, ES

ACTIVE = "QLearning SARSA ExpectedSARSA DoubleQLearning DynaQ PrioritizedSweeping ActiveADP"


def bandit(rewards):
    return fastrl.MDP.from_transitions([0, 0], [0, 1], [0, 0], [1, 1], rewards, [1, 1])


def named(*actions):
    return fastrl.MDP(np.ones((1, 2, 1)), pd.DataFrame([[0, 1]], columns=actions))


class Doors(gymnasium.Env):
    """Each door pays its number. The best is locked at two of the four steps."""

    observation_space = spaces.MultiDiscrete([2, 3], start=[5, 0])
    action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.array([6, 1]), {"action_mask": np.int8([1, 1, 1])}

    def step(self, action):
        self.age += 1
        info = {"action_mask": np.int8([1, 1, self.age % 2 == 0])}
        return np.array([6, 1]), float(action), self.age == 4, False, info


class Line(gymnasium.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), float), spaces.Box(-3, 3)

    def reset(self, *, seed=None, options=None):
        self.x = np.array([8.0])
        return self.x, {}

    def step(self, action):
        self.x = self.x + action
        return self.x, -self.x.item(), False, False, {}


@pytest.mark.parametrize("name", ACTIVE.split())
def test_a_table_plays_its_policy_and_learns_on_as_it_would_have(name):
    world = envs.four_by_three()
    agent, twin = (getattr(fastrl, name)(world, discount=1, seed=0).learn(5000) for _ in range(2))
    returns = agent.evaluate(2000, time_limit=30)
    judge = fastrl.MonteCarlo(world, agent.policy, discount=1, time_limit=30, seed=0)
    expected = judge.learn(episodes=2000).episode_returns.mean()
    assert returns.mean() == pytest.approx(expected, abs=6 * returns.std() / 2000**0.5 + 1e-9)
    np.testing.assert_array_equal(agent.learn(500).q, twin.learn(500).q)


def test_masks_hold_and_leave_the_table_alone():
    initial = np.zeros((6, 3))
    initial[4] = 1, 2, 3
    agent = fastrl.QLearning(Doors(), discount=1, initial=initial)
    assert agent.evaluate(2).tolist() == [10, 10]
    np.testing.assert_array_equal(agent.q, initial)


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_a_vector_environment_gives_whole_episodes(mode):
    agent = fastrl.QLearning("CliffWalking", discount=1, seed=0).learn(50_000)
    limited = partial(gymnasium.wrappers.TimeLimit, max_episode_steps=5)
    make = CliffWalkingEnv
    vector = gymnasium.vector.SyncVectorEnv([make, lambda: limited(make())], autoreset_mode=mode)
    assert agent.evaluate(3, env=vector).tolist() == [-13, -5, -13]
    assert agent.evaluate(2, env=vector, time_limit=8).tolist() == [-8, -5]


@pytest.mark.parametrize("learner", [fastrl.TD, fastrl.MonteCarlo, fastrl.PassiveADP])
def test_a_passive_learner_runs_its_given_policy(learner):
    assert learner(bandit([0, 8]), [1], discount=1).evaluate(2).tolist() == [8, 8]
    agent = learner(bandit([0, 8]), [[0.75, 0.25]], discount=1)
    assert agent.evaluate(4000).mean() == pytest.approx(2, abs=0.2)
    np.testing.assert_array_equal(agent.evaluate(30, seed=3), agent.evaluate(30, seed=3))


def test_a_regulator_runs_its_clipped_gain_without_noise():
    agent = ModelBasedLQR(Line(), 1, 1, discount=1, gain=0.5)
    agent.offset = 0.5
    assert agent.evaluate(1, time_limit=3).tolist() == [-(5 + 3 + 2)]


def test_walking_in_circles_is_an_error_without_a_time_limit(monkeypatch):
    monkeypatch.setattr(evaluation, "_LONGEST_EPISODE", 100)
    agent = fastrl.QLearning("CliffWalking", discount=1)
    with pytest.raises(ValueError, match="time_limit: is needed, as an episode has not ended"):
        agent.evaluate()
    assert agent.evaluate(1, time_limit=150).tolist() == [-150]
    assert fastrl.SARSA("CliffWalking", discount=1, time_limit=7).evaluate(1).tolist() == [-7]


@pytest.mark.parametrize("learner", [ARS, ES])
def test_a_search_takes_another_environment_or_limit(learner):
    agent = learner("CartPole-v1", time_limit=40, seed=0).learn(30_000)
    assert agent.evaluate(5).max() == 40
    assert agent.evaluate(2, time_limit=5).tolist() == [5, 5]
    assert agent.evaluate(5, env=gymnasium.make("CartPole-v1")).max() > 40
    same = envs.make("CartPole-v1", time_limit=40)
    np.testing.assert_array_equal(agent.evaluate(5, env=same), agent.evaluate(5))


def grid(high):
    return envs.discretize(Line(), 4, low=0, high=high)


class Shifted(Doors):
    observation_space = spaces.MultiDiscrete([2, 3], start=[6, 0])


@pytest.mark.parametrize(
    ("learner", "env", "other"),
    [
        (partial(fastrl.QLearning, discount=1), Doors(), Shifted()),
        (partial(fastrl.QLearning, discount=1), named("keep", "sell"), named("buy", "keep")),
        (ARS, grid(8), grid(9)),
        (ARS, Line(), gymnasium.wrappers.RescaleAction(Line(), -1, 1)),
    ],
)
def test_an_environment_whose_numbers_mean_something_else_is_refused(learner, env, other):
    with pytest.raises(ValueError, match="env: its spaces differ"):
        learner(env).evaluate(1, env=other, time_limit=2)


class Log(list):
    def add_scalar(self, name, value, step):
        self.append((name, value, step))


@pytest.mark.parametrize(
    "make",
    [partial(fastrl.QLearning, discount=1), partial(fastrl.TD, policy=[0] * 48, discount=1), ARS],
)
def test_a_logger_gets_the_recent_return_and_changes_nothing(make):
    agent, twin = (make("CliffWalking", time_limit=5, seed=0) for _ in range(2))
    agent.learn(1200, logger=(log := Log()), every=400)
    np.testing.assert_array_equal(agent.episode_returns, twin.learn(1200).episode_returns)
    expected = [(agent.episode_returns[: n // 5][-100:].mean(), n) for n in (400, 800, 1200)]
    assert [(value, step) for name, value, step in log if name == "return"] == expected


@pytest.mark.slow
def test_tensorboard_reads_what_its_writer_was_given(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.importorskip("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer:
        agent = fastrl.QLearning(bandit([3, 3]), discount=1).learn(200, logger=writer, every=100)
    events = reading.EventAccumulator(str(tmp_path)).Reload().Scalars("return")
    assert [(event.step, event.value) for event in events] == [(100, 3), (agent.steps, 3)]
