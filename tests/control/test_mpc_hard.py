"""MPC far from the origin, at mixed scales, on unstable plants and over long horizons."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy.testing import assert_allclose

from fastrl import ConvergenceError
from fastrl.control import MPC, InfeasibleError, zero_order_hold

CART = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), np.eye(2), 0.1
PENDULUM = *zero_order_hold([[0, 1], [10, 0]], [0, 1], 0.05), np.eye(2), 0.1
SEEDS = range(40)


def draw(seed):
    """MPC's arguments and a start, of which about half are feasible. State 0 is an integrator.

    Numbers with a place are multiples of 1 / 64, so that moving them rounds nothing.
    """
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 5), rng.integers(1, 3)
    A = rng.normal(size=(n, n))
    A[1:, 1:] *= rng.choice([0.6, 1, 1.3]) / np.abs(np.linalg.eigvals(A[1:, 1:])).max()
    A[:, 0] = np.eye(n)[0]

    def places(low, high, size):
        return np.round(64 * rng.uniform(low, high, size)) / 64

    return {
        "A": A,
        "B": rng.normal(size=(n, m)),
        "Q": np.diag(10 ** rng.uniform(-1, 1, n)),
        "R": np.diag(10 ** rng.uniform(-2, 1, m)),
        "horizon": int(rng.choice([3, 12, 25])),
        "u_min": places(-1, -0.2, m),
        "u_max": places(0.2, 1, m),
        "x_min": np.where(rng.random(n) < 0.7, places(-2, -0.5, n), -np.inf),
        "x_max": np.where(rng.random(n) < 0.7, places(0.5, 2, n), np.inf),
        "x_ref": places(-3, 3, n),
    }, places(-1.5, 1.5, n)


def controls(problem, x):
    """The plan's inputs, or None if there is no plan."""
    try:
        return MPC(**problem).plan(x).controls
    except InfeasibleError:
        return None


def assert_same(found, expected):
    assert (found is None) == (expected is None)
    if expected is not None:
        assert_allclose(found, expected, 0, 1e-7)


def least_excess(problem, x):
    """By how much some state must exceed a bound, from a linear program in the inputs."""
    A, B, T = problem["A"], problem["B"], problem["horizon"]
    effect, rows, room = np.zeros((len(A), 0)), [], []
    for t in range(T):
        x, effect = A @ x, np.hstack([A @ effect, B])
        padded = np.pad(effect, [(0, 0), (0, (T - 1 - t) * B.shape[1])])
        rows += [padded, -padded]
        room += [problem["x_max"] - x, x - problem["x_min"]]
    rows, room = np.vstack(rows), np.hstack(room)
    matrix = np.hstack([rows, -np.ones((len(rows), 1))])[np.isfinite(room)]
    limits = [*zip(problem["u_min"], problem["u_max"], strict=True)] * T + [(-1, None)]
    objective = np.eye(len(limits))[-1]
    return scipy.optimize.linprog(objective, matrix, room[np.isfinite(room)], bounds=limits).fun


