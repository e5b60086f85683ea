import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import fastrl
from fastrl import MDP
from fastrl._core.planning import stable_order
from fastrl.planning import simulate

P = np.array([[[0.5, 0.5, 0], [0, 0, 1]], [[0.25, 0, 0.75], [0, 1, 0]], [[1, 0, 0], [0, 0.5, 0.5]]])
R = np.array([[1.0, 0], [2, -1], [0, 3]])
ROWS = P.reshape(6, 3)


def values(mdp):
    return fastrl.value_iteration(mdp, discount=0.9).values


def changed(array, index, value):
    copy = np.array(array, float)
    copy[index] = value
    return copy


def read_only(array):
    copy = array.copy()
    copy.setflags(write=False)
    return copy


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        lambda array: array.astype(np.float32),
        lambda array: array.astype(">f8"),
        lambda array: np.repeat(array, 2, -1)[..., ::2],
    ],
)
def test_arrays_as_people_have_them(form):
    np.testing.assert_array_equal(values(MDP(form(P), form(R))), values(MDP(P, R)))


def test_tensors():
    torch = pytest.importorskip("torch")
    mdp = MDP(torch.tensor(P, requires_grad=True), torch.tensor(R).int())
    np.testing.assert_array_equal(values(mdp), values(MDP(P, R)))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_sparse_formats(layout, kind):
    matrix = getattr(scipy.sparse, f"{layout}_{kind}")(ROWS.astype(np.float32))
    np.testing.assert_array_equal(values(MDP(matrix, R)), values(MDP(P, R)))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unsorted_repeated_and_zero_entries_are_left_as_given(index_type):
    data, indices = [0.25, 0.5, 0, 0.25, 1], np.array([1, 0, 0, 1, 1], index_type)
    matrix = scipy.sparse.csr_array((data, indices, np.array([0, 4, 5], index_type)), (2, 2))
    mdp = MDP(matrix, [[1], [0]])
    np.testing.assert_array_equal(mdp.transitions.toarray(), [[0.5, 0.5], [0, 1]])
    assert matrix.data.tolist() == data
    assert matrix.indices.tolist() == [1, 0, 0, 1, 1]


def test_rows_are_divided_by_their_sums():
    np.testing.assert_allclose(values(MDP(P * (1 + 9e-6), R)), values(MDP(P, R)), 1e-12)


@pytest.mark.parametrize("row", [0, np.nan, -3])
def test_a_forbidden_action_s_row_is_never_read(row):
    mdp = MDP(changed(P, (2, 1), row), changed(R, (2, 1), -np.inf))
    np.testing.assert_allclose(values(mdp), values(MDP(P, changed(R, (2, 1), -1e6))))
    assert mdp.allowed.tolist() == [[True, True], [True, True], [True, False]]


def test_rewards_on_states_and_on_transitions():
    np.testing.assert_array_equal(MDP(P, [1, 2, 3]).rewards, [[1, 1], [2, 2], [3, 3]])
    each = np.arange(18.0).reshape(P.shape)
    for transitions in P, scipy.sparse.csr_array(ROWS):
        for rewards in each, each.reshape(6, 3), scipy.sparse.coo_matrix(each.reshape(6, 3)):
            np.testing.assert_allclose(MDP(transitions, rewards).rewards, (P * each).sum(-1))
    banned = MDP(changed(P, (0, 1), 0), changed(each, (0, 1), -np.inf))
    assert banned.allowed.sum() == 5


@pytest.mark.parametrize("terminal", [[2], 2, {2}, [False, False, True], [0, 0, 1]])
def test_terminal_states(terminal):
    mdp = MDP(changed(P, 2, 0), R, terminal=terminal)
    absorbing = MDP(changed(P, 2, [0, 0, 1]), changed(R, 2, 0))
    np.testing.assert_allclose(values(mdp), values(absorbing), 1e-7)
    assert values(mdp)[2] == 0
    assert mdp.start.tolist() == [0.5, 0.5, 0]


def test_a_terminal_state_pays_a_reward_that_is_on_states():
    chain = np.eye(3)[[1, 2, 2], None]
    np.testing.assert_allclose(values(MDP(chain, [0, 0, 1], terminal=[2])), [0.81, 0.9, 1])


