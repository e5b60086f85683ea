"""Problems that plain doubling or a Schur method gets wrong, against closed forms and mpmath."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import fastrl

exact = np.vectorize(mpmath.mpf, otypes=[object])


def solve_exactly(matrix, right):
    both = np.hstack([matrix, right])
    for k in range(len(both)):
        best = k + np.abs(both[k:, k]).argmax()
        both[[k, best]] = both[[best, k]]
        pivot = both[k] / both[k, k]
        both = both - np.outer(both[:, k], pivot)
        both[k] = pivot
    return both[:, len(both) :]


@mpmath.workdps(120)
def oracle(*problem, gain=False):
    """The stabilising solution or its gain, by doubling from X = I at 120 digits."""
    A, B, Q, R, N = map(exact, problem)
    eye = exact(np.eye(len(A)))
    Q, R = (Q + Q.T) / 2, (R + R.T) / 2
    S = R + B.T @ B
    K = solve_exactly(S, B.T @ A + N.T)
    F, G, H = A - B @ K, B @ solve_exactly(S, B.T), Q + A.T @ A - K.T @ S @ K - eye
    for _ in range(80):
        WF, WG = np.hsplit(solve_exactly(eye + G @ H, np.hstack([F, G])), 2)
        F, G, H = F @ WF, G + F @ WG @ F.T, H + F.T @ H @ WF
        if np.abs(F).max() < 1e-30:
            X = H + eye
            return (solve_exactly(R + B.T @ X @ B, B.T @ X @ A + N.T) if gain else X).astype(float)
    pytest.fail("the problem has no stabilising solution")


def assert_within(found, expected, tolerance):
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)


def in_basis(T, A, B, Q, R, N):
    """The same plant, with x = T @ new x."""
    Q = T.T @ Q @ T
    return np.linalg.solve(T, A @ T), np.linalg.solve(T, B), (Q + Q.T) / 2, R, T.T @ N


def rotation(rng, n):
    return np.linalg.qr(rng.normal(size=(n, n))).Q


def with_unseen_mode(block, A, B, Q, R, N):
    """The first states follow `block`, and neither cost anything nor move the others."""
    k = len(block)
    A[:, :k], Q[:k], Q[:, :k], N[:k] = 0, 0, 0, 0
    A[:k, :k] = block
    return A, B, Q, R, N


def with_unreached_mode(block, A, B, Q, R, N, reach=0):
    k = len(block)
    A[:k] = 0
    A[:k, :k] = block
    B[:k] *= reach
    return A, B, Q, R, N


def with_weights_shifted(rng, A, B, Q, R, N):
    """Indefinite weights that have the same gain."""
    S = rng.normal(size=A.shape)
    S += S.T
    return A, B, Q + S - A.T @ S @ A, R - B.T @ S @ B, N - A.T @ S @ B


def power_of_ten(rng, low, high, size=None):
    return 10 ** rng.uniform(low, high, size)


def sampled_fast(rng, A, B, *weights):
    dt = power_of_ten(rng, -10, -3)
    return np.eye(len(A)) + dt * A, dt * B, *weights


def weakly_reached(rng, *problem):
    problem = with_unreached_mode([[1.5]], *problem, reach=power_of_ten(rng, -11, -4))
    return in_basis(rotation(rng, len(problem[0])), *problem)


TROUBLES = {
    "free inputs": lambda rng, A, B, Q, R, N: (A, B, Q, 0 * R, 0 * N),
    "cheap inputs": lambda rng, A, B, Q, R, N: (A, B, Q, power_of_ten(rng, -20, -6) * R, 0 * N),
    "dear inputs": lambda rng, A, B, Q, R, N: (A, B, Q, power_of_ten(rng, 6, 20) * R, 0 * N),
    "no state cost": lambda rng, A, B, Q, R, N: (A, B, 0 * Q, R, 0 * N),
    "very unstable": lambda rng, A, *rest: (power_of_ten(rng, 0.5, 2) * A, *rest),
    "indefinite": with_weights_shifted,
    "undetectable": lambda rng, *p: with_unseen_mode([[1 + power_of_ten(rng, -6, 0)]], *p),
    "slow and unreached": lambda rng, *p: with_unreached_mode(
        [[1 - power_of_ten(rng, -12, -3)]], *p
    ),
    "odd units": lambda rng, *p: in_basis(np.diag(power_of_ten(rng, -8, 8, len(p[0]))), *p),
    "sampled fast": sampled_fast,
    "weakly reached": weakly_reached,
}

ON_THE_CIRCLE = {
    "integrator": np.eye(1),
    "flip": -np.eye(1),
    "two integrators": np.eye(2),
    "oscillator": np.array([[0.6, 0.8], [-0.8, 0.6]]),
    "double integrator": np.array([[1, 0.1], [0, 1]]),
}
circle_modes = pytest.mark.parametrize("block", ON_THE_CIRCLE.values(), ids=ON_THE_CIRCLE)


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 60), marks=pytest.mark.slow)])
@pytest.mark.parametrize("trouble", TROUBLES)
def test_twelve_digits_in_each_kind_of_trouble(plant, trouble, seeds):
    for seed in seeds:
        problem = TROUBLES[trouble](np.random.default_rng(seed), *plant(seed, 3 + seed % 2, 2))
        assert_within(fastrl.solve_dare(*problem), oracle(*problem), 1e-12)


def test_a_slow_loop_hides_no_error_behind_a_small_residual(plant):
    for seed in range(8):
        problem = with_unreached_mode([[0.998]], *plant(seed, 3, 2))
        problem = in_basis(rotation(np.random.default_rng(seed), 3), *problem)
        assert_within(fastrl.solve_dare(*problem), oracle(*problem), 1e-12)


def cheap_beside_a_slow_mode(A, B, Q, R, N):
    return with_unreached_mode([[0.998]], A, B, Q, 1e-8 * R, 0 * N)


def nearly_a_saddle(A, B, Q, R, N):
    """Weights whose solution is negative, and all but cancels R in R + B'XB."""
    X = -(1 - 1e-6) * np.linalg.inv(B @ np.linalg.solve(R, B.T))
    S, K = R + B.T @ X @ B, 0.7 * np.linalg.pinv(B) @ A
    Q = X - A.T @ X @ A + K.T @ S @ K
    return A, B, (Q + Q.T) / 2, R, K.T @ S - A.T @ X @ B


