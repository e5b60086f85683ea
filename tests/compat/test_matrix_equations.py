"""The drop-ins for SciPy, python-control and QuantEcon's Riccati solver, beside their originals."""

import contextlib
import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

from fastrl.compat.scipy import (
    solve_continuous_are,
    solve_continuous_lyapunov,
    solve_discrete_are,
    solve_discrete_lyapunov,
)

rng = np.random.default_rng(0)
A, B, N = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), rng.normal(size=(3, 2)) / 10
Q, R, E = np.eye(3), np.diag([1.0, 2.0]), np.eye(3) + rng.normal(size=(3, 3)) / 10


def unstabilisable_plants():
    """A growing mode that no input reaches, in coordinates that hide it."""
    for seed in range(30):
        turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
        yield turn @ np.diag([1.5, 0.5, 0.3]) @ turn.T, turn[:, 1:]


BATCHES_IN_SCIPY = pytest.mark.skipif(
    np.lib.NumpyVersion(scipy.__version__) < "1.16.0", reason="this SciPy takes no batches"
)
BATCH = pytest.param(np.stack([A, A / 2]), marks=BATCHES_IN_SCIPY)


@pytest.mark.parametrize("a", [A, A + 1j * A.T, BATCH], ids=["real", "i", "batch"])
@pytest.mark.parametrize("options", [{}, {"s": N}, {"e": E}, {"e": E, "s": N, "balanced": False}])
def test_solve_discrete_are_agrees(a, options):
    expected = scipy.linalg.solve_discrete_are(A if a.ndim == 3 else a, B, Q, R, **options)
    found = solve_discrete_are(a, B, Q, R, **options)
    assert_allclose(found[0] if a.ndim == 3 else found, expected, 1e-9)


@pytest.mark.parametrize("a", [A, A + 1j * A.T], ids=["real", "complex"])
@pytest.mark.parametrize("options", [{}, {"s": N}, {"e": E, "s": N}])
def test_solve_continuous_are_agrees(a, options):
    expected = scipy.linalg.solve_continuous_are(a, B, Q, R, **options)
    assert_allclose(solve_continuous_are(a, B, Q, R, **options), expected, 1e-9)


@pytest.mark.parametrize("a", [A - 4 * Q, A, A + 1j * A.T, np.diag([1 + 1j, -1 - 1j, 3])])
@pytest.mark.parametrize("q", [Q, E, E + 1j * A])
def test_solve_continuous_lyapunov_solves_scipys_equation(a, q):
    x = solve_continuous_lyapunov(a, q)
    assert_allclose(a @ x + x @ a.conj().T, q, atol=1e-11)


def test_a_real_plant_may_have_complex_inputs():
    problem = A, B + 1j * N, Q, R
    assert_allclose(solve_discrete_are(*problem), scipy.linalg.solve_discrete_are(*problem))


@pytest.mark.parametrize("phase", [1, 1j])
@pytest.mark.parametrize("e", [None, 1.1 * Q])
def test_an_unstabilisable_plant_gets_no_matrix(phase, e):
    for a, b in unstabilisable_plants():
        with pytest.raises(LinAlgError):
            solve_discrete_are(phase * a, b, Q, R, e)


@BATCHES_IN_SCIPY
def test_one_unstabilisable_plant_fails_its_batch():
    for a, b in unstabilisable_plants():
        with pytest.raises(LinAlgError):
            solve_discrete_are(1j * np.stack([a / 2, a]), b, Q, R)


@pytest.mark.parametrize("a", [A / 4, A * 3, A * 1j], ids=["stable", "unstable", "complex"])
@pytest.mark.parametrize("q", [Q, E], ids=["symmetric", "asymmetric"])
def test_solve_discrete_lyapunov_agrees(a, q):
    assert_allclose(solve_discrete_lyapunov(a, q), scipy.linalg.solve_discrete_lyapunov(a, q), 1e-9)


def mixed(real, imaginary, dtype):
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize("method", [None, "direct", "bilinear"])
@pytest.mark.parametrize("n", [2, 11])
def test_lyapunov_equations_in_every_mix_of_dtypes(method, n):
    parts = np.random.default_rng(n).normal(size=(4, n, n))
    for kinds in itertools.product("lfdFD", repeat=2):
        a, q = mixed(3 * parts[0], parts[1], kinds[0]), mixed(9 * parts[2], parts[3], kinds[1])
        wide = a.astype(complex)
        right = np.linalg.solve(np.eye(n * n) - np.kron(wide, wide.conj()), q.ravel())
        found = solve_discrete_lyapunov(a, q, method)
        assert np.iscomplexobj(found) == (np.iscomplexobj(a) or np.iscomplexobj(q))
        assert_allclose(found.ravel(), right, 1e-8, 1e-11)


