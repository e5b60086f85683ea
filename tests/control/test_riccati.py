import pickle
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, strategies as st
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl.reference import riccati as reference

GOLDEN = (1 + 5**0.5) / 2


def assert_close(found, expected, tolerance=1e-10):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("n", [*range(1, 18), 23, 32, 41, 64])
def test_matches_the_reference_at_every_size(isa, plant, n):
    for m in {n // 3 + 1, n + 2}:
        problem = plant(n, n, m)
        gain, X = reference.lqr(*problem)
        regulator = fastrl.lqr(*problem)
        assert_close(regulator.gain, gain)
        assert_close(regulator.cost_to_go, X)
        assert_close(fastrl.solve_dare(*problem[:4]), reference.solve_dare(*problem[:4]))


@pytest.mark.parametrize(("n", "m"), [(1, 9), (3, 16), (10, 71), (9, 150)])
@pytest.mark.parametrize("kind", ["plain", "rounded", "cheap", "rewards", "indefinite"])
def test_many_inputs(isa, plant, n, m, kind):
    A, B, Q, R, N = plant(n, n, m)
    if kind == "cheap":
        R, N = 1e-3 * R, 0 * N
    if kind == "rewards":
        Q, R, N = -Q, -R, -N
    if kind == "indefinite":
        R[-1, -1] *= -100
    skew = 1e-8 * (np.eye(m, k=1) - np.eye(m, k=-1)) if kind == "rounded" else 0
    gain, X = reference.lqr(A, B, Q, R, N)
    regulator = fastrl.lqr(A, B, Q, R + skew, N)
    assert_close(regulator.cost_to_go, X)
    assert_close(regulator.gain, gain, 1e-8)


@pytest.mark.parametrize(("entry", "rule"), [(5, "symmetric"), (np.nan, "finite")])
def test_many_inputs_have_their_weights_checked(plant, entry, rule):
    A, B, Q, R, _ = plant(0, 2, 20)
    R[17, 3] = entry
    with pytest.raises(ValueError, match=f"R: must be {rule}"):
        fastrl.solve_dare(A, B, Q, R)


@given(seed=st.integers(0, 2**32), n=st.integers(1, 12), m=st.integers(1, 6))
def test_the_answer_is_the_cost_of_its_own_stable_gain(isa, plant, seed, n, m):
    A, B, Q, R, N = plant(seed, n, m)
    regulator = fastrl.lqr(A, B, Q, R, N)
    K, X = regulator.gain, regulator.cost_to_go
    loop = A - B @ K
    assert np.abs(np.linalg.eigvals(loop)).max() < 1
    assert_array_equal(X, X.T)
    assert_close(Q + K.T @ R @ K - N @ K - K.T @ N.T + loop.T @ X @ loop, X)
    assert_close((R + B.T @ X @ B) @ K, B.T @ X @ A + N.T)


@pytest.mark.parametrize(
    ("problem", "X"),
    [
        pytest.param((1, 1, 1, 1), [[GOLDEN]], id="scalars"),
        pytest.param((2, 1, 0, 1), [[3]], id="unstable mode without a cost"),
        pytest.param((1, 1, -1, -1), [[-GOLDEN]], id="rewards"),
        pytest.param((3, 2, 5, 0), [[5]], id="free input"),
        pytest.param((0.5, 0, 3, 1), [[4]], id="no authority"),
        pytest.param((0.5, 1, 0, 1), [[0]], id="no cost"),
        pytest.param((2, 1, 2, 1, 1), [[GOLDEN]], id="cross term"),
        pytest.param((np.eye(3, k=1), [0, 0, 1], np.eye(3), 1), np.diag([1, 2, 3]), id="delay"),
    ],
)
def test_known_answers(isa, problem, X):
    assert_close(fastrl.solve_dare(*problem), X, 1e-15)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 6, 8, 11])
