import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize

import fastrl
from fastrl.control import MPC, InfeasibleError

CART = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), np.eye(2), 0.1


def drive(controller, A, B, x, steps):
    states = [np.array(x, float)]
    for _ in range(steps):
        states.append(A @ states[-1] + B @ controller.act(states[-1]))
    return np.array(states)


def assert_optimal(plan, problem, final, low, high, x_ref=0, u_ref=0, drift=0):
    """The KKT conditions of the uncondensed problem, with multipliers by least squares."""
    A, B, Q, R, N = problem
    (T, m), n = plan.controls.shape, len(A)
    states, controls = plan.states, plan.controls
    np.testing.assert_allclose(states[1:], states[:-1] @ A.T + controls @ B.T + drift, 0, 1e-7)
    path = np.hstack([controls, states[1:]])
    assert ((low - 1e-7 <= path) & (path <= high + 1e-7)).all()

    e, v = states - x_ref, controls - u_ref
    state_slopes = np.vstack([e[1:-1] @ Q + v[1:] @ N.T, e[-1] @ final])
    slope = np.hstack([v @ R + e[:-1] @ N, state_slopes]).ravel()
    dynamics = np.kron(np.eye(T), np.hstack([B, -np.eye(n)]))
    dynamics += np.kron(np.eye(T, k=-1), np.hstack([np.zeros((n, m)), A]))
    free = scipy.linalg.null_space(dynamics).T
    pushes = [free[:, (path > high - 1e-7).ravel()], -free[:, (path < low + 1e-7).ravel()]]
    residual = scipy.optimize.nnls(np.hstack([*pushes, 0 * free[:, :1]]), -free @ slope)[1]
    assert residual <= 1e-7 * np.linalg.norm(slope)
    cost = (
        np.sum(e[:-1] @ Q * e[:-1]) + np.sum((v @ R + 2 * e[:-1] @ N) * v) + e[-1] @ final @ e[-1]
    )
    assert plan.cost == pytest.approx(cost, rel=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_plans_meet_the_optimality_conditions(isa, plant, seed):
    rng, problem, T = np.random.default_rng(seed), plant(seed, 4, 2), 20
    final, drift = np.diag(rng.uniform(0, 9, 4)), 0.02 * rng.normal(size=4)
    low = np.array([-0.3, -np.inf, -1.2, -np.inf, -2, -np.inf])
    high = np.array([0.4, 0.2, 1.2, 0.8, np.inf, np.inf])
    limits = {"u_min": low[:2], "u_max": high[:2], "x_min": low[2:], "x_max": high[2:]}
    controller = MPC(*problem, horizon=T, final_cost=final, drift=drift, **limits)
    for size in [0.1, 2, 0.5]:
        x = 0.1 * rng.normal(size=4)
        refs = {"x_ref": size * rng.normal(size=(T + 1, 4)), "u_ref": size * rng.normal(size=2)}
        plan = controller.plan(x, **refs)
        assert_optimal(plan, problem, final, low, high, drift=drift, **refs)
        np.testing.assert_allclose(controller.act(x, **refs), plan.controls[0], 0, 1e-8)


def test_warm_answers_equal_cold_ones_as_the_active_set_changes(plant):
    rng, problem = np.random.default_rng(0), plant(2, 4, 2)
    warm = MPC(*problem, horizon=40, u_min=-0.2, u_max=0.2)
    cold = pickle.dumps(warm)
    for size in np.repeat([2, 0.3, 0.01, 1, 0.3], 40):
        x = size * rng.normal(size=4)
        np.testing.assert_allclose(warm.act(x), pickle.loads(cold).act(x), 0, 1e-7)


def test_away_from_the_bounds_it_is_the_lqr(plant):
    problem, x = plant(0, 5, 2), np.ones(5)
    for limits in [{}, {"u_min": -100, "x_max": 100}]:
        controller = MPC(*problem, horizon=7, **limits)
        np.testing.assert_allclose(controller.act(x), -fastrl.lqr(*problem).gain @ x, 1e-10)


def test_a_long_horizon_on_an_unstable_plant():
    controller = MPC(3, 1, 1, 1, horizon=300, u_min=-1, u_max=1)
    plan = controller.plan(0.499)
    assert plan.controls[0, 0] == pytest.approx(-1)
    np.testing.assert_allclose(plan.states[1:], 3 * plan.states[:-1] + plan.controls, 0, 1e-8)
    assert abs(plan.states[-1, 0]) < 1e-12
    assert controller.act(0.6) == -1
    with pytest.raises(fastrl.ConvergenceError, match="runs away"):
        controller.act(1e100)
    assert controller.act(0.499) == pytest.approx(-1)


@pytest.mark.parametrize(("distance", "R"), [(30, 0.1), (1e3, 0.1), (1e6, 1), (100, 1e-6), (50, 0)])
def test_inputs_held_at_a_bound_for_long(distance, R):
    problem = (*CART[:3], np.array([[R]]), np.zeros((2, 1)))
    plan = MPC(*problem, horizon=100, u_min=-1, u_max=1).plan([distance, 0])
    np.testing.assert_allclose(plan.controls[:30], -1, 1e-5)


@pytest.mark.parametrize("B", [[[0.005], [0.1]], [[0], [0.1]]], ids=["exact", "euler"])
@pytest.mark.parametrize("wall", [0, 1])
def test_a_cart_brakes_for_a_wall_and_rests_against_it(B, wall):
    A, _, Q, R = CART
    controller = MPC(
        A, B, Q, R, horizon=30, u_min=-1, u_max=1, x_max=[wall, 1.5], x_ref=[wall + 5, 0]
    )
    states = drive(controller, A, np.array(B), [wall - 6, 0], 300)
    assert (states.max(0) <= [wall + 1e-8, 1.5 + 1e-8]).all()
    np.testing.assert_allclose(states[-1], [wall, 0], 0, 1e-4)


def test_a_reference_is_reached_and_one_for_a_call_is_not_kept():
    controller = MPC(*CART, horizon=20, u_min=-1, u_max=1, x_ref=[3, 0])
    assert controller.act([0, 0], x_ref=[-3, 0]) == pytest.approx(-1)
    np.testing.assert_allclose(drive(controller, *CART[:2], [0, 0], 200)[-1], [3, 0], 0, 1e-6)


def test_the_largest_float_is_no_bound():
    most = np.finfo(float).max
    huge = MPC(*CART, horizon=10, u_min=-1, u_max=most, x_min=-most, x_max=most)
    assert huge.act([3, 0]) == MPC(*CART, horizon=10, u_min=-1).act([3, 0])


def test_an_input_can_be_pinned(plant):
    controller = MPC(*plant(0, 4, 2), horizon=10, u_min=[0.1, -0.5], u_max=[0.1, 0.5])
    for x in np.random.default_rng(0).normal(size=(10, 4)):
        np.testing.assert_allclose(controller.plan(x).controls[:, 0], 0.1)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("which", ["cost", "x", "u"])
def test_units_do_not_matter(unit, which):
    def build(cost=1, x=1, u=1):
        A, B, Q, R = CART
        weights = Q * cost / x**2, R * cost / u**2
        return MPC(A, B * x / u, *weights, horizon=30, u_min=-u, u_max=u, x_max=[x, 0.8 * x])

    x, u = (unit if which == name else 1 for name in "xu")
    controller = build(**{which: unit})
    plain = build().plan([-3, 0]).controls
    np.testing.assert_allclose(controller.plan([-3 * x, 0]).controls / u, plain, 0, 1e-7)
    with pytest.raises(InfeasibleError, match="x_max on state 0"):
        controller.act([0.9 * x, 0.7 * x])


def test_infeasibility_names_the_bound_and_spoils_nothing():
    controller = MPC(*CART, horizon=30, u_min=-1, u_max=1, x_min=[-1, None])
    before = controller.act([0, -1.4])
    with pytest.raises(InfeasibleError, match="x_min on state 0 at step 15"):
        controller.act([0, -1.5])
    assert controller.act([0, -1.4]) == pytest.approx(before)

    late = MPC(CART[0], [0, 0.1], *CART[2:], horizon=30, x_max=[1, None])
    with pytest.raises(InfeasibleError, match="x_max on state 0 at step 1"):
        late.act([1, 1])
    assert late.plan([1.05, -1]).states[1:, 0].max() <= 1  # The present state is not bounded.


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 0}, "horizon: must be at least 1"),
        ({"horizon": 10**9}, "a horizon of this length"),
        ({"u_min": 2, "u_max": 1}, "u_min: must not exceed"),
        ({"x_max": [1, 2, 3]}, "x_max: must be a number or have shape"),
        ({"x_min": np.nan}, "x_min: must be finite"),
        ({"x_ref": np.zeros((5, 2))}, r"x_ref: must have shape \(2,\) or \(6, 2\)"),
        ({"Q": [[1, 1], [0, 1]]}, "Q: must be symmetric"),
        ({"A": np.ones((3, 2, 2))}, r"A: must have shape \(2, 2\) or \(5, 2, 2\)"),
        ({"R": -9, "final_cost": np.eye(2)}, "not strictly convex"),
        ({"R": 0, "final_cost": np.zeros((2, 2))}, "singular or indefinite at step 4"),
        ({"A": 2 * np.eye(2)}, "final_cost: must be given"),
    ],
)
def test_a_bad_problem_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        MPC(**dict(zip("ABQR", CART, strict=True)) | {"horizon": 5} | changes)


