import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize

import fastrl
from fastrl.control import ILQR
from fastrl.reference import trajectories as reference

START, REST = np.array([-1.0, -1.0, 1.0]), np.zeros((40, 2))


# A unicycle whose lengths, inputs and costs are in the given units, and that pays a fee per step.
def drive(x, u, units=(1.0, 1.0, 1.0, 0.0)):
    speed, turn = 0.1 * u[0] / units[1] * units[0], 0.1 * u[1] / units[1]
    return x[0] + speed * np.cos(x[2]), x[1] + speed * np.sin(x[2]), x[2] + turn


def effort(x, u, units=(1.0, 1.0, 1.0, 0.0)):
    place = (x[0] ** 2 + x[1] ** 2) / units[0] ** 2 + x[2] ** 2
    return units[2] * (5 * place + 0.5 * (u[0] ** 2 + u[1] ** 2) / units[1] ** 2) + units[3]


def miss(x, units=(1.0, 1.0, 1.0, 0.0)):
    return units[2] * 50 * ((x[0] ** 2 + x[1] ** 2) / units[0] ** 2 + x[2] ** 2)


def linear(x, u, params):
    after = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(len(x) + len(u)):
            after[i] += params[0][i, j] * (x[j] if j < len(x) else u[j - len(x)])
    return after


def quadratic(x, u, params):
    total, n = 0.0, len(x)
    for i in range(n + len(u)):
        for j in range(n + len(u)):
            total += (x[i] if i < n else u[i - n]) * params[1][i, j] * (x[j] if j < n else u[j - n])
    return total


@pytest.fixture(scope="module")
def unicycle():
    return ILQR(drive, effort, miss, params=(1.0, 1.0, 1.0, 0.0))


@pytest.fixture(scope="module")
def regulator():
    return ILQR(linear, quadratic)


def lq_params(A, B, Q, R, N):
    return np.hstack([A, B]), np.block([[Q, N], [N.T, R]])


def test_it_agrees_with_the_reference(unicycle, isa):
    best = unicycle.solve(START, REST, tol=1e-13)
    states, controls, gains, cost = reference.ilqr(drive, effort, miss, START, REST, tol=1e-13)
    assert best.cost == pytest.approx(cost, rel=1e-11)
    np.testing.assert_allclose(best.states, states, 0, 1e-5)
    np.testing.assert_allclose(best.controls, controls, 0, 1e-4)
    np.testing.assert_allclose(best.gain, gains, 0, 1e-3)
    assert len(best.history) == best.iterations + 1
    assert (np.diff(best.history) < 0).all()
    np.testing.assert_allclose(
        best.states[1:].T, drive(best.states[:-1].T, best.controls.T), 0, 1e-14
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_quadratic_problem_takes_one_step(regulator, plant, seed, isa):
    problem = plant(seed, 7, 3)
    best = regulator.solve(np.ones(7), np.zeros((60, 3)), params=lq_params(*problem))
    steady = fastrl.lqr(*problem)
    assert best.history[min(1, best.iterations)] == pytest.approx(steady.cost_to_go.sum(), rel=1e-8)
    np.testing.assert_allclose(best.gain[0], steady.gain, 0, 1e-5)


@pytest.mark.parametrize(("growth", "horizon"), [(1.05, 300), (1.3, 100), (2, 2000)])
def test_a_long_horizon_on_an_unstable_plant(regulator, plant, growth, horizon):
    A, *rest = plant(1, 7, 3)
    problem = (A * growth / 1.05, *rest)
    best = regulator.solve(np.ones(7), np.zeros((horizon, 3)), params=lq_params(*problem))
    assert best.cost == pytest.approx(fastrl.solve_dare(*problem).sum(), rel=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_bounds_give_the_answer_of_the_quadratic_program(plant, seed, isa):
    problem, x0, guess = plant(seed, 7, 3), np.ones(7), np.zeros((15, 3))
    low, high = [-0.1, 0, -np.inf], [0.2, 0.1, 0.05]
    planner = ILQR(linear, quadratic, u_min=low, u_max=high)
    best = planner.solve(x0, guess, params=lq_params(*problem), tol=1e-12)
    exact = fastrl.control.MPC(
        *problem, horizon=15, final_cost=np.zeros((7, 7)), u_min=low, u_max=high
    ).plan(x0)
    assert best.cost == pytest.approx(exact.cost, rel=1e-9)
    assert ((low <= best.controls) & (best.controls <= high)).all()
    held = (best.controls == low) | (best.controls == high)
    assert held.sum() > 3
    assert not best.gain[held].any()


def test_no_other_optimiser_improves_a_bounded_answer(unicycle):
    def total(controls):
        x, cost = START, 0
        for u in controls.reshape(-1, 2):
            x, cost = drive(x, u), cost + effort(x, u)
        return cost + miss(x)

    best = ILQR(drive, effort, miss, u_min=-0.5, u_max=0.7, params=unicycle.params).solve(
        START, REST[:15] + 9
    )
    other = scipy.optimize.minimize(total, best.controls.ravel(), bounds=[(-0.5, 0.7)] * 30)
    assert best.cost == pytest.approx(other.fun, rel=1e-8)


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1e6, 1e12])
def test_units_do_not_matter(unicycle, which, unit):
    units = [unit if i == which else 1.0 for i in range(3)]
    best = unicycle.solve(START * [units[0], units[0], 1], REST, params=(*units, 0.0))
    plain = unicycle.solve(START, REST)
    assert best.cost / units[2] == pytest.approx(plain.cost, rel=1e-7)
    np.testing.assert_allclose(best.controls / units[1], plain.controls, 0, 1e-2)