def test_a_complex_lyapunov_equation_is_refused_only_if_it_is_singular():
    for poles in [np.exp(2j), 0.5], [2j, 0.5j]:
        with pytest.raises(LinAlgError):
            solve_discrete_lyapunov(np.diag(poles), np.ones((2, 2)))
    found = solve_discrete_lyapunov(np.diag([2j, -0.5j]), np.ones((2, 2)))
    assert_allclose(found, [[-1 / 3, 1 / 2], [1 / 2, 4 / 3]], 0, 1e-14)


@pytest.mark.parametrize("dtypes", ["dD", "fF"])
def test_riccati_equations_in_every_mix_of_real_and_complex(dtypes):
    skew = (A - A.T) / 10
    parts = (A, A.T), (B, N), (Q, skew), (R, skew[:2, :2]), (E, skew), (N, B / 20)
    for kinds in itertools.product(dtypes, repeat=6):
        problem = [mixed(*part, kind) for part, kind in zip(parts, kinds, strict=True)]
        for e in None, problem[4]:
            problem[4] = e
            right = scipy.linalg.solve_discrete_are(
                *(m if m is None else m.astype(complex) for m in problem)
            )
            assert_allclose(solve_discrete_are(*problem), right, 1e-8, 1e-10)


@pytest.mark.parametrize("phase", [1, 1j])
@pytest.mark.parametrize("e", [Q, E])
def test_units_far_apart_cost_no_state_its_digits(phase, e):
    units = np.array([1e-9, 1, 1e9])
    right = solve_discrete_are(phase * A, B, Q, R, e)
    a, scaled = (units[:, None] * m / units for m in (phase * A, e))
    found = solve_discrete_are(a, units[:, None] * B, Q / units**2, R, None if e is Q else scaled)
    assert_allclose(found * units * units[:, None], right, 1e-9)


@pytest.mark.parametrize("solve", [solve_discrete_are, solve_continuous_are])
def test_an_ill_conditioned_descriptor_is_solved_or_refused(solve):
    e = np.array([[1, 1, 0], [1, 1.001, 0], [0, 0, 1]])
    inverse = np.linalg.inv(e)
    right = inverse.T @ solve(A, B, Q, R) @ inverse
    assert_allclose(solve(e @ A, e @ B, Q, R, e), right, 1e-6)
    a, b = next(unstabilisable_plants())
    with pytest.raises(LinAlgError):
        solve(e @ a, e @ b, Q, R, e)


def test_bad_arguments_to_scipys_solvers():
    with pytest.raises(ValueError, match="method"):
        solve_discrete_lyapunov(A, Q, "schur")
    with pytest.raises(LinAlgError, match="multiply to 1"):
        solve_discrete_lyapunov(np.diag([2, 0.5, 0]), Q)
    with pytest.raises(TypeError, match="A: "):
        solve_discrete_are("a", B, Q, R)


@pytest.fixture
def controls():
    return pytest.importorskip("control"), pytest.importorskip("fastrl.compat.control")


def test_python_controls_designs_agree(controls):
    control, ours = controls
    system, units = control.ss(A, B, N.T, 0, dt=0.1), np.diag([1, 1, 2048.0])
    calls = [
        ("dare", (A, B, Q, None), {}),
        ("dare", (A, B, Q, R, N), {}),
        ("dare", (A, B, Q, R, N, E), {}),
        ("dare", (units @ A, units @ B, Q, R, N, units), {"method": "scipy"}),
        ("dlqr", (A, B, Q, R, N), {}),
        ("dlqr", (2, 1, 1, 1), {"method": "scipy"}),
        ("dlqr", (system, np.eye(4), R), {"integral_action": np.ones((1, 3))}),
        ("dlqe", (A, B, N.T, R, R), {}),
        ("dlqe", (system, R, R), {}),
        ("care", (A, B, Q), {}),
        ("care", (A, B, Q, R, N, E), {}),
        ("lqr", (A, B, Q, R, N), {}),
        ("lqr", (system, Q, R), {}),
        ("lqr", (control.ss(A, B, N.T, 0), np.eye(4), R), {"integral_action": np.ones((1, 3))}),
        ("lqe", (A, B, N.T, R, R), {}),
        ("lqe", (system, R, R), {}),
    ]
    for name, args, options in calls:
        found, expected = (getattr(side, name)(*args, **options) for side in (ours, control))
        for a, b in zip(found, expected, strict=True):
            if a.ndim == 1:
                a, b = np.poly(a), np.poly(b)  # The poles come in any order.
            assert a.shape == b.shape
            assert_allclose(a, b, 1e-6, 1e-6)


