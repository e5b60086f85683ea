"""Whatever iLQR returns is a local minimum, as another optimiser judges it."""

import math

import numpy as np
import pytest
import scipy.optimize

import fastrl
from fastrl.control import ILQR

PLAIN = {"length": 1.0, "angle": 1.0, "speed": 1.0, "turn": 1.0, "money": 1.0}
BESIDE_THE_GOAL = 30.46  # The least cost of a unicycle that starts 2 to the side.


def assert_minimum(plan, dynamics, cost, final_cost=None, limit=np.inf):
    """Slopes come from complex steps, and the optimiser starts off the plan in case of a saddle."""

    def total(flat):
        probes = flat[:, None] + 1e-30j * np.eye(len(flat))
        x, paid = plan.states[0], 0
        for u in probes.reshape(*plan.controls.shape, -1):
            x, paid = dynamics(x, u), paid + cost(x, u)
        paid = paid + (final_cost(x) if final_cost else 0)
        return paid[0].real, paid.imag * 1e30

    limit = np.broadcast_to(limit, plan.controls.shape).ravel()
    nudged = plan.controls.ravel() + np.random.default_rng(0).normal(0, 1e-5, limit.shape)
    bounds = scipy.optimize.Bounds(-limit, limit)
    options = {"maxfun": 25, "ftol": 0}
    other = scipy.optimize.minimize(total, nudged, jac=True, bounds=bounds, options=options)
    assert plan.cost == pytest.approx(total(plan.controls.ravel())[0], rel=1e-9)
    assert plan.cost <= other.fun * (1 + 1e-7)


def drive(x, u, units):
    ahead, heading = 0.1 * u[0] / units.speed * units.length, x[2] / units.angle
    turned = x[2] + 0.1 * u[1] / units.turn * units.angle
    return x[0] + ahead * math.cos(heading), x[1] + ahead * math.sin(heading), turned


def effort(x, u, units):
    away = ((x[0] - units.origin) ** 2 + (x[1] - units.origin) ** 2) / units.length**2
    inputs = (u[0] / units.speed) ** 2 + (u[1] / units.turn) ** 2
    return units.money * (away + 0.1 * inputs) + units.fee


def swing(x, u, plant):
    """The angle is 0 upright. Gravity rounds as terms of size 1 do, however small the angle."""
    rate = x[1] + plant.dt * (u[0] - 9.8 * math.sin(x[0] + math.pi))
    angle = x[0] + plant.dt * rate
    return (angle + math.pi) % math.tau - math.pi if plant.wraps else angle, rate


def lean(x, u, plant):
    away = 10 * (1 - math.cos(x[0])) if plant.periodic else x[0] ** 2
    return away + 0.1 * x[1] ** 2 + 0.01 * u[0] ** 2


def pendulum_params(dt=0.05, wraps=False, periodic=False):
    return {"dt": dt, "wraps": wraps, "periodic": periodic}


@pytest.fixture(scope="module")
def unicycle():
    return ILQR(drive, effort)


@pytest.fixture(scope="module")
def pendulum():
    return ILQR(swing, lean, u_min=-6, u_max=6)


def park_from_the_side(planner, origin=0.0, fee=0.0, **units):
    units = PLAIN | units | {"origin": origin, "fee": fee}
    start = [origin, origin + 2 * units["length"], 0]
    plan = planner.solve(start, np.zeros((40, 2)), params=units)
    return (plan.cost - 40 * fee) / units["money"]


@pytest.mark.parametrize("seed", range(20))
def test_a_saddle_of_the_dynamics_is_left_in_any_units(unicycle, seed):
    sizes = 10 ** np.random.default_rng(seed).uniform(-9, 9, len(PLAIN)) if seed else np.ones(5)
    cost = park_from_the_side(unicycle, **dict(zip(PLAIN, sizes, strict=True)))
    assert cost == pytest.approx(BESIDE_THE_GOAL, abs=0.005)


@pytest.mark.parametrize("change", [{"origin": 4e6}, {"fee": 1e6}, {"fee": -1e3}])
def test_an_origin_or_a_fee_changes_nothing(unicycle, change):
    plain = park_from_the_side(unicycle)
    assert park_from_the_side(unicycle, **change) == pytest.approx(plain, rel=1e-7)


def test_a_saddle_is_left_under_a_fee_that_all_but_hides_it(unicycle):
    assert park_from_the_side(unicycle, fee=1e11) == pytest.approx(BESIDE_THE_GOAL, abs=0.1)


def test_a_saddle_is_left_from_a_bound_that_nothing_presses_on():
    assert park_from_the_side(ILQR(drive, effort, u_min=[0, -np.inf])) < 80