@pytest.mark.parametrize("fee", [-1e3, 1e3])
def test_a_constant_in_the_cost_does_not_end_the_search_early(unicycle, fee):
    best = unicycle.solve(START, REST, params=(1.0, 1.0, 1.0, fee))
    assert best.cost - 40 * fee == pytest.approx(unicycle.solve(START, REST).cost, rel=1e-6)


def test_a_start_at_the_goal_stays_there(unicycle):
    best = unicycle.solve([0, 0, 0], REST)
    assert (best.cost, best.iterations) == (0, 0)


def test_warm_starts_carry_a_receding_horizon(unicycle):
    x, plan, iterations = START, unicycle.solve(START, REST), []
    assert unicycle.solve(START, plan).iterations == 0
    for _ in range(60):
        x = np.array(drive(x, plan.controls[0]))
        plan = unicycle.solve(x, plan.shifted())
        iterations.append(plan.iterations)
    assert np.abs(x).max() < 0.2
    assert np.median(iterations) < unicycle.solve(START, REST).iterations / 2


def test_a_hanging_pendulum_leaves_its_saddle_and_swings_up():
    def swing(x, u):
        speed = x[1] + 0.05 * (u[0] - 9.8 * math.sin(x[0]))
        return [x[0] + 0.05 * speed, speed]

    def cost(x, u, t):
        return 0.01 * u[0] ** 2 + (t >= 110) * (10 * (1 + math.cos(x[0])) + x[1] ** 2)

    best = ILQR(swing, cost, u_min=-3, u_max=3).solve([0, 0], np.zeros(120))
    assert np.cos(best.states[-1, 0]) < -0.99
    assert np.abs(best.controls).max() <= 3


def test_a_sharp_feature_between_the_ends_of_a_path_is_resolved():
    def total(controls, x0):
        speeds = x0[1] + 0.1 * np.cumsum(np.r_[0, controls[:-2]])
        places = x0[0] + 0.1 * np.cumsum(np.r_[0, speeds])
        return np.sum(0.01 * controls**2 + np.hypot(places, 0.01))

    planner = ILQR(
        lambda x, u: (x[0] + 0.1 * x[1], x[1] + 0.1 * u[0]),
        lambda x, u: 0.01 * u[0] ** 2 + math.hypot(x[0], 0.01),
        u_min=-2,
        u_max=2,
    )
    for x0 in [[2, 0], *2 * np.random.default_rng(0).normal(size=(10, 2))]:
        best = planner.solve(x0, np.zeros(50))
        other = scipy.optimize.minimize(total, best.controls[:, 0], (x0,), bounds=[(-2, 2)] * 50)
        assert best.cost == pytest.approx(other.fun, rel=1e-7)


