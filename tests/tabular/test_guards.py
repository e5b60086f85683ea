"""Masks, bad arguments and misbehaving environments."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl import envs, schedules


class Faulty(gymnasium.Env):
    """Its seventh step gives `fault`."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)

    def __init__(self, fault):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        state, reward = self.fault() if self.steps == 7 else (self.steps % 3, 1.0)
        return state, reward, self.steps % 5 == 0, False, {}


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: (3, 0.0), ValueError, "env: at step 7, state 3 is out of range for 3 states"),
        (lambda: (-1, 0.0), ValueError, "env: at step 7, state -1 is out of range"),
        (lambda: (0, np.nan), ValueError, "env: at step 7, the reward is nan"),
        (lambda: {}["its own"], KeyError, "its own"),
    ],
)
def test_a_fault_is_named_and_the_table_stays_usable(fault, error, message):
    agent = fastrl.SARSA(Faulty(fault), discount=0.9, trace_decay=0.5, seed=0)
    with pytest.raises(error, match=message):
        agent.learn(100)
    sound = fastrl.SARSA(Faulty(fault), discount=0.9, trace_decay=0.5, seed=0)
    assert_array_equal(agent.q, sound.learn(6).q)
    assert agent.learn(20).steps == 26
    assert np.isfinite(agent.q).all()


def test_a_compiled_environments_fault_is_named():
    def step(state, action, rng, params):
        state[0] += 1
        return params[0], state[0] == params[1]

    env = envs.from_functions(
        lambda state, rng: None, step, observations=4, actions=2, params=(1.0, 9)
    )
    agent = fastrl.QLearning(env, discount=1, learning_rate=1)
    with pytest.raises(ValueError, match="at step 4, state 4 is out of range"):
        agent.learn(10)
    env.params = np.nan, 3
    with pytest.raises(ValueError, match="at step 4, the reward is nan"):
        agent.learn(10)
    env.params = 1.0, 3
    assert agent.learn(100).values.tolist() == [3, 2, 1, 0]


def test_forbidden_actions_are_never_taken_nor_bootstrapped_from(mdp, active):
    rewards = mdp.rewards - 10
    rewards[np.arange(6), np.arange(6) % 3] = -np.inf
    limited = mdp.with_rewards(rewards)
    best = fastrl.solve(limited, discount=0.5)
    for env, steps in (limited, 100_000), (envs.from_mdp(limited).to_gymnasium(), 300):
        agent = active(env, discount=0.5, learning_rate=0.02, seed=1).learn(steps)
        assert_array_equal(agent.q > -np.inf, limited.allowed)
        assert not agent.visits[~limited.allowed].any()
        if env is limited:
            assert_allclose(agent.values, best.values, 0.1)


def test_a_value_survives_while_a_mask_hides_it(tmp_path):
    agent = fastrl.QLearning(envs.Environment(1, 2), discount=1, learning_rate=1, epsilon=0)
    agent.observe(0, 0, 5, 0, False, next_mask=[0, 1])
    assert agent.q.tolist() == [[-np.inf, 0]]
    agent.save(tmp_path / "agent.npz")
    agent = fastrl.QLearning.load(tmp_path / "agent.npz", agent.env)
    assert (agent.act(0), agent.act(0, greedy=True, mask=[1, 1])) == (1, 0)
    assert agent.q.tolist() == [[-np.inf, 0]]
    assert agent.act(0, mask=[1, 1]) == 0
    assert agent.q.tolist() == [[5, 0]]


def test_the_action_after_a_termination_may_be_a_forbidden_one():
    agent = fastrl.SARSA(
        envs.Environment(1, 2), discount=1, learning_rate=1, initial=[[-np.inf, 0]]
    )
    agent.observe(0, 1, 5, 0, True, next_action=0)
    assert agent.q[0, 1] == 5


def test_a_policy_may_not_take_a_forbidden_action():
    limited = fastrl.MDP(np.ones((1, 2, 1)), [[0, -np.inf]])
    for env in limited, envs.from_mdp(limited).to_gymnasium():
        with pytest.raises(ValueError, match="forbids"):
            fastrl.TD(env, [1], discount=0.9).learn(1)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_spoiled_table_raises(mdp, active, value):
    agent = active(mdp).learn(50)
    getattr(agent, "tables", agent.q)[...] = value
    with pytest.raises(ValueError, match="not finite"):
        agent.learn(1000)