def test_shared_rows():
    row_of = [[5, 0], [0, 0], [-1, 2]]
    rewards = changed(R, (2, 0), -np.inf)
    for rows in ROWS, scipy.sparse.csr_array(ROWS):
        for terminal in None, [1]:
            shared = MDP(rows, rewards, row_of=row_of, terminal=terminal)
            spelled_out = MDP(ROWS[row_of], rewards, terminal=terminal)
            np.testing.assert_allclose(values(shared), values(spelled_out))


def test_start_and_time_limit():
    assert MDP(P, R).start.tolist() == [1 / 3] * 3
    assert MDP(P, R, start=1).start.tolist() == [0, 1, 0]
    assert MDP(P, R, start=[0.5, 0, 0.5], time_limit=7).time_limit == 7


def damaged(**fields):
    matrix = scipy.sparse.csr_array(ROWS)
    for name, (index, value) in fields.items():
        getattr(matrix, name)[index] = value
    return matrix


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"transitions": changed(P, (1, 0, 2), 0.65)},
            ValueError,
            "state 1, action 0 sums to 0.9,",
        ),
        ({"transitions": damaged(data=(0, 0.4))}, ValueError, "state 0, action 0 sums to 0.9,"),
        ({"transitions": changed(P, (1, 1), 0)}, ValueError, "sums to 0, .* -inf"),
        ({"transitions": changed(P, (2, 1), [-1, 1, 1])}, ValueError, "action 1 .* probability -1"),
        ({"transitions": changed(P, (2, 1, 0), np.nan)}, ValueError, "state 2, .* probability nan"),
        ({"transitions": damaged(indices=(2, 3))}, IndexError, "action 1 leads to state 3"),
        ({"transitions": damaged(indices=(2, -1))}, IndexError, "action 1 leads to state -1"),
        ({"transitions": damaged(indptr=(2, 99))}, ValueError, "damaged offset"),
        ({"transitions": P.swapaxes(0, 1)}, ValueError, "from_action_matrices"),
        ({"transitions": ROWS[:5]}, ValueError, r"transitions: must have shape .* \(5, 3\)"),
        ({"transitions": np.zeros((0, 2, 0))}, ValueError, "transitions: must have shape"),
        ({"transitions": P.astype(complex)}, TypeError, "transitions: must hold real numbers"),
        ({"transitions": scipy.sparse.coo_array((10**13, 10**9))}, ValueError, "needs .* GB"),
        ({"rewards": R.T}, ValueError, r"rewards: must have shape \(3, 2\)"),
        ({"rewards": changed(R, (1, 1), np.nan)}, ValueError, "rewards: state 1, action 1 is nan"),
        ({"rewards": changed(R, (1, 0), np.inf)}, ValueError, "rewards: state 1, action 0 is inf"),
        ({"rewards": changed(P, (1, 1, 1), np.nan)}, ValueError, "state 1, action 1 is nan"),
        ({"rewards": changed(R, 2, -np.inf)}, ValueError, "state 2 has no allowed action"),
        ({"row_of": [[0, 1], [2, 6], [0, 0]]}, IndexError, "row_of: state 1, action 1 names row 6"),
        ({"start": 3}, IndexError, "start: 3 .* out of range"),
        ({"start": [0.5, 0.4, 0]}, ValueError, "start: sums to 0.9"),
        ({"terminal": [-1]}, IndexError, "terminal: -1 .* out of range"),
        ({"time_limit": 0}, ValueError, "time_limit: must be at least 1"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        MDP(**{"transitions": P, "rewards": R} | arguments)


@pytest.mark.parametrize("entry", [-1e-3, np.nan, np.inf, 0.5])
def test_bad_dense_rows_are_named(isa, entry):
    dense = changed(np.full((37, 2, 37), 1 / 37), (30, 1, 36), entry)
    dense[30, 1, 0] += (entry < 0) * (1 / 37 - entry)
    with pytest.raises(ValueError, match="transitions: state 30, action 1"):
        MDP(dense, np.zeros((37, 2)))


def test_later_edits_do_not_reach_the_model():
    dense, sparse, rewards = np.full((20, 2, 20), 0.05), scipy.sparse.csr_array(ROWS), R.copy()
    models = MDP(dense, np.arange(20)), MDP(sparse, rewards)
    before = [values(mdp) for mdp in models]
    dense[...], sparse.data[:], sparse.indices[:], rewards[...] = 7, 7, 10**9, 7
    for mdp, expected in zip(models, before, strict=True):
        np.testing.assert_array_equal(values(mdp), expected)


def test_an_edit_of_a_borrowed_array_is_noticed(isa, random_arrays):
    dense, rewards = random_arrays(0, 600, 2, 600, equal_lengths=True)
    mdp = MDP(dense, rewards)
    dense[5, 1, [3, 4]] = dense[5, 1, [4, 3]]
    for use in lambda: fastrl.bellman(mdp, rewards[:, 0], discount=0.9), lambda: pickle.dumps(mdp):
        with pytest.raises(ValueError, match="changed after the MDP was built"):
            use()


@pytest.mark.parametrize("longest", [3, 40])
@pytest.mark.parametrize("terminal", [None, [3]])
def test_pickles_to_the_bit(random_arrays, longest, terminal):
    arrays = random_arrays(0, 40, 3, longest, forbidden=0.3)
    mdp = MDP(*arrays, start=2, terminal=terminal, time_limit=9)
    solution = pickle.loads(pickle.dumps(fastrl.value_iteration(mdp, discount=0.9)))
    np.testing.assert_array_equal(values(solution.mdp), solution.values)
    assert (solution.mdp.start[2], solution.mdp.time_limit) == (1, 9)


def stroll(state, action, params):
    yield params.grip, (state + action + 1) % 4, -1.0 * state, state == 3
    yield 1 - params.grip, state, 0.5, False


def test_models_pickled_by_the_first_release(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "stroll", stroll, raising=False)
    models, held = pickle.loads(Path(__file__).with_name("models.pickle").read_bytes())
    for name, mdp in models.items():
        transitions, rewards, start, time_limit, shape, visited, paid = held[name]
        np.testing.assert_allclose(mdp.transitions.toarray(), transitions, 1e-14)
        np.testing.assert_allclose(mdp.rewards, rewards, 1e-14)
        np.testing.assert_allclose(mdp.with_rewards(rewards).rewards, rewards, 1e-14)
        assert (mdp.start.tolist(), mdp.time_limit, mdp.shape) == (start, time_limit, shape)
        path = simulate(mdp, mdp.allowed / mdp.allowed.sum(1, keepdims=True), 30, seed=0)
        assert (path.next_state.tolist(), path.reward.tolist()) == (visited, paid)


SUBSCRIPTION = {  # State 1 has no line. Action 0 earns more, and ends the episode sooner.
    "state": [0, 0, 0, 0],
    "action": [0, 0, 1, 1],
    "next_state": [0, 1, 0, 1],
    "probability": [0.5, 0.5, 0.9, 0.1],
    "reward": [3, 3, 1, 1],
    "terminated": [False, True, False, True],
}


def test_a_state_that_is_entered_only_on_termination_needs_no_line():
    mdp = MDP.from_transitions(**SUBSCRIPTION)
    assert mdp.start.tolist() == [1, 0]
    np.testing.assert_allclose(fastrl.solve(mdp, discount=1).values, [10, 0], atol=1e-7)
    for change in {"terminated": [False, True, False, False]}, {"num_states": 3}:
        with pytest.raises(ValueError, match="has no allowed action"):
            MDP.from_transitions(**SUBSCRIPTION | change)


@pytest.mark.parametrize(("policy", "value"), [([1, 1], 10), (np.full((2, 2), 0.5), 2 / 0.3)])
def test_a_policy_may_take_any_action_in_a_terminal_state(policy, value):
    values = fastrl.evaluate_policy(MDP.from_transitions(**SUBSCRIPTION), policy, discount=1).values
    np.testing.assert_allclose(values, [value, 0], atol=1e-7)


def test_any_byte_but_zero_is_a_true_flag():
    terminated = np.array([255], np.uint8).view(bool)
    mdp = MDP.from_transitions([0], [0], [0], [1.0], [1.0], terminated)
    assert fastrl.solve(mdp, discount=0.5).values == pytest.approx([1])


@pytest.mark.parametrize("count", [0, 1, 2, 3, 100, 70_000])
@pytest.mark.parametrize("bits", [1, 12, 13, 40, 63])
def test_lines_are_grouped_in_their_order(count, bits):
    rng = np.random.default_rng(count)
    keys = rng.choice(rng.integers(2**bits, size=1 + count // 2), count)
    assert np.array_equal(stable_order(keys), np.argsort(keys, kind="stable"))
