import pickle

import numpy as np
import pytest

from fastrl import MDP, bellman
from fastrl.planning import simulate


@pytest.mark.parametrize("terminal", [None, [3]])
@pytest.mark.parametrize("shape", [(9,), (9, 3), (9, 3, 9)], ids=str)
def test_equals_a_new_model(random_arrays, shape, terminal):
    P, _ = random_arrays(0, 9, 3, 4)
    first, second = np.random.default_rng(0).normal(size=(2, *shape))
    if len(shape) > 1:
        second[2, 1] = -np.inf
    reused = MDP(P, first, terminal=terminal).with_rewards(second)
    fresh = MDP(P, second, terminal=terminal)
    found, expected = (bellman(mdp, np.arange(9), discount=0.9) for mdp in (reused, fresh))
    np.testing.assert_allclose(found, expected, 0, 1e-13)
    np.testing.assert_array_equal(reused.allowed, fresh.allowed)
    path = simulate(reused, [0] * 9, 200, seed=0)
    paid = second[(path.state, path.action, path.next_state)[: len(shape)]]
    np.testing.assert_array_equal(path.reward, paid)


def test_an_action_whose_row_was_never_read_cannot_come_back():
    mdp = MDP(np.full((2, 2, 2), 0.5), [[0, 0], [0, -np.inf]])
    with pytest.raises(ValueError, match="state 1, action 1 is forbidden"):
        mdp.with_rewards(np.zeros((2, 2)))


@pytest.mark.parametrize("terminal", [None, [3]])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("shape", [(9, 3), (9, 3, 9)], ids=str)
def test_actions_are_forbidden_and_freed_in_any_order(random_arrays, shape, shared, terminal):
    rng, (P, _) = np.random.default_rng(0), random_arrays(0, 9, 3, 4)
    options = {"terminal": terminal}
    if shared:  # Action 0 is always allowed, so it holds each row.
        P, options["row_of"] = P[:4, 0], (np.arange(9)[:, None] + np.arange(3)) % 4

    def draw(share):
        rewards = rng.normal(size=shape)
        rewards[:, 1:][rng.random((9, 2)) < share] = -np.inf
        return rewards

    mdp = MDP(P, draw(0.5 if shared else 0), **options)
    for turn, share in enumerate([0.5, 0.5, 1, 0.3, 0]):
        rewards = draw(share)
        mdp = (pickle.loads(pickle.dumps(mdp)) if turn % 2 else mdp).with_rewards(rewards)
        fresh = MDP(P, rewards, **options)
        live = [state for state in range(9) if state not in (terminal or ())]
        np.testing.assert_allclose(mdp.rewards[live], fresh.rewards[live], 1e-13)
        found, expected = (bellman(m, np.arange(9), discount=0.9) for m in (mdp, fresh))
        np.testing.assert_allclose(found, expected, 0, 1e-13)
        path = simulate(mdp, mdp.allowed / mdp.allowed.sum(1, keepdims=True), 200, seed=0)
        paid = rewards[(path.state, path.action, path.next_state)[: len(shape)]]
        np.testing.assert_array_equal(path.reward, paid)
        np.testing.assert_array_equal(path.terminated, np.isin(path.next_state, terminal or []))


@pytest.mark.parametrize("row", [-1, 2, 99])
def test_only_a_row_that_an_allowed_pair_has_is_held(row):
    mdp = MDP(np.eye(2)[[0, 1, 1]], [[0, -np.inf], [0, 0]], row_of=[[0, row], [1, 0]])
    with pytest.raises(ValueError, match="state 0, action 1 is forbidden"):
        mdp.with_rewards(np.zeros((2, 2)))


def test_rewards_on_states_free_nothing():
    mdp = MDP(np.eye(2), [[0, -np.inf], [0, 0]], row_of=[[0, 1], [1, 0]])
    assert mdp.with_rewards([1, 2]).rewards.tolist() == [[1, -np.inf], [2, 2]]
