"""iLQR's constraints, angles and time budget."""

import math
import pickle

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

from fastrl import ConvergenceError, reference
from fastrl.control import ILQR, MPC

REST = np.zeros((30, 2))


def drive(x, u):
    return x[0] + 0.2 * u[0] * np.cos(x[2]), x[1] + 0.2 * u[0] * np.sin(x[2]), x[2] + 0.2 * u[1]


def effort(x, u):
    return u[0] ** 2 + u[1] ** 2


def clearances(x, u, params):
    discs = params[0]
    return discs[:, 2] ** 2 - (x[0] - discs[:, 0]) ** 2 - (x[1] - discs[:, 1]) ** 2


def arrival(x, params):
    east, north = x[0] - params[1][0], x[1] - params[1][1]
    return east, -east, north, -north


def course(*discs, goal=(4, 0)):
    return np.array(discs, float).reshape(-1, 3), np.array(goal, float)


@pytest.fixture(scope="module")
def rover():
    limits = {"u_min": -1.5, "u_max": 1.5, "params": course([2, 0.3, 0.6])}
    return ILQR(drive, effort, constraints=clearances, final_constraints=arrival, **limits)


def assert_no_better_nearby(plan, params):
    """SLSQP, on all the inputs at once, finds nothing to gain from the plan."""

    def states(flat):
        u = flat.reshape(-1, 2)
        heading = np.cumsum([0, *0.2 * u[:-1, 1]])
        return np.cumsum(0.2 * u[:, 0] * [np.cos(heading), np.sin(heading)], 1).T

    def clear(flat):
        return -np.ravel([clearances(x, None, params) for x in states(flat)[:-1]])

    rules = [{"type": "eq", "fun": lambda flat: states(flat)[-1] - params[1]}]
    rules += [{"type": "ineq", "fun": clear}] * bool(len(params[0]))
    flat = plan.controls.ravel()
    options = {"bounds": [(-1.5, 1.5)] * len(flat), "constraints": rules, "tol": 1e-12}
    best = scipy.optimize.minimize(lambda u: u @ u, flat, jac=lambda u: 2 * u, **options)
    assert plan.cost == pytest.approx(best.fun, rel=1e-8)
    assert_allclose(plan.states[1:, :2], states(flat), 0, 1e-12)
    worst = max(-clear(flat).min(initial=0), *abs(states(flat)[-1] - params[1]))
    assert plan.violation == pytest.approx(worst, abs=1e-12)
    assert plan.converged
    assert worst <= 1e-6


@pytest.mark.parametrize("count", range(4))
@pytest.mark.parametrize("seed", range(3))
def test_a_general_solver_cannot_improve_a_path_round_discs(rover, seed, count):
    rng = np.random.default_rng(seed)
    params = course(
        *[[1 + k, rng.uniform(-0.3, 0.3), rng.uniform(0.3, 0.45)] for k in range(count)]
    )
    assert_no_better_nearby(rover.solve([0, 0, 0], REST, params=params), params)


@pytest.mark.parametrize(
    "params", [course([2, 0, 0.6]), course(goal=(0, 1))], ids=["ahead", "beside"]
)
@pytest.mark.parametrize("speed", [0, 1e-4, 0.7])
def test_symmetry_is_broken_from_a_guess_at_rest_or_straight_through(rover, params, speed):
    plan = rover.solve([0, 0, 0], np.add(REST, [speed, 0]), params=params)
    assert_no_better_nearby(plan, params)


def test_a_guess_keeps_its_side_of_an_obstacle(rover):
    below = rover.solve([0, 0, 0], REST)
    mirrored = rover.solve([0, 0, 0], REST, params=course([2, -0.7, 1.7])).controls
    above = rover.solve([0, 0, 0], mirrored)
    assert below.states[15, 1] < 0 < 0.8 < above.states[15, 1]
    assert below.cost < above.cost