def test_states_as_people_have_them():
    controller = MPC(*CART, horizon=10, u_max=1)
    forms = [[1, 2], np.float32([1, 2]), np.array([1.0, 0, 2])[::2], np.array([1, 2], ">f8")]
    for x in [*forms, np.array([[1.0], [2]])]:
        assert controller.act(x) == controller.act(np.array([1.0, 2]))
    for x in [np.array([np.nan, 0]), np.zeros(3), [], np.array([1e308, 1e308])]:
        with pytest.raises(ValueError, match="x: "):
            controller.act(x)


@pytest.mark.parametrize("name", ["u_max", "horizon", "x_ref", "Q"])
def test_an_option_cannot_be_assigned(name):
    with pytest.raises(AttributeError, match=name):
        setattr(MPC(*CART, horizon=5, u_max=1), name, 2)


def test_later_changes_to_the_arguments_do_not_reach_the_controller():
    arguments = {"drift": np.array([0, 0.01]), "x_ref": np.ones(2), "x_max": np.ones(2)}
    controller = MPC(*CART, horizon=5, **arguments)
    before = controller.act([0, 0])
    for value in arguments.values():
        value *= 2
    assert controller.act([0, 0]) == pytest.approx(before)


def test_pickles_of_the_condensing_controller_still_act():
    with Path(__file__).with_name("condensed_mpc.pickle").open("rb") as file:
        saved = pickle.load(file)
    for controller, x, plan in saved:
        for loaded in controller, pickle.loads(pickle.dumps(controller)):
            np.testing.assert_allclose(loaded.plan(x).states, plan.states, 0, 1e-8)
            np.testing.assert_allclose(loaded.act(x), plan.controls[0], 0, 1e-8)
    with pytest.raises(InfeasibleError, match="x_max on state 0"):
        saved[0][0].act([4.5, 1.5])


def test_threads_and_forks_share_a_controller(plant, in_fork):
    controller = MPC(*plant(0, 4, 2), horizon=20, u_min=-0.2, u_max=0.2)
    states = np.random.default_rng(0).normal(size=(300, 4))
    alone = [controller.act(x) for x in states]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(controller.act, states)), alone, 0, 1e-7)
    np.testing.assert_allclose(in_fork(lambda: controller.act(states[0])), alone[0], 0, 1e-7)


@pytest.mark.slow
def test_a_long_solve_stops_on_ctrl_c(plant, interrupt):
    A, B, Q, R, _ = plant(0, 4, 4)
    controller = MPC(0.5 * A, B, Q, R, horizon=250, u_min=-0.1, u_max=0.1)
    goal = 30 * np.sin(np.arange(251 * 4)).reshape(251, 4)
    interrupt(lambda: [controller.act(goal[0], x_ref=k * goal) for k in [1, -1] * 99], after=0.05)
    plan = controller.plan(np.zeros(4), x_ref=goal)
    assert np.isclose(np.abs(plan.controls), 0.1).mean() > 0.9