def test_batches_match_the_reference(isa, threads, plant, n):
    problem = plant(0, n, (n + 1) // 2, (3, 37))
    gain, X = reference.lqr(*problem)
    regulator = fastrl.lqr(*problem)
    assert_close(regulator.gain, gain)
    assert_close(regulator.cost_to_go, X)


@pytest.mark.parametrize("n", [95, 130, 260, pytest.param(520, marks=pytest.mark.slow)])
def test_large_plants_match_the_reference(threads, plant, n):
    problem = plant(0, n, n // 4)
    assert_close(fastrl.solve_dare(*problem), reference.solve_dare(*problem))


@pytest.mark.parametrize("n", [2, 7, 10])
def test_a_failure_in_a_batch_spares_the_others(isa, threads, plant, n):
    A, B, Q, R, _ = plant(0, n, 1, (5, 9))
    expected = fastrl.solve_dare(A, B, Q, R)
    B[2, 3] = B[4, 0] = 0
    expected[2, 3] = expected[4, 0] = np.nan
    with pytest.raises(LinAlgError, match=r"problem \(2, 3\) \(and 1 more\): .*errors='nan'"):
        fastrl.solve_dare(A, B, Q, R)
    regulator = fastrl.lqr(A, B, Q, R, errors="nan")
    assert_allclose(regulator.cost_to_go, expected, 1e-9)
    assert_array_equal(regulator.stable, B.any((2, 3)))
    assert_array_equal(np.isfinite(regulator.poles).all(2), B.any((2, 3)))


def test_poles_are_the_closed_loops_slowest_first():
    assert_allclose(fastrl.lqr(np.diag([2, -0.7]), [1, 0], np.zeros((2, 2)), 1).poles, [-0.7, 0.5])


@pytest.mark.parametrize("discount", [0, 0.5, 0.99, 1])
def test_a_discounted_cost_is_that_of_a_rollout(plant, discount):
    A, B, Q, R, N = plant(1, 3, 2)
    regulator = fastrl.lqr(A, B, Q, R, N, discount=discount)
    x, total = np.ones(3), 0
    for t in range(300):
        u = -regulator.gain @ x
        total += discount**t * (x @ Q @ x + u @ R @ u + 2 * x @ N @ u)
        x = A @ x + B @ u
    assert_allclose(regulator.cost_to_go.sum(), total)
    X = discount * regulator.cost_to_go
    assert_close((R + B.T @ X @ B) @ regulator.gain, B.T @ X @ A + N.T)


def test_a_discount_may_let_the_state_grow():
    regulator = fastrl.lqr(1.1, 0, 1, 1, discount=0.5)
    assert_allclose(regulator.cost_to_go, 1 / (1 - 0.5 * 1.1**2))
    assert regulator.stable is False


def test_leading_axes_broadcast(plant):
    A, B, Q, R, _ = plant(0, 3, 2, (5,))
    X = fastrl.solve_dare(A[:, None], B[:4], Q[0], R[:1])
    assert X.shape == (5, 4, 3, 3)
    assert_close(X[3, 1], fastrl.solve_dare(A[3], B[1], Q[0], R[0]))
    assert fastrl.solve_dare(A[:0], B[0], Q[0], R[0]).shape == (0, 3, 3)


def test_threads_change_no_bit(isa, set_threads, plant):
    problem = plant(1, 4, 1, (1000,))
    set_threads(1)
    alone = fastrl.solve_dare(*problem)
    set_threads(3)
    assert_array_equal(fastrl.solve_dare(*problem), alone)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_of_cost_does_not_matter(plant, unit):
    A, B, *weights = plant(2, 5, 2)
    assert_close(
        fastrl.lqr(A, B, *(unit * w for w in weights)).gain, fastrl.lqr(A, B, *weights).gain
    )


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        scipy.sparse.csr_array,
        lambda a: a.astype(np.int32),
        lambda a: a.astype(np.float32),
        lambda a: a.astype(">f8"),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: pytest.importorskip("torch").tensor(a, requires_grad=True),
    ],
)
def test_arrays_as_people_have_them(form):
    problem = [
        [[1, 2], [0, 1]],
        [[0, 1], [1, 3]],
        [[4, 1], [1, 3]],
        [[2, 0], [0, 5]],
        [[1, 0], [1, 0]],
    ]
    clean = [np.array(part, float) for part in problem]
    assert_array_equal(fastrl.solve_dare(*map(form, clean)), fastrl.solve_dare(*clean))
    assert [part.tolist() for part in clean] == problem


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_huge_weight_hides_no_asymmetry_among_the_others(horizon):
    problem = np.eye(3) / 2, np.eye(3), np.array([[1e9, 0, 0], [0, 1, 1], [0, 0, 1]]), np.eye(3)
    solve = partial(fastrl.control.MPC, horizon=horizon) if horizon else fastrl.solve_dare
    with pytest.raises(ValueError, match="Q: must be symmetric"):
        solve(*problem)


