"""MPC's rate, output and soft bounds, and options that vary, against a dense general solver."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastrl import lqr, reference
from fastrl.control import MPC, InfeasibleError, zero_order_hold

CART = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), np.eye(2), 0.1
T, N, M, P = 12, 3, 2, 2

# Each kind of option: the shapes of its values at one step, and the ranges to draw them from.
KINDS = {
    "input": {"u_min": (M, -0.6, -0.3), "u_max": (M, 0.3, 0.6)},
    "change": {"du_min": (M, -0.3, -0.1), "du_max": (M, 0.1, 0.3)},
    "state": {"x_min": (N, -0.9, -0.4), "x_max": (N, 0.4, 0.9)},
    "output": {"C": ((P, N), -1, 1), "y_min": (P, -0.5, -0.2), "y_max": (P, 0.2, 0.5)},
    "change cost": {"du_cost": ((M, M), 0, 0.2)},
}
KINDS["all"] = {name: value for kind in KINDS.values() for name, value in kind.items()}
PLANT = {"A": ((N, N), -0.5, 0.5), "B": ((N, M), -1, 1), "N": ((N, M), -0.1, 0.1)}
PLANT |= {"Q": ((N, N), 0, 0.2), "R": ((M, M), 0, 0.2)}
PLANT |= {"drift": (N, -0.02, 0.02), "u_ref": (M, -1, 1)}


def draw(seed, kind="all", varying=True):
    """A state and a last input near rest, and options that ask for more than the bounds allow."""
    rng, options = np.random.default_rng(seed), {"horizon": T, "final_cost": np.eye(N)}
    for name, (shape, low, high) in (PLANT | KINDS[kind]).items():
        value = rng.uniform(low, high, [T] * varying + list(np.ravel(shape)))
        weight = name in ("Q", "R", "du_cost")
        options[name] = value + value.mT + np.eye(shape[0]) if weight else value
    options["x_ref"] = 9 * rng.choice([-1, 1], (T + 1, N) if varying else N)
    return 0.05 * rng.normal(size=N), 0.05 * rng.normal(size=M), options


def cost_of(plan, u_prev, options):
    """With that of any excess, for options that all vary."""
    e, v = plan.states - options["x_ref"], plan.controls - options["u_ref"]
    du, x = np.diff(plan.controls, axis=0, prepend=[u_prev]), plan.states[1:]
    forms = {"Q": (e[:-1], e[:-1]), "R": (v, v), "N": (2 * e[:-1], v), "du_cost": (du, du)}
    cost = sum(np.einsum("ti,tij,tj", a, options[name], b) for name, (a, b) in forms.items())
    bounded = {"x": x, "y": np.einsum("tij,tj->ti", options["C"], x)}
    excess = np.hstack(
        [abs(z - z.clip(options[f"{k}_min"], options[f"{k}_max"])) for k, z in bounded.items()]
    )
    return cost + e[-1] @ e[-1] + np.sum(excess * options["soft"]), excess.max()


@pytest.mark.parametrize("varying", [False, True], ids=["fixed", "varying"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(5))
def test_each_kind_of_option_agrees_with_a_general_solver(seed, kind, varying):
    x, u_prev, options = draw(seed, kind, varying)
    expected = reference.mpc(x, u_prev, **options)
    plan = MPC(**options).plan(x, u_prev=u_prev)
    assert_allclose(plan.controls, expected, 0, 1e-7)
    assert plan.violation == 0
    without = {name: value for name, value in options.items() if name not in KINDS[kind]}
    assert abs(MPC(**without).plan(x).controls - expected).max() > 0.01


@pytest.mark.parametrize("soft", [0.5, 30, 1e4, [1, 10, 100, 1e3, 3]], ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_soft_bounds_that_cannot_hold_give_way_at_their_cost(isa, seed, soft):
    _, u_prev, options = draw(seed)
    x = np.full(N, 20.0)
    with pytest.raises(InfeasibleError, match=r"is [xy]_m"):
        MPC(**options).act(x, u_prev=u_prev)
    options["soft"] = soft
    plan = MPC(**options).plan(x, u_prev=u_prev)
    assert_allclose(plan.controls, reference.mpc(x, u_prev, **options), 0, 1e-6)
    assert_allclose((plan.cost, plan.violation), cost_of(plan, u_prev, options), 1e-9)


@pytest.mark.parametrize("soft", [1e-6, 1, 1e12])
@pytest.mark.parametrize("seed", range(5))
def test_soft_bounds_give_the_hard_answer_whenever_there_is_one(seed, soft):
    x, u_prev, options = draw(seed)
    hard, plan = (MPC(**options, soft=cost).plan(x, u_prev=u_prev) for cost in (None, soft))
    assert_allclose(plan.controls, hard.controls, 0, 1e-12)
    assert (plan.cost, plan.violation) == (pytest.approx(hard.cost), 0)


@pytest.mark.parametrize("soft", [1, 1e4, 1e12])
def test_a_long_horizon_gives_way_as_a_short_one_does(soft):
    limits = {"u_min": -1, "u_max": 1, "du_min": -0.2, "du_max": 0.2, "x_max": [1, 1], "soft": soft}
    short, long = (MPC(*CART, horizon=T, **limits).plan([0.9, 2], u_prev=0) for T in (200, 2000))
    assert_allclose(long.controls[:200], short.controls, 0, 1e-6)
    assert long.violation == pytest.approx(short.violation)
    assert_allclose(long.controls[:6, 0], [-0.2, -0.4, -0.6, -0.8, -1, -1])


def test_a_soft_controller_survives_10_000_noisy_steps():
    (A, B, *_), rng = CART, np.random.default_rng(0)
    limits = {"u_min": -1, "u_max": 1, "du_min": -0.3, "du_max": 0.3, "x_max": [5, None]}
    limits |= {"C": [[0, 1]], "y_min": -1, "y_max": 1}
    hard, soft = (MPC(*CART, horizon=30, soft=cost, **limits) for cost in (None, 1e4))
    x, inputs, places, refusals = np.zeros(2), [np.zeros(1)], [], 0
    for t, noise in enumerate(rng.normal(0, 0.01, (10_000, 2))):
        call = {"u_prev": inputs[-1], "x_ref": [6 if t % 500 < 300 else 0, 0]}
        inputs.append(soft.act(x, **call))
        try:
            assert abs(hard.act(x, **call) - inputs[-1]) < 1e-7
        except InfeasibleError:
            refusals += 1
        x = A @ x + B @ inputs[-1] + noise
        places.append(x[0])
    assert refusals > 100
    assert 5 < max(places) < 5.15
    assert np.abs(inputs).max() <= 1
    assert np.abs(np.diff(inputs, axis=0)).max() <= 0.3 + 1e-12


@pytest.mark.parametrize("soft", [1e3, 1e6])
def test_a_soft_bound_can_pin_an_output_that_takes_ever_finer_switches_to_hold(soft):
    (A, B), rng = zero_order_hold(np.eye(3, k=1), [0, 0, 1], 0.1), np.random.default_rng(0)
    options = {"A": A, "B": B, "Q": np.eye(3), "R": 0.1, "final_cost": np.eye(3), "horizon": 50}
    options |= {"u_min": -1, "u_max": 1, "du_min": -0.1, "du_max": 0.1}
    options |= {"C": np.eye(3)[:1], "y_min": 0, "y_max": 0, "soft": soft}
    controller, x, u = MPC(**options), np.array([-0.0033, -0.0004, 0.043]), np.array([0.093])
    assert_allclose(controller.act(x, u_prev=u), reference.mpc(x, u, **options)[0], 0, 1e-6)
    for noise in rng.normal(0, 1e-3, (150, 3)):
        u = controller.act(x, u_prev=u)
        x = A @ x + B @ u + noise
        assert abs(x[0]) < 0.02


def test_a_call_can_change_any_option_and_none_is_kept():
    x, u_prev, built = draw(0, varying=False)
    controller = MPC(**built)
    before = controller.act(x, u_prev=u_prev)
    for seed, name in enumerate(sorted(built.keys() - {"horizon"})):
        value = 2 * np.eye(N) if name == "final_cost" else draw(seed + 1)[2][name]
        expected = reference.mpc(x, u_prev, **built | {name: value})
        plan = controller.plan(x, u_prev=u_prev, **{name: value})
        assert_allclose(plan.controls, expected, 0, 1e-7, err_msg=name)
        assert_allclose(controller.act(x, u_prev=u_prev), before, 0, 1e-9)


def test_a_call_can_add_and_lift_bounds():
    controller = MPC(*CART, horizon=10, u_min=-1)
    assert controller.act([5, 0], du_min=-0.25, u_prev=0) == pytest.approx(-0.25)
    assert controller.act([5, 0], u_min=-np.inf) == pytest.approx(-lqr(*CART).gain @ [5, 0])
    assert controller.plan([5, 0], x_max=[4, None], soft=1).violation == pytest.approx(0.995)
    assert controller.act([5, 0]) == -1


def test_one_input_takes_a_number_for_each_step_as_its_weight():
    weights = np.linspace(0.1, 1, 5)
    plans = (MPC(*CART[:3], R, horizon=5).act([1, 0]) for R in (weights, weights[:, None, None]))
    np.testing.assert_array_equal(*plans)


def test_the_default_final_cost_follows_the_matrices():
    (A, B, Q, R), x = CART, np.array([1.0, 2])
    assert_allclose(MPC(*CART, horizon=2).act(x, B=3 * B), -lqr(A, 3 * B, Q, R).gain @ x)
    for weights in {"R": R}, {"R": 0, "du_cost": 2}:
        short, long = (MPC(A, B, Q, **weights, horizon=T, du_max=99) for T in (1, 400))
        assert_allclose(short.act(x, u_prev=3), long.act(x, u_prev=3))


def test_a_state_can_be_pinned_at_the_end_alone():
    limits = np.full((2, 20, 2), [[[-np.inf]], [[np.inf]]])
    limits[:, -1] = [1, 0]
    for soft in None, 1:
        plan = MPC(*CART, horizon=20, x_min=limits[0], x_max=limits[1], soft=soft).plan([0, 0])
        assert plan.states[-1].tolist() == [1, 0]
        assert_allclose(plan.states[1:], plan.states[:-1] @ CART[0].T + plan.controls @ CART[1].T)


@pytest.mark.parametrize("origin", [0, 4e6])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_gap_between_two_carts_is_kept_wherever_they_are(origin, unit):
    A, B = (np.kron(np.eye(2), M) for M in CART[:2])
    limits = {"u_min": -1, "u_max": 1, "C": [unit, 0, -unit, 0], "y_min": 2 * unit}
    goal = np.array([origin + 3, 0, origin + 3, 0])
    controller = MPC(A, B, np.eye(4), np.eye(2), horizon=30, x_ref=goal, **limits)
    x = np.array([origin + 3, 0, origin - 5, 0])
    for _ in range(200):
        x = A @ x + B @ controller.act(x)
        assert x[0] - x[2] > 2 - 1e-7
    assert_allclose(x - goal, [1, 0, -1, 0], 0, 1e-4)


@pytest.mark.parametrize("soft", [None, 1e4])
def test_an_input_too_far_from_its_bounds_to_reach_them_is_refused(soft):
    controller = MPC(*CART, horizon=5, u_max=[2, 2, 0.5, 2, 2], du_min=-0.1, soft=soft)
    assert_allclose(controller.plan([-9, 0], u_prev=0.8).controls[:3, 0], [0.7, 0.6, 0.5])
    with pytest.raises(InfeasibleError, match=r"u_prev: .* u_max on input 0 by step 2"):
        controller.act([0, 0], u_prev=0.81)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ({"u_prev": None}, ValueError, "u_prev: must be given"),
        ({"u_prev": np.array([np.nan])}, ValueError, "u_prev: must be finite"),
        ({"u_prev": [1, 2]}, ValueError, r"u_prev: must have shape \(1,\)"),
        ({"y_max": 1}, ValueError, "y_max: needs a controller that was built with C"),
        ({"x_max": np.ones((6, 2))}, ValueError, r"x_max: .* \(2,\) or \(5, 2\)"),
        ({"du_min": [0, 0, 0, 2, 0]}, ValueError, "du_min: must not exceed du_max"),
        ({"C": [1, 0]}, ValueError, "C: needs a controller that was built with C"),
        ({"soft": True}, TypeError, "soft: must be the cost"),
        ({"soft": 0}, ValueError, "soft: must be above 0"),
        ({"soft": [1, 2, 3]}, ValueError, "soft: .* 2 states and 0 outputs"),
        ({"A": np.eye(3)}, ValueError, r"A: must have shape \(2, 2\)"),
        ({"horizon": 3}, TypeError, "unexpected keyword argument 'horizon'"),
        ({"xref": None}, TypeError, "unexpected keyword argument 'xref'"),
    ],
)
def test_a_bad_call_is_named_and_spoils_nothing(call, error, message):
    controller = MPC(*CART, horizon=5, du_max=1)
    with pytest.raises(error, match=message):
        controller.act([0, 0], **{"u_prev": 0} | call)
    assert controller.act([-9, 0], u_prev=0) == pytest.approx(1)


def test_a_pickle_keeps_every_option():
    _, u_prev, options = draw(0)
    controller, x = MPC(**options, soft=30), np.full(N, 20.0)
    plans = (c.plan(x, u_prev=u_prev) for c in (controller, pickle.loads(pickle.dumps(controller))))
    np.testing.assert_equal(*map(vars, plans))