def test_the_seeds_give_problems_with_and_without_a_plan():
    assert 10 <= sum(controls(*draw(seed)) is None for seed in SEEDS) <= 30


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_exists_just_when_a_linear_program_finds_one(seed):
    problem, x = draw(seed)
    found = controls(problem, x)
    assert (found is None) == (least_excess(problem, x) > 0)
    for u in [] if found is None else found:
        x = problem["A"] @ x + problem["B"] @ u
        assert ((problem["x_min"] - 1e-8 <= x) & (x <= problem["x_max"] + 1e-8)).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_moving_the_origin_changes_no_answer(seed):
    problem, x = draw(seed)
    expected = controls(problem, x)
    for distance in 4e6, -(2.0**36):
        shift = distance * np.eye(len(x))[0]
        moved = {key: problem[key] + shift for key in ("x_min", "x_max", "x_ref")}
        assert_same(controls(problem | moved, x + shift), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_huge_bound_is_as_good_as_none(seed):
    problem, x = draw(seed)
    expected = controls(problem, x)
    for huge in 1e12, 1e20, 1e100:
        limits = {key: problem[key].clip(-huge, huge) for key in ("x_min", "x_max")}
        assert_same(controls(problem | limits, x), expected)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("huge", [1e9, 1e18])
def test_a_huge_state_beside_the_plant_changes_nothing_for_it(seed, huge):
    problem, x = draw(seed)
    extra = {"u_min": -1, "u_max": 1, "x_min": -2 * huge, "x_max": 2 * huge, "x_ref": 0}
    joined = {key: np.append(problem[key], value) for key, value in extra.items()}
    joined |= {key: scipy.linalg.block_diag(problem[key], 0.9) for key in "ABQR"}
    found = controls(problem | joined, np.append(x, huge))
    assert_same(found if found is None else found[:, :-1], controls(problem, x))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_state_may_have_its_own_unit(seed):
    problem, x = draw(seed)
    units = 10 ** np.random.default_rng(seed).uniform(-9, 9, len(x))
    scaled = {key: problem[key] * units for key in ("x_min", "x_max", "x_ref")}
    scaled |= {"A": units[:, None] * problem["A"] / units, "B": units[:, None] * problem["B"]}
    scaled["Q"] = problem["Q"] / units**2
    assert_same(controls(problem | scaled, x * units), controls(problem, x))


@pytest.mark.parametrize("wall", [0, 4e6, 1e10])
@pytest.mark.parametrize("goal", [0, 1, 1000], ids=["origin", "wall", "beyond"])
def test_a_wall_is_kept_wherever_it_and_the_goal_are(wall, goal):
    limits = {"u_min": -1, "u_max": 1, "x_max": [wall, None]}
    controller = MPC(*CART, horizon=30, x_ref=[goal * wall, 0], **limits)
    assert controller.plan([wall - 2.01, 2]).controls[:15].max() < -0.9  # It needs 2 to stop.
    with pytest.raises(InfeasibleError, match="x_max on state 0"):
        controller.plan([wall - 1.99, 2])


@pytest.mark.parametrize("place", [1e3, 1e9, 1e15])
@pytest.mark.parametrize("limit", [0, 1.5])
def test_a_far_goal_does_not_loosen_a_limit_on_the_speed(place, limit):
    controller = MPC(*CART, horizon=30, u_min=-1, u_max=1, x_max=[None, limit])
    plan = controller.plan([-place, limit - 0.25])
    assert_allclose(plan.controls[:6, 0], [1, 1, 0.5, 0, 0, 0], 0, 1e-4 if limit == 0 else 1e-9)
    with pytest.raises(InfeasibleError, match="x_max on state 1 at step 1"):
        controller.plan([-place, limit + 0.11])


@pytest.mark.parametrize("seed", range(8))
def test_a_cart_that_stops_dead_at_a_wall_at_0_is_not_refused_for_rounding(seed):
    rng, A, B = np.random.default_rng(seed), CART[0], np.array([0, 0.1])
    Q, x = np.diag([10 ** rng.uniform(1, 3), 1]), np.array([-rng.uniform(1, 8), 0])
    controller = MPC(A, B, Q, 0.01, horizon=30, u_min=-1, u_max=1, x_max=[0, 1.5])
    for _ in range(150):
        x = A @ x + B * controller.act(x)
        assert x[0] < 1e-10
    assert_allclose(x, 0, 0, 1e-6)


def test_a_new_controller_takes_over_a_state_that_rests_a_rounding_beyond_0():
    A, B = np.eye(3) + 0.1 * np.eye(3, k=1), [0, 0, 0.1]
    limits = {"u_min": -1, "u_max": 1, "x_max": [None, 0, None]}
    beyond, on = (MPC(A, B, np.eye(3), 1, horizon=9, **limits).act([-5, v, 0]) for v in (1e-17, 0))
    assert_allclose(beyond, on)


def test_a_plan_may_end_in_a_corner_at_0():
    controller = MPC(
        -0.5, [[-0.1, -0.3]], 4, np.diag([0.001, 0.1]), horizon=3, x_min=0, u_min=[None, 0]
    )
    for x in np.linspace(0.1, 1, 10):
        assert_allclose(controller.plan(x).controls, [[-5 * x, 0], [0, 0], [0, 0]], 0, 1e-9)


@pytest.mark.parametrize(("growth", "horizon"), [(1.1, 400), (2, 25), (2, 100), (3, 250), (10, 60)])
def test_a_plant_that_runs_away_is_braked_until_it_meets_a_bound(growth, horizon):
    edge = 1 / (growth - 1)  # The state that full braking just holds.
    states = edge + 0.25 * float(growth) ** np.arange(horizon + 1)
    problem = {"horizon": horizon, "final_cost": 1, "u_min": -1, "u_max": 1}
    for x_max in None, 1.001 * states[-1]:
        plan = MPC(growth, 1, 1, 1, x_max=x_max, **problem).plan(states[0])
        assert_allclose(plan.controls, -1, 1e-9)
        assert_allclose(plan.states[:, 0], states, 1e-8)
    for x_max in states[2], states[horizon // 2], 0.999 * states[-1]:
        with pytest.raises(InfeasibleError, match="x_max on state 0"):
            MPC(growth, 1, 1, 1, x_max=x_max, **problem).plan(states[0])


@pytest.mark.parametrize("horizon", [40, 200, 2000])
def test_a_pendulum_that_cannot_be_caught(horizon):
    A, B = PENDULUM[:2]
    plan = MPC(*PENDULUM, horizon=horizon, u_min=-1, u_max=1).plan([0.2, 0])
    assert_allclose(plan.controls, -1, 1e-9)
    assert_allclose(plan.states[1:], plan.states[:-1] @ A.T + plan.controls @ B.T, 1e-9)
    with pytest.raises(InfeasibleError, match="x_max on state 0"):
        MPC(*PENDULUM, horizon=horizon, u_min=-1, u_max=1, x_max=[1, None]).plan([0.2, 0])


@pytest.mark.parametrize("u_min", [-1, 0])
def test_a_pendulum_leans_as_far_as_its_motor_can_hold(u_min):
    A, B = PENDULUM[:2]
    plan = MPC(*PENDULUM, horizon=1000, u_min=u_min, u_max=1, x_ref=[5, 0]).plan([-0.01, 0])
    assert_allclose(plan.states[300:700, 0], -0.1 * u_min, 0, 1e-9)
    assert_allclose(plan.states[1:], plan.states[:-1] @ A.T + plan.controls @ B.T, 0, 1e-10)


def test_thousands_of_bounds_may_bind_at_once():
    limits = {"u_min": -1, "u_max": 1, "x_min": [None, -1.5]}
    plan = MPC(*CART, horizon=5000, **limits).plan([600, 0])
    assert_allclose(plan.controls[:15], -1)
    assert_allclose(plan.states[15:3900, 1], -1.5)
    assert_allclose(plan.states[-1], 0, 0, 1e-9)


def test_a_horizon_whose_square_would_not_fit_in_memory():
    long, short = (MPC(*CART, horizon=T, u_min=-1, u_max=1).plan([3, 0]) for T in (100_000, 100))
    assert_allclose(long.controls[:100], short.controls, 0, 1e-9)


@pytest.mark.parametrize("R", [0, 1e-14, 1e-12, 1e-10])
@pytest.mark.parametrize("horizon", [100, 200])
def test_a_lift_with_free_inputs_brakes_for_its_top_floor(R, horizon):
    """Holding the height of a sampled triple integrator exactly takes inputs that grow."""
    A, B = zero_order_hold(np.eye(3, k=1), [0, 0, 1], dt=0.05)
    Q, limits = np.diag([1.0, 0, 0]), {"x_min": [0, -2.5, -1], "x_max": [30, 2.5, 1]}
    controller = MPC(A, B, Q, R, horizon=horizon, final_cost=Q, u_min=-2, u_max=2, **limits)
    x = np.array([29.08, 1.352, -1])
    for _ in range(120):
        x = A @ x + B @ controller.act(x, x_ref=[31, 0, 0])
        assert x[0] <= 30 + 1e-8
    assert x[0] == pytest.approx(30, abs=1e-3)


def cart_pole(horizon, **limits):
    slopes = [[0, 1, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1], [0, 0, 21, 0]]
    A, B = zero_order_hold(slopes, [0, 1, 0, -2], dt=0.02)
    weights = np.diag([100, 0, 10, 0]), 0.01
    return A, B, MPC(A, B, *weights, horizon=horizon, u_min=-5, u_max=5, **limits)


def test_a_cart_pole_at_rest_on_its_wall_has_a_plan():
    """It cannot leave without first backing into the wall, but it can stay."""
    A, B, controller = cart_pole(400, x_min=[-1, None, -0.1, None], x_max=[1, None, 0.1, None])
    plan = controller.plan([1, 0, 0, 0], x_ref=[-1.2, 0, 0, 0])
    np.testing.assert_allclose(
        plan.states[1:], plan.states[:-1] @ A.T + plan.controls @ B.T, 0, 1e-8
    )
    assert plan.controls[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_a_fall_beyond_the_range_of_a_float_is_refused():
    with pytest.raises(ConvergenceError, match="runs away"):
        cart_pole(5000)[2].act([0, 0, 0.9, 0])