@pytest.mark.parametrize("trouble", [cheap_beside_a_slow_mode, nearly_a_saddle])
def test_the_gain_is_accurate_where_the_cost_hardly_feels_its_error(plant, trouble):
    for seed in range(6):
        problem = trouble(*plant(seed, 2, 9))
        assert_within(fastrl.lqr(*problem).gain, oracle(*problem, gain=True), 1e-11)


@pytest.mark.parametrize("trouble", TROUBLES)
def test_thousands_of_troubled_plants_satisfy_the_equation(isa, plant, trouble):
    rng = np.random.default_rng(0)
    problems = [TROUBLES[trouble](rng, *one) for one in zip(*plant(0, 4, 2, (200,)), strict=True)]
    A, B, Q, R, N = map(np.array, zip(*problems, strict=True))
    regulator = fastrl.lqr(A, B, Q, R, N)
    K, X, loop = regulator.gain, regulator.cost_to_go, regulator.closed_loop
    terms = np.array([-X, Q, K.mT @ R @ K, -N @ K, -K.mT @ N.mT, loop.mT @ X @ loop])
    rounding = (np.abs(terms).sum(0) + abs(loop.mT) @ abs(X) @ abs(loop)).max((1, 2))
    assert (np.abs(terms.sum(0)).max((1, 2)) <= 1e-11 * rounding).all()
    if trouble != "weakly reached":  # Whose gains are too large for eigenvalues in double.
        assert (np.abs(regulator.poles) < 1).all()


@pytest.mark.parametrize("a", [0.5, 1 - 1e-12, 1, 1 + 1e-12, -1 - 1e-6, 2, 1e6])
@pytest.mark.parametrize("b", [1e-12, 1, 1e12])
@pytest.mark.parametrize("q", [1e-20, 1, 1e20])
def test_every_scalar_plant(a, b, q):
    with mpmath.workdps(200):
        A, B, Q = map(mpmath.mpf, (a, b, q))
        half = (A * A - 1 + Q * B * B) / 2
        X = (half + mpmath.sqrt(half * half + Q * B * B)) / (B * B)
    assert_allclose(fastrl.solve_dare(a, b, q, 1), float(X), 1e-12)


def test_many_unstable_modes_behind_one_input(isa):
    problem = (
        np.diag(np.linspace(1.5, 3, 7)),
        np.ones((7, 1)),
        np.eye(7),
        np.eye(1),
        np.zeros((7, 1)),
    )
    assert_within(fastrl.solve_dare(*problem), oracle(*problem), 1e-12)


def test_a_cost_that_cancels_to_nothing(isa):
    A, Q = [[0, 0.3], [0, 0]], np.diag([7, -7 * 0.3**2])
    assert_allclose(fastrl.solve_dare(A, [0, 0], Q, 1), np.diag([7, 0]), atol=1e-15)