def test_an_obstacle_that_makes_the_cost_concave_is_rounded_quickly():
    def cost(x, u):
        depth = max(0.0, 1 - math.hypot(x[0] - 7, x[1] - 0.1))
        return 0.1 * (u[0] ** 2 + u[1] ** 2) + 100 * depth**2

    planner = ILQR(
        lambda x, u: (x[0] + 0.1 * u[0], x[1] + 0.1 * u[1]),
        cost,
        lambda x: 10 * ((x[0] - 10) ** 2 + x[1] ** 2),
    )
    best = planner.solve([0, 0], np.zeros((100, 2)), max_iterations=60)
    assert np.hypot(*(best.states - [7, 0.1]).T).min() > 0.99
    assert best.cost < 11


def test_a_cost_that_is_quadratic_only_in_pieces_reaches_its_minimum():
    def total(controls):
        places = 3 + 0.1 * np.cumsum(np.r_[0, np.sin(controls[:-1])])
        return np.sum(places**2 + 20 * np.maximum(1 - places, 0) ** 2 + controls**2)

    def cost(x, u):
        return x[0] ** 2 + 20 * max(1 - x[0], 0.0) ** 2 + u[0] ** 2

    best = ILQR(lambda x, u: x[0] + 0.1 * math.sin(u[0]), cost).solve(3, np.full(40, -0.1))
    other = scipy.optimize.minimize(total, best.controls[:, 0])
    assert best.cost == pytest.approx(other.fun, rel=1e-8)


@pytest.mark.parametrize("place", [1.0, 2.0, 2.7])
def test_a_plant_that_is_linear_but_for_a_few_steps_reaches_its_minimum(place):
    def roll(x, u, params):
        hump = max(0.0, 1 - ((x[0] - params) / 0.3) ** 2) ** 3
        return x[0] + 0.1 * x[1], x[1] + 0.1 * (u[0] - hump)

    def cost(x, u):
        return (x[0] - 3) ** 2 + 0.1 * u[0] ** 2

    def total(controls):
        x, paid = (0.0, 0.0), 0.0
        for u in controls[:, None]:
            x, paid = roll(x, u, place), paid + cost(x, u)
        return paid

    best = ILQR(roll, cost, params=place).solve([0, 0], np.zeros(40))
    other = scipy.optimize.minimize(total, best.controls[:, 0], options={"maxiter": 20})
    assert best.cost == pytest.approx(other.fun, rel=1e-7)


def test_supplied_derivatives_are_used_and_wrong_ones_are_noticed():
    planner = ILQR(
        lambda x, u: (x[0] + u[0], 0.5 * x[1] + x[0]),
        lambda x, u: x[0] ** 2 + x[1] ** 2 + u[0] ** 2 + x[1] * u[0],
        lambda x: 3 * x[0] ** 2,
        dynamics_derivatives=lambda x, u, sign: (((1, 0), (1.0, 0.5)), (sign, 0)),
        cost_derivatives=lambda x, u: (
            (2 * x[0], 2 * x[1] + u[0]),
            2 * u[0] + x[1],
            ((2, 0), (0, 2)),
            2,
            (0, 1),
        ),
        final_cost_derivatives=lambda x: ((6 * x[0], 0), ((6, 0), (0, 0))),
    )
    best = planner.solve([1, 1], np.zeros(80), params=1.0)
    steady = fastrl.lqr([[1, 0], [1, 0.5]], [1, 0], np.eye(2), 1, [0, 0.5])
    np.testing.assert_allclose(best.gain[0], steady.gain, 1e-10)
    assert best.iterations == 1
    with pytest.raises(fastrl.ConvergenceError, match="supplied derivatives"):
        planner.solve([1, 1], np.zeros(8), params=-1.0)


def test_the_iteration_cap_raises_with_the_last_trajectory(unicycle):
    with pytest.raises(fastrl.ConvergenceError, match="max_iterations") as caught:
        unicycle.solve(START, REST, max_iterations=1)
    last = caught.value.last
    assert last.iterations == 1
    assert unicycle.solve(START, last).cost == pytest.approx(unicycle.solve(START, REST).cost)