def test_multipliers_are_the_prices_of_the_constraints(rover):
    plan = rover.solve([0, 0, 0], REST)
    wider, farther = course([2, 0.3, 0.6001]), course([2, 0.3, 0.6], goal=(4.0001, 0))
    rises = [rover.solve([0, 0, 0], plan, params=p).cost - plan.cost for p in (wider, farther)]
    prices = plan.multipliers[:-1, 0].sum() * 2 * 0.6, np.diff(plan.multipliers[-1, :2])[0]
    assert_allclose(rises, 1e-4 * np.array(prices), 2e-3)


def test_a_warm_start_takes_few_iterations(rover):
    plan = rover.solve([0, 0, 0], REST)
    assert 1.5 * rover.solve([0, 0.01, 0], plan).iterations < plan.iterations
    other = course([2, 0.3, 0.6], *[[9, 9, 1]] * 5)  # Its multipliers no longer fit.
    assert rover.solve([0, 0, 0], plan, params=other).cost == pytest.approx(plan.cost)


@pytest.mark.parametrize(
    ("x0", "params", "message"),
    [
        ([0, 0, 0], course(goal=(20, 0)), "final_constraints: entry 1 is still 11"),
        ([2, 0, 0], course([2, 0.1, 0.6]), "^constraints: entry 0 is still 0.26 at step 1"),
        ([0, 0, 0], course([4, 0, 1]), "constraints: entry . is still"),
    ],
)
def test_constraints_that_cannot_be_met_are_refused_by_name(rover, x0, params, message):
    with pytest.raises(ConvergenceError, match=message) as refusal:
        rover.solve(x0, REST, params=params)
    assert refusal.value.last.violation > 0.1
    assert not refusal.value.last.converged


def test_the_given_state_may_be_inside_an_obstacle(rover):
    assert rover.solve([2.59, 0.3, 0], REST).violation <= 1e-6


def test_the_tolerance_is_the_callers(rover):
    assert rover.solve([0, 0, 0], REST, constraint_tol=1e-12).violation <= 1e-12
    assert rover.solve([0, 0, 0], REST, constraint_tol=0).violation <= 1e-13


# A cart, in the given units of length, force, cost and constraint.
def roll(x, u, units=(1.0, 1.0, 1.0, 1.0)):
    push = u[0] / units[1] * units[0]
    return x[0] + 0.1 * x[1] + 0.005 * push, x[1] + 0.1 * push


def work(x, u, units=(1.0, 1.0, 1.0, 1.0)):
    return units[2] * (u[0] / units[1]) ** 2


def limits(x, u, units=(1.0, 1.0, 1.0, 1.0)):
    return units[3] * (x[1] / units[0] - 1), units[3] * (u[0] / units[1] - 1.2)


def parked(x, units=(1.0, 1.0, 1.0, 1.0)):
    gap, speed = units[3] * (x[0] / units[0] - 3), units[3] * x[1] / units[0]
    return gap, -gap, speed, -speed


@pytest.fixture(scope="module")
def cart():
    return ILQR(roll, work, constraints=limits, final_constraints=parked, params=(1.0,) * 4)


@pytest.fixture(scope="module")
def parking():
    lower, upper = np.tile([-np.inf, -np.inf], (40, 1)), np.tile([np.inf, 1], (40, 1))
    lower[-1] = upper[-1] = 3, 0
    plant = [[1, 0.1], [0, 1]], [0.005, 0.1], np.zeros((2, 2)), 1
    options = {"final_cost": np.zeros((2, 2)), "x_min": lower, "x_max": upper, "u_max": 1.2}
    return MPC(*plant, horizon=40, **options).plan([0, 0])


@pytest.mark.parametrize("unit", [1e-9, 1e-4, 1, 1e4, 1e9])
@pytest.mark.parametrize("which", range(4), ids=["length", "force", "cost", "constraint"])
def test_linear_constraints_give_the_plan_of_mpc_in_any_units(cart, parking, which, unit):
    units = tuple(float(unit if i == which else 1) for i in range(4))
    plan = cart.solve([0, 0], np.zeros(40), params=units)
    assert plan.cost / units[2] == pytest.approx(parking.cost, rel=1e-8)
    assert_allclose(plan.controls / units[1], parking.controls, 0, 1e-4)


