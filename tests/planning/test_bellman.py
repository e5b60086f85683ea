import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, strategies as st

import fastrl
from fastrl.reference import planning as reference


def check_backup(mdp, P, R, discount=0.9):
    values = np.random.default_rng(0).normal(size=len(R))
    expected = reference.bellman(P, R, values, discount=discount)
    np.testing.assert_allclose(fastrl.bellman(mdp, values, discount=discount), expected, 0, 1e-13)


@given(
    seed=st.integers(0, 2**32),
    states=st.integers(1, 70),
    actions=st.integers(1, 30),
    longest=st.sampled_from([1, 2, 3, 4, 5, 15, 16, 17, 40, 70]),
    equal_lengths=st.booleans(),
    forbidden=st.sampled_from([0, 0.5]),
    discount=st.floats(0, 1),
)
def test_matches_reference(
    isa, random_arrays, seed, states, actions, longest, equal_lengths, forbidden, discount
):
    P, R = random_arrays(
        seed, states, actions, longest, forbidden=forbidden, equal_lengths=equal_lengths
    )
    check_backup(fastrl.MDP(P, R), P, R, discount)
    check_backup(fastrl.MDP(scipy.sparse.csr_array(P.reshape(-1, states)), R), P, R, discount)


@pytest.fixture(scope="module", params=[3, 30, 521])
def large(request, random_arrays):
    """Many blocks of short rows, long rows, and dense rows that are borrowed."""
    return random_arrays(1, 521, 4, request.param, equal_lengths=request.param > 30)


def test_large_models_match_reference(isa, threads, large):
    check_backup(fastrl.MDP(*large), *large)


def test_threads_do_not_change_a_bit(set_threads, large):
    results = []
    for count in 1, 2, 5:
        set_threads(count)
        solution = fastrl.value_iteration(fastrl.MDP(*large), discount=0.9)
        results.append((solution.values.tobytes(), solution.error_bound, solution.iterations))
    assert len(set(results)) == 1


def test_bands_and_near_bands(isa):
    rng = np.random.default_rng(0)
    P = np.triu(np.tril(rng.random((200, 200)), 20))
    P[::3, ::17] = 0
    P[:, -1] += P.sum(1) == 0
    P, R = (P / P.sum(1, keepdims=True))[:, None], rng.random((200, 1))
    check_backup(fastrl.MDP(P, R), P, R)


def test_a_state_with_thousands_of_actions(isa, random_arrays):
    P, R = random_arrays(0, 3, 5000, 2)
    check_backup(fastrl.MDP(P, R), P, R)


@pytest.mark.parametrize("sparse", [False, True])
def test_equal_rows_are_stored_once(random_arrays, sparse):
    rows, R = random_arrays(0, 100, 20, 100, equal_lengths=True)
    P = rows[np.random.default_rng(0).integers(0, 100, R.shape), 0]
    P[7, 3, [1, 2]] = P[7, 3, [2, 1]]  # Its hash, which samples the row, may not show this.
    mdp = fastrl.MDP(scipy.sparse.csr_array(P.reshape(-1, 100)) if sparse else P, R)
    assert mdp.nbytes < P.nbytes / 8
    np.testing.assert_allclose(mdp.transitions.toarray(), P.reshape(-1, 100), 1e-14)
    check_backup(mdp, P, R)


@pytest.mark.parametrize(
    ("values", "discount", "message"),
    [
        ([0, 0], 0.9, r"values: must have shape \(3,\), not \(2,\)"),
        ([0, np.nan, 0], 0.9, "values: must be finite, not nan at state 1"),
        ([0, 0, -np.inf], 0.9, "values: must be finite, not -inf at state 2"),
        ([0, 0, 0], 1.5, "discount: must be at most 1"),
        ([0, 0, 0], np.nan, "discount: must be finite"),
    ],
)
def test_bad_arguments(random_arrays, values, discount, message):
    with pytest.raises(ValueError, match=message):
        fastrl.bellman(fastrl.MDP(*random_arrays(0, 3, 2, 2)), values, discount=discount)
