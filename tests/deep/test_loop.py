"""What the loop of both agents does at each step, read back from the buffer."""

import copy

import numpy as np
import pytest

import fastrl
from fastrl.deep import DQN
from fastrl.schedules import linear


def actions_taken(steps, rewards=(0, 0, 0, 0), **options):
    """In a task of one state, by an agent that prefers the last action and never learns."""
    mdp = fastrl.MDP(np.ones((1, 4, 1)), [rewards])
    agent = DQN(mdp, hidden=(), discount=0.9, gradient_steps=0, seed=0, **options)
    agent.network.weights = [np.zeros((4, 1)), np.arange(4)]
    return agent.learn(steps).buffer.get(range(steps)).action


def test_play_is_random_at_first_and_then_explores_on_schedule():
    taken = actions_taken(16_000, learning_starts=4000, epsilon=linear(1, 0, steps=16_000))
    shares = [np.bincount(part, minlength=4) / 4000 for part in taken.reshape(4, -1)]
    for found, epsilon in zip(shares, [1, 5 / 8, 3 / 8, 1 / 8], strict=True):
        assert found == pytest.approx(np.r_[0, 0, 0, 1 - epsilon] + epsilon / 4, abs=0.025)


@pytest.mark.parametrize(("epsilon", "expected"), [(0, {2}), (1, {0, 2})])
def test_no_forbidden_action_is_taken(epsilon, expected):
    taken = actions_taken(50, (0, -np.inf, 0, -np.inf), learning_starts=0, epsilon=epsilon)
    assert set(taken.tolist()) == expected


def test_only_termination_stops_bootstrapping(make, toy_env):
    space = pytest.importorskip("gymnasium").spaces.Discrete(1)
    agent = make(toy_env(space, lambda t: 0), time_limit=4, n_step=2, discount=0.5)
    stored = agent.learn(8).buffer.get(range(7))  # Truncated at step 4, and terminated at step 7.
    assert stored.discount.tolist() == [0.25, 0.25, 0.25, 0.5, 0.25, 0, 0]
    assert stored.reward.tolist() == [1.5, 1.5, 1.5, 1, 1.5, 1.5, 1]


def test_beta_follows_its_schedule(make, kind, cart_pole, tmp_path):
    make(prioritized=True, beta=linear(0, 1, steps=40)).learn(50).save(tmp_path / "agent.npz")
    scheduled, one, zero = (
        kind.load(tmp_path / "agent.npz", cart_pole, **beta).update()
        for beta in ({}, {"beta": 1}, {"beta": 0})
    )
    assert scheduled == one != zero


def test_a_failed_update_keeps_its_batch(cart_pole, assert_same):
    agent = DQN(cart_pole, discount=0.9, seed=0).learn(100)
    unbroken, weights = copy.deepcopy(agent), agent._network.weights
    agent._network.weights = [1e30 * w for w in weights]
    with pytest.raises(fastrl.deep.DivergenceError):
        agent.update()
    agent._network.weights = weights
    assert agent.update() == unbroken.update()
    assert_same(agent, unbroken)