def test_divergence_raises_and_leaves_finite_values(learner):
    agent = learner(fastrl.MDP(np.ones((1, 1, 1)), [[1e308]], time_limit=5), learning_rate=1)
    if not isinstance(agent, fastrl.PassiveADP):
        with pytest.raises(ValueError, match="diverged"):
            agent.learn(1000)
    assert np.isfinite(agent._table).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"discount": 1.1}, ValueError, "discount: must be at most 1"),
        ({"learning_rate": np.nan}, ValueError, "learning_rate: must be finite"),
        ({"learning_rate": [0.5, 2]}, ValueError, "learning_rate: must be at most 1"),
        ({"epsilon": schedules.linear(1, -1, steps=5)}, ValueError, "epsilon: must be at least 0"),
        ({"epsilon": lambda t: 0.1}, TypeError, "epsilon: must be a number"),
        ({"temperature": -1}, ValueError, "temperature: must be at least 0"),
        ({"exploration": "ucb"}, TypeError, "exploration: must be an Optimism"),
        ({"trace": "dutch"}, ValueError, "trace: must be"),
        ({"initial": np.zeros((3, 6))}, ValueError, r"initial: must have shape \(6, 3\)"),
        ({"initial": -np.inf}, ValueError, "initial: must leave an action"),
        ({"time_limit": 0}, ValueError, "time_limit: must be at least 1"),
        ({"alpha": 0.1}, TypeError, "alpha"),
        ({"env": 3}, TypeError, "env: must be an MDP"),
        ({"env": envs.Environment(envs.Box(0, 1), 2)}, TypeError, "see fastrl.envs.discretize"),
        ({"env": envs.Environment((1000,) * 200, 2)}, ValueError, "env: a table of"),
    ],
)
def test_a_bad_setting_is_named(mdp, options, error, message):
    with pytest.raises(error, match=message):
        fastrl.QLearning(**{"env": mdp, "discount": 0.9} | options)


@pytest.mark.parametrize(
    ("policy", "message"),
    [([0] * 5, "must have shape"), ([3] * 6, "from 0 to 2"), (np.ones((6, 3)), "sum to 1")],
)
def test_a_bad_policy_is_named(mdp, policy, message):
    with pytest.raises(ValueError, match=f"policy: .*{message}"):
        fastrl.TD(mdp, policy, discount=0.9)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"obs": 6}, IndexError),
        ({"obs": -1}, IndexError),
        ({"obs": 0.5}, ValueError),
        ({"action": 3}, IndexError),
        ({"reward": np.nan}, ValueError),
        ({"next_obs": 6}, IndexError),
        ({"terminated": 2}, ValueError),
        ({"next_mask": [0, 0, 0]}, ValueError),
        ({"next_mask": [1, 1]}, ValueError),
        ({"next_action": 3}, IndexError),
        ({"next_action": 0, "next_mask": [0, 1, 1]}, ValueError),
    ],
)
def test_a_bad_percept_changes_nothing(mdp, change, error):
    agent = fastrl.SARSA(mdp, discount=0.9, seed=0).learn(10)
    step = {"obs": 0, "action": 0, "reward": 1.0, "next_obs": 1, "terminated": False}
    with pytest.raises(error, match=f"^{next(iter(change))}: "):
        agent.observe(**step | change)
    assert_array_equal(agent.learn(50).q, fastrl.SARSA(mdp, discount=0.9, seed=0).learn(60).q)


def test_waiting_for_an_end_that_cannot_come_is_refused():
    forever = fastrl.MDP(np.ones((1, 1, 1)), [[1.0]])
    with pytest.raises(ValueError, match="needs a time_limit"):
        fastrl.QLearning(forever, discount=0.9).learn(episodes=1)
    with pytest.raises(ValueError, match="time_limit: is needed"):
        fastrl.MonteCarlo(forever, [0], discount=0.9)