def test_a_game_whose_value_has_a_zero_diagonal(isa):
    X, B, K = np.array([[0.0, 1], [1, 0]]), np.eye(2), np.array([[1.0, 2], [0, 1]])
    A, S = np.array([[0.5, 1], [0, -0.5]]) + B @ K, np.diag([1, -1])
    weights = X - A.T @ X @ A + K.T @ S @ K, S - X, K.T @ S - A.T @ X
    assert_allclose(fastrl.solve_dare(A, B, *weights), X, atol=1e-14)


@circle_modes
@pytest.mark.parametrize("reached", [True, False])
@pytest.mark.parametrize("noise", [0, 1e-16, 1e-11])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_costless_mode_may_stay_on_the_circle(plant, block, reached, noise, rotated):
    k = len(block)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        problem = with_unseen_mode(block, *plant(seed, k + 3, 2))
        A, B, Q, R, N = problem if reached else with_unreached_mode(block, *problem)
        rest = fastrl.solve_dare(A[k:, k:], B[k:], Q[k:, k:], R, N[k:])
        T = rotation(rng, k + 3) if rotated else np.eye(k + 3)
        A, B, *weights = in_basis(T, A, B, Q, R, N)
        A, B = A + noise * rng.normal(size=A.shape), B + noise * rng.normal(size=B.shape)
        regulator = fastrl.lqr(A, B, *weights)

        # Noise splits a repeated pole by its square root, and the inputs may then pull both inside.
        split = reached and k == 2 and block[0, 1] == 0.1 and (noise or rotated)
        X = T.T @ scipy.linalg.block_diag(0 * block, rest) @ T
        assert_within(regulator.cost_to_go, X, 1e-3 if split else 1e-5 if noise else 1e-7)
        # A rotation's rounding gives the mode a cost near 1e-16, which moves it by the square root.
        assert split or (abs(regulator.poles).max() > 1 - 1e-7 if rotated else not regulator.stable)


def test_a_double_root_on_the_circle():
    regulator = fastrl.lqr(0.5, 1, -0.25, 1)  # (X + 0.5)**2 = 0
    assert_allclose(regulator.cost_to_go, -0.5, 1e-7)
    assert not regulator.stable


@pytest.mark.parametrize(("gap", "stable"), [(1e-3, True), (1e-7, True), (1e-10, False)])
def test_stable_needs_a_margin(gap, stable):
    regulator = fastrl.lqr(1, 1, gap**2, 1)
    assert_allclose(regulator.poles, 1 - gap, atol=gap * 1e-3)
    assert regulator.stable is stable


@pytest.mark.parametrize(
    "block", [*ON_THE_CIRCLE.values(), [[1.2]]], ids=[*ON_THE_CIRCLE, "growth"]
)
@pytest.mark.parametrize("rotated", [False, True])
def test_a_costly_mode_out_of_reach_is_refused(plant, block, rotated):
    for seed in range(5):
        T = rotation(np.random.default_rng(seed), 4) if rotated else np.eye(4)
        with pytest.raises(LinAlgError, match="not stabilisable"):
            fastrl.solve_dare(*in_basis(T, *with_unreached_mode(block, *plant(seed, 4, 2))))


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        ((2, 0, 0, 1), "not stabilisable"),
        ((0.5, 0, 1, 0), "is singular"),
        ((0.5, [[1, 1]], 1, np.zeros((2, 2))), "is singular"),
        ((0.5, 1, -1, 1), "no real stabilising solution"),
        ((1e200, 1, 1, 1), "overflows"),
    ],
)
def test_a_refusal_gives_its_cause(isa, problem, cause):
    with pytest.raises(LinAlgError, match=cause):
        fastrl.solve_dare(*problem)


@mpmath.workdps(120)
def continuous_oracle(*problem):
    """The stabilising solution and its gain, by the sign of the Hamiltonian at 120 digits."""
    A, B, Q, R, N = map(exact, problem)
    Q, R, eye = (Q + Q.T) / 2, (R + R.T) / 2, exact(np.eye(2 * len(A)))
    offset = solve_exactly(R, N.T)
    F = A - B @ offset
    sign = np.block([[F, -B @ solve_exactly(R, B.T)], [N @ offset - Q, -F.T]])
    for _ in range(200):
        inverse = solve_exactly(sign, eye)
        if np.abs(sign - inverse).max() < 1e-50 * np.abs(sign).max():
            left, right = np.hsplit(sign + eye, 2)
            X = -solve_exactly(right.T @ right, right.T @ left)
            X *= np.abs(X).max() > 1e-45  # Or it is the rounding of a zero.
            return X.astype(float), (solve_exactly(R, B.T @ X) + offset).astype(float)
        scale = mpmath.sqrt(np.abs(inverse).max() / np.abs(sign).max())
        sign = (scale * sign + inverse / scale) / 2
    pytest.fail("the problem has no stabilising solution")