def test_it_agrees_with_the_reference(cart):
    functions = roll, work, lambda x: 0 * x[0], limits, parked
    expected = reference.constrained_ilqr(*functions, np.zeros(2), np.zeros((40, 1)))[1]
    assert_allclose(cart.solve([0, 0], np.zeros(40)).controls, expected, 0, 2e-3)


def fuel(x, u):
    return math.sqrt(u[0] ** 2 + u[1] ** 2 + 1) / 4400


def descend(x, u):
    """Place, velocity and mass, in SI units, above Mars."""
    speeds = x[2] + 0.5 * u[0] / x[4], x[3] + 0.5 * (u[1] / x[4] - 3.71)
    return (x[0] + 0.5 * x[2], x[1] + 0.5 * x[3]) + speeds + (x[4] - fuel(x, u),)  # noqa: RUF005


@pytest.mark.slow
def test_a_landing_on_least_fuel_with_an_engine_that_cannot_idle():
    def rules(x, u):
        return u @ u - 13260.0**2, 4970.0**2 - u @ u, -x[1]

    def landed(x):
        return x[0], -x[0], x[1], -x[1], x[2], -x[2], x[3], -x[3]

    planner = ILQR(descend, fuel, constraints=rules, final_constraints=landed)
    by_ipopt = {
        (2000, -50, 180): 325.46202,
        (2000, -50, 160): 298.86982,
        (1000, -20, 180): 323.66627,
    }
    for (place, speed, horizon), least in by_ipopt.items():
        plan = planner.solve([place, 1500, speed, -75, 1905], np.tile([0, 7000], (horizon, 1)))
        assert plan.cost == pytest.approx(least, abs=1e-5)


@pytest.mark.slow
def test_an_orbit_is_raised_as_far_as_it_can_be_with_no_cost_but_the_final_one():
    def orbit(x, u):
        climb = x[1] + 0.03 * (x[2] ** 2 / x[0] - 1 / x[0] ** 2 + u[0])
        return x[0] + 0.03 * climb, climb, x[2] + 0.03 * (u[1] - x[1] * x[2] / x[0])

    def circular(x):
        return x[1], -x[1], x[2] - x[0] ** -0.5, x[0] ** -0.5 - x[2]

    rules = {"constraints": lambda x, u: u @ u - 0.15**2, "final_constraints": circular}
    planner = ILQR(orbit, lambda x, u: 0.0, lambda x: -x[0], **rules)
    for horizon, by_ipopt in (200, 2.645795), (400, 7.212862):
        plan = planner.solve([1, 0, 1], np.tile([0, 0.05], (horizon, 1)))
        assert plan.states[-1, 0] == pytest.approx(by_ipopt, rel=1e-6)


@pytest.mark.slow
def test_a_constraint_that_never_binds_changes_nothing():
    functions = lambda x, u: x + u, lambda x, u: x @ x + u @ u
    free, bounded = ILQR(*functions), ILQR(*functions, constraints=lambda x, u: x[0] - 9)
    for x0 in 5.0, 0.0:
        expected, plan = (planner.solve([x0], np.zeros(8)) for planner in (free, bounded))
        assert_allclose(plan.controls, expected.controls, 0, 1e-7)
        assert_allclose(plan.gain, expected.gain, 0, 1e-6)
        assert (plan.violation, expected.multipliers) == (0, None)


@pytest.mark.slow
def test_supplied_derivatives_work_beside_constraints():
    def slopes(x, u):
        return 2 * x, 2 * u, 2.0, 2.0, 0.0

    functions = lambda x, u: x + u, lambda x, u: x @ x + u @ u
    planner = ILQR(
        *functions, constraints=lambda x, u, t: [4.0 - t - x[0]], cost_derivatives=slopes
    )
    plan = pickle.loads(pickle.dumps(planner)).solve([5.0], np.zeros(4))
    assert_allclose(plan.states[:, 0], [5, 3, 2, 1, 1], 0, 1e-3)