def test_a_dear_part_of_a_plant_leaves_a_cheap_one_alone():
    def dynamics(x, u):
        rate = x[1] + 0.05 * (u[0] + 9.8 * math.sin(x[0]))
        return x[0] + 0.05 * rate, rate, x[2] + 0.1 * u[1]

    def cost(x, u, weight):
        return x[0] ** 2 + 0.1 * x[1] ** 2 + 0.01 * u[0] ** 2 + weight * (x[2] ** 2 + u[1] ** 2)

    planner = ILQR(dynamics, cost)
    plain, beside = (planner.solve([2, 0, 1], np.zeros((40, 2)), params=w) for w in (1.0, 1e9))
    np.testing.assert_allclose(beside.states, plain.states, 0, 0.02)


def test_a_car_is_parked_at_a_minimum():
    def car(x, u):
        across = 0.03 * x[3] * np.sin(u[0])
        along = 0.03 * x[3] * np.cos(u[0]) + 2 - np.sqrt(4 - across**2)
        place = x[0] + along * np.cos(x[2]), x[1] + along * np.sin(x[2])
        return place[0], place[1], x[2] + np.arcsin(across / 2), x[3] + 0.03 * u[1]

    def cost(x, u):
        off = np.sqrt(x[0] ** 2 + 1e-2) + np.sqrt(x[1] ** 2 + 1e-2)
        return 1e-3 * off + 1e-2 * u[0] ** 2 + 1e-4 * u[1] ** 2

    def final_cost(x):
        off = np.sqrt(x[0] ** 2 + 1e-4) + np.sqrt(x[1] ** 2 + 1e-4)
        return 0.1 * off + np.sqrt(x[2] ** 2 + 1e-4) + 0.3 * np.sqrt(x[3] ** 2 + 1)

    limit = np.array([0.5, 2])
    planner = ILQR(car, cost, final_cost, u_min=-limit, u_max=limit)
    for seed in range(3):
        guess = np.random.default_rng(seed).normal(0, 0.1, (200, 2))
        plan = planner.solve([1, 1, 2, 0], guess)
        assert_minimum(plan, car, cost, final_cost, limit)
        assert abs(plan.states[-1, 2]) < 0.05


@pytest.mark.parametrize(("dt", "short"), [(0.05, 100), (0.02, 200)])
@pytest.mark.parametrize("horizon", [300, 700, 2000])
def test_a_long_swing_up_is_no_worse_than_a_short_one(pendulum, dt, short, horizon):
    plans = [
        pendulum.solve([math.pi, 0], np.zeros(steps), params=pendulum_params(dt))
        for steps in (short, horizon)
    ]
    assert abs(plans[0].states[-1, 0]) < 0.1
    assert plans[1].cost < 1.001 * plans[0].cost
    assert plans[1].history[-1] == plans[1].cost
    assert (np.diff(plans[1].history) < 0).all()


@pytest.mark.parametrize("periodic", [False, True])
def test_a_wrapped_angle_gives_a_minimum_or_is_named(pendulum, periodic):
    def step(x, u):
        rate = x[1] + 0.05 * (u[0] + 9.8 * np.sin(x[0]))
        angle = x[0] + 0.05 * rate
        return angle - math.tau * np.round(np.real(angle) / math.tau), rate

    def cost(x, u):
        away = 10 * (1 - np.cos(x[0])) if periodic else x[0] ** 2
        return away + 0.1 * x[1] ** 2 + 0.01 * u[0] ** 2

    rng, outcomes = np.random.default_rng(0), set()
    for start in [[math.pi, 0], *rng.uniform(-math.pi, math.pi, (15, 2))]:
        try:
            plan = pendulum.solve(start, np.zeros(20), params=pendulum_params(0.05, True, periodic))
        except ValueError as error:
            outcomes.add(str(error)[:39])
            continue
        assert_minimum(plan, step, cost, limit=6)
        outcomes.add("minimum")
    assert outcomes - {"dynamics: must be continuous, but jumps"} == {"minimum"}


def test_rounding_near_an_equilibrium_is_not_taken_for_a_jump(pendulum):
    params = pendulum_params(periodic=True)
    plan = pendulum.solve([1e-3, 0], np.zeros(30), params=params)
    gain = plan.gain[0]
    for _ in range(300):
        plan = pendulum.solve(plan.states[1], plan.shifted(), params=params)
        np.testing.assert_allclose(plan.gain[0], gain, 1e-4)
    assert np.abs(plan.states).max() < 1e-13


@pytest.fixture(scope="module")
def cart():
    """Its cost has the feature that `params` names by number, of the given width."""

    def cost(x, u, params):
        feature, width = params
        if feature == 0:
            return math.hypot(x[0] + u[0], width) + 0.01 * u[0] ** 2
        if feature == 1:
            return x[0] ** 2 + abs(u[0])
        if feature == 2:
            return x[0] ** 2 + u[0] ** 2 + (9.0 if x[0] < 1 else 0.0)
        return x[0] ** 4 + u[0] ** 2 + max(0.0, x[0]) ** 2

    return ILQR(lambda x, u: x[0] + u[0], cost)


