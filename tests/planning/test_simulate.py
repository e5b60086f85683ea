from collections import Counter

import gymnasium
import numpy as np
import pytest
from hypothesis import given, strategies as st

import fastrl
from fastrl import MDP
from fastrl.planning import simulate


def assert_frequencies(counts, chances):
    """Nothing impossible was drawn, and the rest is within five standard deviations."""
    assert counts.keys() <= {outcome for outcome, p in chances.items() if p > 0}
    draws = counts.total()
    for outcome, p in chances.items():
        assert abs(counts[outcome] - draws * p) <= 5 * (draws * p) ** 0.5 + 3


@given(seed=st.integers(0, 2**32))
def test_outcomes_are_drawn_as_listed(random_lines, seed):
    lines = random_lines(seed)
    mdp = MDP.from_transitions(*zip(*lines, strict=True), time_limit=2)
    path = simulate(mdp, mdp.allowed / mdp.allowed.sum(1, keepdims=True), 20_000, seed=seed)
    for state, action in np.argwhere(mdp.allowed):
        chances, taken = Counter(), (path.state == state) & (path.action == action)
        for *pair, successor, p, reward, terminated in lines:
            chances[successor, reward, terminated] += p * (pair == [state, action])
        drawn = (
            column[taken].tolist() for column in (path.next_state, path.reward, path.terminated)
        )
        assert_frequencies(Counter(zip(*drawn, strict=True)), chances)


@pytest.mark.parametrize("shared", [False, True])
def test_long_rows_starts_and_policies(random_arrays, shared):
    rng = np.random.default_rng(0)
    row, start, policy = rng.dirichlet([0.3] * 40), rng.dirichlet([0.3] * 40), [0.1, 0, 0.9]
    rows = {"transitions": [row], "row_of": np.zeros((40, 3))}
    rows = rows if shared else {"transitions": np.tile(row, (40, 3, 1))}
    R = rng.random((40, 3))
    path = simulate(MDP(rewards=R, start=start, time_limit=1, **rows), [policy] * 40, 10**5, seed=0)
    for drawn, chances in (path.state, start), (path.action, policy), (path.next_state, row):
        assert_frequencies(Counter(drawn.tolist()), dict(enumerate(chances)))
    np.testing.assert_array_equal(path.reward, R[path.state, path.action])


def test_episodes_chain_and_their_returns_match_the_values():
    mdp = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", max_episode_steps=10**6))
    solution = fastrl.value_iteration(mdp, discount=0.99)
    path = simulate(mdp, solution.policy, 10**6, seed=0)
    np.testing.assert_array_equal(
        path.state[1:], np.where(path.terminated, 0, path.next_state)[:-1]
    )
    assert path.returns(discount=0.99).mean() == pytest.approx(solution.values[0], abs=0.01)


def test_truncation_is_not_termination():
    path = simulate(MDP([[[0, 1]], [[1, 0]]], [1, 2], time_limit=3), [0, 0], 7, start=1)
    assert path.state.tolist() == [1, 0, 1, 1, 0, 1, 1]
    assert np.flatnonzero(path.truncated).tolist() == [2, 5]
    assert not path.terminated.any()
    assert path.returns(discount=0.5).tolist() == [3, 3]


def test_a_certain_step_takes_no_random_number():
    coin = [(0, 0, 0, 0.5, 0.0), (0, 0, 0, 0.5, 1.0)]
    detour = [(0, 0, 1, 0.5, 0.0), (0, 0, 1, 0.5, 1.0), (1, 0, 0, 1, 0.0)]
    plain, slow = (
        simulate(MDP.from_transitions(*zip(*lines, strict=True), start=0), policy, 100, seed=3)
        for lines, policy in [(coin, [0]), (detour, [0, 0])]
    )
    np.testing.assert_array_equal(slow.reward[::2], plain.reward[:50])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"policy": [0, 1]}, ValueError, "state 1, action 1 is forbidden"),
        ({"policy": [[1, 0], [0.5, 0.5]]}, ValueError, "state 1, action 1 is forbidden"),
        ({"policy": [[0.5, 0.4], [1, 0]]}, ValueError, "state 0 sums to 0.9"),
        ({"policy": [0, 2]}, IndexError, "policy: 2 at index 1"),
        ({"policy": [0]}, ValueError, "policy: must have shape"),
        ({"start": -1}, IndexError, "start: -1"),
        ({"steps": 10**15}, ValueError, "steps: .* needs"),
    ],
)
def test_bad_arguments(options, error, message):
    mdp = MDP(np.full((2, 2, 2), 0.5), [[0, 0], [0, -np.inf]])
    with pytest.raises(error, match=message):
        simulate(mdp, **{"policy": [0, 0], "steps": 1} | options)
