"""Shuffling the labels of a data frame or a series changes no answer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl import MDP, planning

RNG = np.random.default_rng(0)
P, R, EACH = RNG.dirichlet(np.ones(4), (4, 3)), RNG.normal(size=(4, 3)), RNG.normal(size=(4, 3, 4))
START, ENDS = RNG.dirichlet(np.ones(4)), np.array([False, True, False, False])
NUMBERS = [0, 1, 2, 3], [0, 1, 2]

labellings = pytest.mark.parametrize(
    ("states", "actions"),
    [
        NUMBERS,
        (["new", "good", "worn", "dead"], ["wait", "mend", "buy"]),
        ([4, 3, 2, 1], [10, 30, 20]),
    ],
)


def labelled(values, *labels):
    return (pd.Series if len(labels) == 1 else pd.DataFrame)(values, *labels)


def shuffled(values, *labels):
    table = labelled(values, *labels)
    for axis, size in enumerate(table.shape):
        table = table.take(np.roll(np.arange(size), axis + 1), axis)
    return table


def first_given(values, *labels):
    """Names are numbered by the first index, while numbers may come in any order."""
    table = shuffled(values, *labels)
    return table if labels[0][0] in (0, (0, 0)) else table.loc[labels[0]]


def assert_same(found, expected):
    assert_allclose(found.transitions.toarray(), expected.transitions.toarray(), 1e-14)
    assert_allclose(found.rewards, expected.rewards, 1e-13)
    assert_allclose(found.start, expected.start, 1e-14)


@labellings
def test_a_matrix_for_each_action(states, actions):
    frames = [(shuffled if a else first_given)(P[:, a], states, states) for a in range(3)]
    episodes = {"start": shuffled(START, states), "terminal": shuffled(ENDS, states)}
    for plain, rewards in (
        (R[:, 0], shuffled(R[:, 0], states)),
        (R, shuffled(R, states, NUMBERS[1])),
        (EACH, [shuffled(EACH[:, a], states, states) for a in range(3)]),
    ):
        found = MDP.from_action_matrices(frames, rewards, **episodes)
        assert_same(found, MDP(P, plain, start=START, terminal=ENDS))


@labellings
def test_a_row_for_each_pair(states, actions):
    pairs = pd.MultiIndex.from_product([states, actions])
    rows = first_given(P.reshape(12, 4), pairs, states)
    mdp = pickle.loads(pickle.dumps(MDP(rows, np.zeros(4))))
    for plain, rewards in (
        (R, shuffled(R, states, actions)),
        (R, shuffled(R.ravel(), pairs)),
        (EACH, shuffled(EACH.reshape(12, 4), pairs, states)),
        (EACH, [shuffled(each, actions, states) for each in EACH]),
    ):
        assert_same(MDP(rows, rewards), MDP(P, plain))
        assert_same(mdp.with_rewards(rewards), MDP(P, plain))


def test_shared_rows():
    row_of = RNG.integers(12, size=(4, 3))
    rows = shuffled(P.reshape(12, 4), range(12), NUMBERS[0])
    found = MDP(rows, R, row_of=shuffled(row_of, *NUMBERS))
    assert_same(found, MDP(P.reshape(12, 4), R, row_of=row_of))


def test_headers_read_from_a_file_are_numbers():
    frame = shuffled(P[:, 0], NUMBERS[0], list("0123"))
    assert_same(MDP(frame, R[:, 0]), MDP(P[:, 0], R[:, 0]))


@labellings
def test_values_and_policies(states, actions):
    mdp, policy = MDP(P, labelled(R, states, actions)), np.array([0, 1, 2, 2])
    mixed = np.exp(R) / np.exp(R).sum(1, keepdims=True)
    for use, values in (
        (lambda v: fastrl.bellman(mdp, v, discount=0.9), START),
        (
            lambda v: planning.finite_horizon(mdp, horizon=1, discount=1, final_values=v).values,
            START,
        ),
        (lambda v: fastrl.solve(mdp, discount=0.9, initial=v).history.change, START),
        (lambda q: fastrl.QLearning(mdp, discount=0.9, initial=q).q, R),
        (lambda v: fastrl.TD(mdp, policy, discount=0.9, initial=v).values, START),
        (lambda given: fastrl.TD(mdp, given, discount=0.9).policy, policy),
        (lambda given: fastrl.TD(mdp, given, discount=0.9).policy, mixed),
    ):
        assert_array_equal(use(shuffled(values, *(states, actions)[: values.ndim])), use(values))


def test_a_grid():
    world, policy = fastrl.envs.four_by_three(), np.arange(12) % 4
    for given in shuffled(policy, range(12)), shuffled(policy.reshape(3, 4), range(3), range(4)):
        assert world.arrows(given) == world.arrows(policy)


def test_the_columns_of_a_table():
    state, action, after = np.indices(P.shape).reshape(3, -1)
    columns, lines = (state, action, after, P.ravel(), EACH.ravel()), range(100, 148)
    mixed = [(shuffled if i % 2 else labelled)(column, lines) for i, column in enumerate(columns)]
    assert_same(MDP.from_transitions(*mixed), MDP(P, EACH))
    found = fastrl.estimate_mdp(*mixed[:2], mixed[4], mixed[2], False)
    assert_same(found, fastrl.estimate_mdp(state, action, EACH.ravel(), after, False))

    with pytest.raises(ValueError, match="reward: has other labels in its index than state"):
        MDP.from_transitions(*mixed[:4], pd.Series(EACH.ravel()))
    with pytest.raises(ValueError, match="reward: has no index, and state and action"):
        MDP.from_transitions(*mixed[:4], EACH.ravel())


@pytest.mark.parametrize(
    ("index", "columns", "message"),
    [
        ("abcd", "abce", r"labels \['a', 'b', 'c', 'e'\], but the states are \['a', "),
        ([0, 1, 2, 3], [1, 2, 3, 4], "but the states are 0 to 3"),
        ([1, 2, 3, 4], [0, 1, 2, 3], r"but the states are \[1, "),
        ("abca", "abcd", "has the label 'a' twice"),
    ],
)
def test_labels_that_disagree_are_named(index, columns, message):
    with pytest.raises(ValueError, match=f"transitions: .*{message}.*to_numpy"):
        MDP(pd.DataFrame(P[:, 0], list(index), list(columns)), R[:, 0])


def test_labels_that_a_model_cannot_place_are_refused():
    with pytest.raises(ValueError, match=r"values: .* but the states are 0 to 3"):
        fastrl.bellman(MDP(P, R), pd.Series(START, list("abcd")), discount=0.9)
    unnamed_rows = pd.DataFrame(P[:, 0], columns=list("abcd"))
    with pytest.raises(ValueError, match="no labels to tell the order of its rows"):
        MDP.from_action_matrices([unnamed_rows, unnamed_rows[list("badc")]], R[:, 0])
    with pytest.raises(ValueError, match=r"rewards: .* needs each \(state, action\)"):
        MDP(P, shuffled(R.ravel(), range(12)))


def test_a_policy_and_q_values_are_read_by_their_labels():
    forest, actions = fastrl.envs.forest(), np.array([0, 1, 1])
    mixed = np.array([[0.9, 0.1], [0.5, 0.5], [0, 1]])
    for plain, labelled in (actions, pd.Series(actions)), (mixed, pd.DataFrame(mixed)[[1, 0]]):
        right, found = (
            fastrl.evaluate_policy(forest, each, discount=0.9) for each in (plain, labelled[::-1])
        )
        np.testing.assert_array_equal(found.values, right.values)
        np.testing.assert_array_equal(found.policy, plain)
    best = fastrl.solve(forest, discount=0.9)
    initial = pd.DataFrame(best.q_values)[::-1]
    warm = fastrl.planning.q_value_iteration(forest, discount=0.9, initial=initial, tol=1e-3)
    assert warm.iterations == 1


@pytest.mark.parametrize("option", [{"start": 1}, {"terminal": [2]}])
def test_a_number_that_is_also_another_states_label_is_refused(option):
    frame = pd.DataFrame(P[:, 0], range(1, 5), range(1, 5))
    with pytest.raises(ValueError, match="could be a label or a position"):
        MDP.from_action_matrices([frame], np.zeros(4), **option)