@pytest.mark.parametrize("width", [1.0, 1e-2, 1e-4])
def test_a_cost_that_is_sharp_only_at_its_minimum(cart, width):
    best = scipy.optimize.brentq(lambda u: u / 50 + (9 + u) / math.hypot(9 + u, width), -10, 0)
    least = math.hypot(9 + best, width) + best**2 / 100
    assert cart.solve(9, [-1], params=(0, width)).cost == pytest.approx(least, rel=1e-8)


def test_a_kink_or_a_jump_that_stops_the_search_is_named(cart):
    with pytest.raises(fastrl.ConvergenceError, match=r"cost: has a kink at .* u\[0\]") as caught:
        cart.solve(2, np.zeros(10), params=(1, 0.0))
    assert caught.value.last.cost < 6.1
    with pytest.raises(ValueError, match=r"cost: must be continuous, but jumps at .* x\[0\] is"):
        cart.solve(2, np.zeros(10), params=(2, 0.0))


@pytest.mark.parametrize("feature", [1, 3])
def test_a_start_at_the_bottom_of_a_kink_or_a_flat_bowl_stays_there(cart, feature):
    assert cart.solve(0, np.zeros(10), params=(feature, 0.0)).cost == 0


def test_a_stiff_final_cost_far_from_the_origin_is_not_taken_for_noise():
    """A satellite rises 400 km, in metres. Ipopt and L-BFGS-B agree on the least cost."""

    def fly(x, u):
        pull = 3.986004418e14 / math.hypot(x[0], x[1]) ** 3
        east, north = x[2] + 10 * (u[0] / 500 - pull * x[0]), x[3] + 10 * (u[1] / 500 - pull * x[1])
        return x[0] + 10 * east, x[1] + 10 * north, east, north

    def miss(x):
        radius = math.hypot(x[0], x[1])
        climb, along = (x[0] * x[2] + x[1] * x[3]) / radius, (x[0] * x[3] - x[1] * x[2]) / radius
        return 0.01 * (radius - 7.2e6) ** 2 + 1e4 * (climb**2 + (along - 7440.5) ** 2)

    planner = ILQR(fly, lambda x, u: 0.01 * (u[0] ** 2 + u[1] ** 2), miss, u_min=-50, u_max=50)
    plan = planner.solve([6.8e6, 0, 0, 7656.2], np.zeros((600, 2)))
    assert plan.cost == pytest.approx(1946.040844, rel=1e-7)


def test_inputs_with_prices_and_no_curvature_are_solved_in_any_units():
    """A battery trades at a price that varies, and pays for leaving its range."""

    def charge(x, u, units):
        return x[0] + (0.9 * u[0] - u[1]) * units[0] / units[1]

    def bill(x, u, t, units):
        beyond = max(0.0, abs(x[0] / units[0] - 2) - 2)
        return (2 + math.sin(0.3 * t)) * (u[0] - u[1]) / units[1] + 5 * beyond**2

    planner = ILQR(charge, bill, u_min=0, u_max=5000)
    costs = [
        planner.solve(2 * energy, np.zeros((40, 2)), params=(energy, 5000.0)).cost
        for energy in (1.0, 3.6e6, 1e-3)
    ]
    assert costs[0] < -10
    np.testing.assert_allclose(costs, costs[0], 1e-7)


def test_only_params_can_be_assigned():
    planner = ILQR(drive, effort, u_max=[1, 2])
    for name in "u_min", "u_max", "dynamics", "cost", "final_cost", "cost_derivatives":
        with pytest.raises(AttributeError, match=f"{name}: cannot be set"):
            setattr(planner, name, 0.5)
    with pytest.raises(ValueError, match="read-only"):
        planner.u_max[0] = 0.5
    planner.params = 3
    assert (planner.u_max.tolist(), planner.cost, planner.params) == ([1, 2], effort, 3)


def test_a_moving_goal_is_tracked_as_well_over_long_horizons():
    """A car that starts too slow falls far behind its goal under the guess."""

    def bicycle(x, u):
        ahead = 0.1 * x[3]
        heading, speed = x[2] + ahead * np.tan(u[1]) / 2.7, x[3] + u[0] / 15000
        return x[0] + ahead * np.cos(x[2]), x[1] + ahead * np.sin(x[2]), heading, speed

    def cost(x, u, t):
        return (x[0] - t) ** 2 + (x[1] - 5 * np.sin(0.03 * t)) ** 2 + 1e-7 * u[0] ** 2 + u[1] ** 2

    planner = ILQR(bicycle, cost, u_min=[-6000, -0.6], u_max=[4000, 0.6])
    for horizon in 300, 800, 1500:
        assert planner.solve([0, 1, 0, 8], np.zeros((horizon, 2))).cost == pytest.approx(
            26, abs=0.2
        )
