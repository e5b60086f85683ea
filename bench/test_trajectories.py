import functools

import numpy as np
import pytest
import scipy.linalg

from fastrl import control
from fastrl.reference import trajectories as reference


def drive(x, u):
    speed = 0.1 * u[0]
    return x[0] + speed * np.cos(x[2]), x[1] + speed * np.sin(x[2]), x[2] + 0.1 * u[1]


def effort(x, u):
    return 50 * (x[0] ** 2 + x[1] ** 2 + x[2] ** 2) + 0.5 * (u[0] ** 2 + u[1] ** 2)


def miss(x):
    return 50 * (x[0] ** 2 + x[1] ** 2 + x[2] ** 2)


UNICYCLE = control.ILQR(drive, effort, miss)


@pytest.mark.parametrize("side", ["fastrl", "reference", "Crocoddyl"])
@pytest.mark.parametrize("horizon", [20, 100, 1000])
def test_ilqr_unicycle(contest, horizon, side):
    """iLQR parks a unicycle."""
    start, rest = np.array([-1.0, -0.5, 1.0]), np.zeros((horizon, 2))
    solvers = {
        "fastrl": lambda: UNICYCLE.solve(start, rest).cost,
        "reference": lambda: reference.ilqr(drive, effort, miss, start, rest)[-1],
    }
    if side == "Crocoddyl":
        crocoddyl = pytest.importorskip("crocoddyl")
        model = crocoddyl.ActionModelUnicycle()
        solver = crocoddyl.SolverFDDP(crocoddyl.ShootingProblem(start, [model] * horizon, model))
        solvers[side] = lambda: solver.solve([], [], 200) and solver.cost
    solvers["fastrl"]()  # It compiles on its first call.
    contest(solvers, rtol=1e-5)


def drive_with_arrays(x, u):
    return x + 0.1 * np.array([u[0] * np.cos(x[2]), u[0] * np.sin(x[2]), u[1]])


def effort_with_products(x, u):
    return 50 * (x @ x) + 0.5 * (u @ u)


@pytest.mark.parametrize("side", ["fastrl", "NumPy style"])
def test_ilqr_styles(contest, side):
    """The unicycle at horizon 100, written with tuples and with small arrays."""
    in_numpy_style = control.ILQR(drive_with_arrays, effort_with_products, miss)
    planners = {"fastrl": UNICYCLE, "NumPy style": in_numpy_style}
    solvers = {name: planner.solve for name, planner in planners.items()}
    problem = [-1.0, -0.5, 1.0], np.zeros((100, 2))
    solvers[side](*problem)  # It compiles on its first call.
    contest(solvers, *problem, read=lambda plan: plan.cost, rtol=1e-5)


def condensed_by_hand(A, B, horizon, limit):
    """The usual dense program in the inputs alone, on a warm DAQP."""
    daqp = pytest.importorskip("daqp")
    (n, m), steps = B.shape, range(horizon)
    powers = [np.linalg.matrix_power(A, t) for t in range(horizon + 1)]
    effects = np.block([[powers[max(t - j, 0)] @ B * (j <= t) for j in steps] for t in steps])
    final = scipy.linalg.solve_discrete_are(A, B, np.eye(n), np.eye(m))
    weighted = np.hstack([effects[:-n].T, effects[-n:].T @ final])
    slopes, limits = weighted @ np.vstack(powers[1:]), np.full(horizon * m, limit)
    solver, hessian = daqp.Model(), weighted @ effects + np.eye(limits.size)
    solver.setup(hessian, 0 * limits, np.zeros((0, limits.size)), limits, -limits)

    def act(x):
        solver.update(f=slopes @ x)
        return solver.solve()[0][:m]

    return act


@pytest.mark.parametrize("side", ["fastrl", "DAQP"])
@pytest.mark.parametrize("horizon", [10, 30, 100])
def test_mpc_100_steps(contest, horizon, side):
    """A chain of five masses on springs, shaken at random and pushed at both ends."""
    springs = np.eye(5, k=1) + np.eye(5, k=-1) - 2 * np.eye(5)
    flow = np.block([[np.zeros((5, 5)), np.eye(5)], [springs, np.zeros((5, 5))]])
    A, B = control.zero_order_hold(flow, np.eye(10)[:, [5, 9]], 0.4)
    shakes = np.random.default_rng(0).normal(0, 0.15, (100, 10)) * (np.arange(10) >= 5)

    def run(act):
        x = np.zeros(10)
        for shake in shakes:
            x = A @ x + B @ act(x) + shake
        return x

    mpc = control.MPC(A, B, np.eye(10), np.eye(2), horizon=horizon, u_min=-0.5, u_max=0.5)
    sides = {"fastrl": mpc.act, "DAQP": condensed_by_hand(A, B, horizon, 0.5)}
    contest({name: functools.partial(run, act) for name, act in sides.items()}, atol=1e-4)


@functools.cache
def transitions(count, n):
    rng = np.random.default_rng(0)
    x, u = rng.normal(size=(count, n)), rng.normal(size=(count, n // 2))
    return x, u, 0.5 * x + 0.1 * rng.normal(size=x.shape)


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize(
    ("count", "n"), [(100, 4), (10_000, 4), (100_000, 4), (10_000, 24), (5000, 76), (2000, 200)]
)
def test_fit_dynamics(benchmark, count, n, side):
    """`fit_dynamics` on a batch of transitions."""
    if side == "fastrl":
        A = benchmark(control.fit_dynamics, *transitions(count, n)).A
    else:
        A = benchmark(reference.fit_dynamics, *transitions(count, n))[0]
    np.testing.assert_allclose(A, 0.5 * np.eye(n), 0, 0.05)


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("n", [4, 24, 100])
def test_recursive_fit_one_transition(benchmark, n, side):
    """A recursive fit takes one transition."""
    fit = (control if side == "fastrl" else reference).RecursiveFit(n, n // 2)
    data = transitions(3 * n, n)
    for transition in zip(*data, strict=True):
        fit.add(*transition)
    A = fit.model().A if side == "fastrl" else fit.fitted[:, :n]
    np.testing.assert_allclose(A, reference.fit_dynamics(*data)[0], 0, 1e-5)
    benchmark(fit.add, *(part[0] for part in data))