def test_faulty_constraints_are_named():
    def faulty(x, u, fault):
        if fault == 0:
            return np.zeros(1 + (x[0] < 4))
        return np.array([math.nan if fault == 1 else 1 + abs(x[0] - 4) - 10 * u[0] ** 2])

    planner = ILQR(lambda x, u: x + u, lambda x, u: x @ x + u @ u, constraints=faulty)
    with pytest.raises(ValueError, match="constraints: must return as many numbers at every step"):
        planner.solve([5.0], np.zeros(4), params=0)
    with pytest.raises(ValueError, match="a constraint that is not finite at step 0"):
        planner.solve([5.0], np.zeros(4), params=1)


def test_a_search_that_runs_out_of_time_returns_its_guess_and_says_so(rover):
    guess = np.add(REST, [0.5, 0])
    plan = rover.solve([0, 0, 0], guess, max_seconds=0)
    assert (plan.converged, plan.iterations) == (False, 0)
    assert (plan.cost, plan.violation) == pytest.approx((7.5, 1))
    assert_allclose(plan.controls, guess)
    assert rover.solve([0, 0, 0], plan, max_seconds=60).converged


@pytest.mark.parametrize("seconds", np.geomspace(2e-5, 2e-3, 7).tolist())
def test_a_plan_cut_short_is_no_worse_than_a_guess_that_keeps_the_constraints(rover, seconds):
    guess = rover.solve([0, 0, 0], REST, params=course([2, 0.3, 0.9]))
    plan = rover.solve([0, 0, 0], guess.controls, max_seconds=seconds)
    assert plan.violation <= 1e-6
    assert plan.cost == pytest.approx(np.sum(plan.controls**2))
    assert plan.cost <= guess.cost * (1 + 1e-12)
    assert_allclose(plan.states[1:].T, drive(plan.states[:-1].T, plan.controls.T), 0, 1e-12)


def swing(x, u, lowest):
    """A pendulum whose angle wraps into a turn from `lowest` on, unless that is infinite."""
    rate = x[1] + 0.05 * (u[0] + 9.8 * math.sin(x[0]))
    angle = x[0] + 0.05 * rate
    return angle if math.isinf(lowest) else (angle - lowest) % math.tau + lowest, rate


def lean(x, u):
    return 10 * (1 - math.cos(x[0])) + 0.1 * x[1] ** 2 + 0.01 * u[0] ** 2


@pytest.fixture(scope="module")
def pendulum():
    return ILQR(swing, lean, u_min=-6, u_max=6, angles=[0], params=math.inf)


@pytest.mark.parametrize("lowest", [-math.pi, 0.0], ids=["at the bottom", "at the goal"])
def test_an_angle_that_wraps_gives_the_plan_of_one_that_runs_on(pendulum, lowest):
    for start in [[3.1, 0], [0, 0], *np.random.default_rng(0).uniform(-3, 3, (10, 2))]:
        expected, plan = (pendulum.solve(start, np.zeros(60), params=p) for p in (None, lowest))
        assert plan.cost == pytest.approx(expected.cost, rel=1e-7, abs=1e-12)
        assert lowest <= plan.states[1:, 0].min() <= plan.states[1:, 0].max() <= lowest + math.tau


def test_a_warm_start_takes_a_state_on_any_turn(pendulum):
    plan = pendulum.solve([3.1, 0], np.zeros(60))
    turned = pendulum.solve([3.1 - 2 * math.tau, 0], plan)
    assert turned.history[0] == pytest.approx(plan.cost)


@pytest.mark.parametrize(("angles", "error"), [([2], ValueError), ([True, False], TypeError)])
def test_angles_must_be_indices_of_states(angles, error):
    with pytest.raises(error, match="angles: must"):
        ILQR(swing, lean, angles=angles, params=0.0).solve([0, 0], np.zeros(3))