def in_time_unit(rng, A, B, *weights):
    unit = power_of_ten(rng, -12, 12)
    return unit * A, unit * B, *weights


def stiff(rng, A, B, *weights):
    rates = power_of_ten(rng, -5, 7, (len(A), 1))
    return rates * A, rates * B, *weights


def with_rates_shifted(rng, A, B, Q, R, N):
    S = rng.normal(size=A.shape)
    S += S.T
    return A, B, Q - A.T @ S - S @ A, R, N - S @ B


def cheap_beside_a_slow_costless_mode(rng, A, B, Q, R, N):
    return with_unseen_mode([[power_of_ten(rng, -4, -1)]], A, B, Q, 1e-14 * R, 0 * N)


def lightly_damped(rng, *problem):
    rate, damping = power_of_ten(rng, -2, 2), power_of_ten(rng, -9, -3)
    return with_unreached_mode(rate * np.array([[-damping, 1], [-1, -damping]]), *problem)


IN_EITHER_TIME = "cheap inputs", "dear inputs", "no state cost", "odd units", "weakly reached"
CONTINUOUS_TROUBLES = {name: TROUBLES[name] for name in IN_EITHER_TIME} | {
    "unit of time": in_time_unit,
    "stiff": stiff,
    "indefinite": with_rates_shifted,
    "undetectable": lambda rng, *p: with_unseen_mode([[power_of_ten(rng, -9, 3)]], *p),
    "slow and unreached": lambda rng, *p: with_unreached_mode([[-power_of_ten(rng, -12, -3)]], *p),
    "cheap beside a slow costless mode": cheap_beside_a_slow_costless_mode,
    "lightly damped": lightly_damped,
}


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 12), marks=pytest.mark.slow)])
@pytest.mark.parametrize("trouble", CONTINUOUS_TROUBLES)
def test_twelve_digits_in_continuous_time(plant, trouble, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        problem = CONTINUOUS_TROUBLES[trouble](rng, *plant(seed, 3 + seed % 2, 2))
        X, gain = continuous_oracle(*problem)
        regulator = fastrl.lqr(*problem, continuous=True)
        assert_within(regulator.cost_to_go, X, 1e-12)
        assert_within(regulator.gain, gain, 1e-10)
        assert regulator.stable or trouble == "weakly reached"  # Its gain is up to 1e11.


ON_THE_AXIS = {
    "integrator": np.zeros((1, 1)),
    "oscillator": np.array([[0, 3], [-3, 0]]),
    "double integrator": np.eye(2, k=1),
}
axis_modes = pytest.mark.parametrize("block", ON_THE_AXIS.values(), ids=ON_THE_AXIS)


@axis_modes
@pytest.mark.parametrize("reached", [False, True])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_costless_mode_may_stay_on_the_axis(plant, block, reached, rotated):
    for seed in *range(5), 91, 119, 258:  # In the last, rounding leaves no exact solution.
        k = len(block)
        A, B, Q, R, N = problem = with_unseen_mode(block, *plant(seed, k + 3, 2))
        problem = problem if reached else with_unreached_mode(block, *problem)
        X = fastrl.solve_care(A[k:, k:], B[k:], Q[k:, k:], R, N[k:])
        T = rotation(np.random.default_rng(seed), k + 3) if rotated else np.eye(k + 3)
        regulator = fastrl.lqr(*in_basis(T, *problem), continuous=True)
        expected = T.T @ scipy.linalg.block_diag(0 * block, X) @ T
        # A rotation rounds the data, which moves a k-fold pole by their 2k-th root.
        assert_within(regulator.cost_to_go, expected, 1e-13 ** (0.5 / k) if rotated else 1e-12)
        assert rotated or not regulator.stable


@pytest.mark.parametrize("block", [*ON_THE_AXIS.values(), np.eye(1), np.full((1, 1), 1e-9)])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_costly_mode_out_of_reach_is_refused_in_continuous_time(plant, block, rotated):
    for seed in range(5):
        problem = with_unreached_mode(block, *plant(seed, 4, 2))
        T = rotation(np.random.default_rng(seed), 4) if rotated else np.eye(4)
        with pytest.raises(LinAlgError, match="not stabilisable"):
            fastrl.solve_care(*in_basis(T, *problem))