def test_python_controls_lyapunov_equations_agree(controls):
    control, ours = controls
    for name, args in ("lyap", (A, Q)), ("lyap", (A, R, B)), ("dlyap", (A, Q)):
        assert_allclose(getattr(ours, name)(*args), getattr(control, name)(*args), 1e-9)
    with pytest.raises(control.ControlArgument, match="symmetric"):
        ours.lyap(A, E)
    with pytest.raises(control.ControlDimension):
        ours.dlyap(A, R)


def test_a_complex_gain_is_conjugated(controls):
    a, b = A + 1j * A.T, B + 1j * N
    X, poles, gain = controls[1].dare(a, b, Q, R)
    loop = a - b @ gain
    assert_allclose(X, Q + gain.conj().T @ R @ gain + loop.conj().T @ X @ loop, 1e-9)
    assert abs(poles).max() < 1


def test_a_complex_estimator_and_integrator_are_designed_as_they_are(controls):
    a, g, c = A + 1j * A.T, B + 1j * N, (N + 1j * B).T
    gain, P, poles = controls[1].dlqe(a, g, c, R, R)
    loop = a - gain @ c
    assert_allclose(P, loop @ P @ loop.conj().T + g @ R @ g.conj().T + gain @ R @ gain.conj().T)
    assert_allclose(np.poly(poles), np.poly(loop))

    sums = np.ones((1, 3))
    whole = np.block([[a, np.zeros((3, 1))], [sums, 1]]), np.vstack([B, [0, 0]]), np.eye(4), R
    found = controls[1].dlqr(a, B, np.eye(4), R, integral_action=sums)
    assert_allclose(found[0], controls[1].dlqr(*whole)[0])
    with pytest.raises(LinAlgError, match="only for real"):
        controls[1].dare(a, B, Q, R, stabilizing=False)


def test_dare_can_take_the_place_of_the_original_that_it_calls(controls, monkeypatch):
    control, ours = controls
    monkeypatch.setattr(control, "dare", lambda *_: pytest.fail("it would call itself"))
    with contextlib.suppress(control.ControlArgument, control.ControlSlycot):  # It needs Slycot.
        ours.dare(A, B, Q, R, stabilizing=False)


def test_solve_discrete_are_can_take_the_place_of_the_original_that_it_calls(monkeypatch):
    e = np.array([[1, 1, 0], [1, 1 + 1e-4, 0], [0, 0, 1]])
    expected = solve_discrete_are(e @ A, e @ B, Q, R, e)
    monkeypatch.setattr(scipy.linalg, "solve_discrete_are", solve_discrete_are)
    assert_allclose(solve_discrete_are(e @ A, e @ B, Q, R, e), expected)


def test_python_controls_errors(controls):
    control, ours = controls
    a, b = next(unstabilisable_plants())
    with pytest.raises(LinAlgError, match="stabilisable"):
        ours.dlqr(a, b, Q, R)
    for e in E, np.diag([1, 1, 1e4]):
        with pytest.raises(LinAlgError):
            ours.dare(e @ a, e @ b, Q, R, E=e)
    with pytest.raises(LinAlgError, match="dual regulator"):
        ours.dlqe(a, Q, b.T, Q, R)
    with pytest.raises(control.ControlArgument, match="RN must be a symmetric"):
        ours.dlqe(A, Q, B.T, Q, [[1, 1], [0, 1]])
    with pytest.raises(control.ControlDimension, match="of N matrix"):
        ours.dlqr(A, B, Q, R, N.T)
    with pytest.raises(control.ControlArgument, match="too many"):
        ours.dlqr(A, B, Q, R, N, N)


@pytest.mark.parametrize("method", ["doubling", "qz"])
def test_quantecons_riccati_solver_agrees(method):
    theirs = pytest.importorskip("quantecon").solve_discrete_riccati
    from fastrl.compat.quantecon import solve_discrete_riccati

    for args in [(A, B, Q, R), (A, B, Q, R, N.T), (1.5, 1, 1, 1, 0.1)]:
        assert_allclose(solve_discrete_riccati(*args, method=method), theirs(*args), 1e-8)
    with pytest.raises(ValueError, match="stabilisable"):
        solve_discrete_riccati(*next(unstabilisable_plants()), Q, R, method=method)