def test_rounding_may_make_weights_asymmetric(plant):
    A, B, Q, R, _ = plant(3, 4, 2)
    X = fastrl.solve_dare(A, B, Q + 3e-16 * np.eye(4, k=1), R + 3e-16 * np.eye(2, k=1))
    assert_close(X, fastrl.solve_dare(A, B, Q, R))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"A": np.ones((2, 3))}, ValueError, r"A: must be a square matrix, not of shape \(2, 3\)"),
        ({"B": np.ones((3, 1))}, ValueError, r"B: must have shape \(2, any\), not \(3, 1\)"),
        ({"Q": 1.0}, ValueError, r"Q: must have shape \(2, 2\), not \(\)"),
        ({"R": np.eye(2)}, ValueError, r"R: must have shape \(1, 1\)"),
        ({"N": np.ones((1, 2))}, ValueError, r"N: must have shape \(2, 1\)"),
        ({"A": np.diag([1, np.nan])}, ValueError, r"A: must be finite, not nan at index \(1, 1\)"),
        ({"R": np.array([[np.inf]])}, ValueError, "R: must be finite, not inf"),
        ({"Q": np.tri(2)}, ValueError, r"Q: must be symmetric, but has 0 at \(0, 1\) and 1 at"),
        ({"A": 1j * np.eye(2)}, TypeError, "A: must hold real numbers"),
        ({"A": np.ones((3, 2, 2)), "R": np.ones((4, 1, 1))}, ValueError, r"A has \(3,\), R has"),
        ({"errors": "skip"}, ValueError, "errors: must be 'raise' or 'nan'"),
        ({"A": np.diag([2.0, 0.5])}, LinAlgError, "not stabilisable"),
        ({"A": np.eye(2)}, LinAlgError, "not stabilisable"),
        ({"A": np.stack([np.zeros((2, 2)), 2 * np.eye(2)])}, LinAlgError, "problem 1.* not stabil"),
    ],
)
@pytest.mark.parametrize("solve", [fastrl.solve_dare, fastrl.lqr])
def test_bad_input_is_named(solve, change, error, message):
    problem = {"A": np.tri(2).T.copy(), "B": np.eye(2, 1, -1), "Q": np.eye(2), "R": np.eye(1)}
    with pytest.raises(error, match=message):
        solve(**problem | change)


def test_a_batch_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="GB"):
        fastrl.solve_dare(np.ones((10**6, 1, 1, 1)), np.ones((10**6, 1, 1)), 1, 1)
    shared, B = np.eye(1000), np.zeros((10**7, 1000, 0))  # Clean arrays, with a far larger answer.
    with pytest.raises(ValueError, match="GB"):
        fastrl.solve_dare(shared, B, shared, np.eye(0))


def test_a_regulator_is_frozen_and_pickles(plant):
    regulator = fastrl.lqr(*plant(6, 3, 1))
    assert_array_equal(pickle.loads(pickle.dumps(regulator)).gain, regulator.gain)
    with pytest.raises(AttributeError):
        regulator.gain = 0