def test_faulty_functions_are_named(unicycle):
    def stores(x, u):
        return open("x")

    with pytest.raises(TypeError, match="dynamics: Numba cannot compile stores") as caught:
        ILQR(stores, effort).solve(START, REST)
    assert len(str(caught.value)) < 400
    with pytest.raises(ValueError, match=r"dynamics: must return the next state of shape \(3,\)"):
        ILQR(lambda x, u: (x[0], x[1]), effort).solve(START, REST)
    with pytest.raises(TypeError, match="cost: must be a function"):
        ILQR(drive, 3)
    with pytest.raises(ZeroDivisionError):
        unicycle.solve(START, REST, params=(1.0, 0.0, 1.0, 0.0))


def test_an_exception_on_any_thread_reaches_the_caller(set_threads):
    def slopes(x, u, t):
        if t == 7000:
            raise ArithmeticError("far along")
        return 1.0, 1.0

    set_threads(3)
    planner = ILQR(lambda x, u: x[0] + u[0], lambda x, u: u[0] ** 2, dynamics_derivatives=slopes)
    for _ in range(20):
        with pytest.raises(ArithmeticError, match="far along"):
            planner.solve(1, np.ones(8000))


def test_an_index_out_of_range_raises(regulator):
    with pytest.raises(IndexError):
        regulator.solve(np.ones(7), np.zeros((5, 3)), params=(np.ones((7, 9)), np.eye(10)))


@pytest.mark.parametrize(
    ("x0", "controls", "message"),
    [
        ([0, np.nan, 0], REST, "x0: must be finite"),
        (np.ones((3, 3)), REST, "x0: must have shape"),
        ([], REST, "x0: must have shape"),
        (START, np.zeros((0, 2)), "controls: must have shape"),
        (START, np.zeros((4, 2, 2)), "controls: must have shape"),
        (START, REST + np.inf, "controls: must be finite"),
        (START * 1e200, REST, "not finite at step 0"),
    ],
)
def test_bad_input_is_named(unicycle, x0, controls, message):
    with pytest.raises(ValueError, match=message):
        unicycle.solve(x0, controls)


def test_crossed_bounds_are_refused():
    with pytest.raises(ValueError, match="u_min: must not exceed u_max"):
        ILQR(drive, effort, u_min=[0, 2], u_max=1).solve(START, REST)


def test_arrays_as_people_have_them(unicycle):
    best = unicycle.solve([-1, -1, 1], np.zeros((2, 80), np.float32).T[::2])
    np.testing.assert_array_equal(best.controls, unicycle.solve(START, REST).controls)


def test_threads_and_forks_get_the_same_bits(regulator, plant, set_threads, in_fork):
    def solve(_=None):
        params = lq_params(*plant(0, 7, 3))
        return regulator.solve(np.ones(7), np.zeros((200, 3)), params=params).controls

    set_threads(1)
    alone = solve()
    set_threads(3)
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(solve, range(3)))
    for answer in [*answers, solve(), in_fork(solve)]:
        np.testing.assert_array_equal(answer, alone)


def test_a_planner_of_lambdas_pickles():
    planner = ILQR(lambda x, u: x[0] + u[0], lambda x, u: x[0] ** 2 + u[0] ** 2)
    best = pickle.loads(pickle.dumps(planner)).solve(1, np.zeros(40))
    assert pickle.loads(pickle.dumps(best)).cost == pytest.approx((1 + 5**0.5) / 2)


def test_ctrl_c_stops_a_solve(unicycle, interrupt):
    unicycle.solve(START, REST)
    interrupt(lambda: unicycle.solve(100 * START, np.ones((100_000, 2)), tol=0), after=0.05)


def test_progress_shows_a_bar(unicycle, capsys):
    unicycle.solve(START, REST, progress=True)
    assert "cost=" in capsys.readouterr().err


def test_a_goal_outside_params_is_refused_when_it_moves():
    goal = np.array([1.0])
    planner = ILQR(lambda x, u: x[0] + u[0], lambda x, u: (x[0] + u[0] - goal[0]) ** 2)
    goal[0] = 5
    with pytest.raises(ValueError, match="cost: `goal`, which <lambda> reads, has changed"):
        planner.solve([0], np.zeros((2, 1)))
