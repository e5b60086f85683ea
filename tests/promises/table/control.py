from functools import cache, partial

import gymnasium
import numpy as np

from fastrl import control

from . import add, add_checkpoint, numbers

A, B = np.array([[0.5, 1], [0, 0.75]]), np.array([[0.0], [1]])
Q, R, N, X = np.array([[2.0, 1], [1, 2]]), np.ones((1, 1)), np.array([[0.25], [0]]), numbers(2)
PLANT = {"A": A, "B": B, "Q": Q, "R": R, "N": N}
TRACKING = {"horizon": 3, "final_cost": Q, "drift": X / 8, "x_ref": X, "u_ref": np.zeros(1)}
LIMITS = {"u_min": -1.0, "u_max": np.ones(1)}
STATE_LIMITS = {"x_min": np.full(2, -9.0), "x_max": 9.0, "soft": 8.0}
STATE_LIMITS |= {"C": np.ones((1, 2)), "y_min": -9.0, "y_max": np.ones(1)}
CHANGE_LIMITS = {"du_min": -0.5, "du_max": np.ones(1), "du_cost": R}
PATH = {"states": numbers(9, 2), "controls": numbers(9, 1, seed=1)}
PATH |= {"next_states": numbers(9, 2, seed=2)}
PLAN = partial(control.finite_horizon_lqr, **PLANT, **TRACKING)
CONTROLLER = partial(control.MPC, **PLANT, **TRACKING, **LIMITS)
RATE_LIMITED = partial(CONTROLLER, **CHANGE_LIMITS)
SWING = {"x0": X, "controls": numbers(4, 1), "tol": 2.0**-20, "max_iterations": 99}
SWING |= {"constraint_tol": 2.0**-20, "max_seconds": 64.0}


def many_plants(*names, **changes):
    """Each of `names` is a matrix of 24 rows, and the first is a batch of them."""

    def large(long):
        first = np.broadcast_to(numbers(24, 24) / 4, (60_000 if long else 20, 24, 24))
        return {names[0]: first} | dict.fromkeys(names[1:], np.eye(24) / 4) | changes

    return large


def dynamics(x, u):
    return x[0] + x[1] / 8, x[1] + (u[0] - np.sin(x[0])) / 8


def cost(x, u):
    return x[0] ** 2 + u[0] ** 2


@cache
def planner():
    return control.ILQR(dynamics, cost, **LIMITS)


def wide_path(long):
    shape = (20_000, 500) if long else (3000, 8)
    return {name: numbers(*shape, seed=seed) for seed, name in enumerate(PATH)}


def fit(rows=9):
    fitted = control.RecursiveFit(2, 1)
    fitted.add(*(column[:rows] for column in PATH.values()))
    return fitted


class Plant(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), float)
    action_space = gymnasium.spaces.Box(-9, 9, (1,), float)

    def reset(self, *, seed=None, options=None):
        self.x = X.copy()
        return self.x, {}

    def step(self, action):
        self.x = A @ self.x + B @ action
        return self.x, 0.0, False, False, {}


def lqr_learner():
    return control.ModelBasedLQR(Plant(), Q, R, discount=0.5, update_every=8, seed=0).learn(9)


add("control.solve_care", PLANT, large=many_plants(*"ABQR", N=None))
add("control.solve_dare", PLANT, large=many_plants(*"ABQR", N=None))
add("control.lqr", PLANT | {"discount": 0.5}, large=many_plants(*"ABQR", N=None))
add(
    "control.gain_cost",
    PLANT | {"gain": B.T / 4, "discount": 0.5},
    large=many_plants(*"ABQR", "gain", N=None),
)
add("control.solve_lyapunov", {"A": A, "Q": Q}, large=many_plants(*"AQ"))
add(
    "control.kalman",
    {"A": A.T, "C": B.T, "W": Q, "V": R, "S": N},
    large=many_plants(*"ACWV", S=None),
)
add("control.zero_order_hold", {"A": A, "B": B, "dt": 0.5})
add(
    "control.finite_horizon_lqr",
    PLANT | TRACKING | {"discount": 0.5, "q": X, "r": np.ones(1)},
    large=lambda long: {"horizon": 2 * 10**7 if long else 5000},
)
add("control.Plan.act cost", {"self": PLAN, "x": X, "t": 1})
add(
    "control.MPC",
    PLANT | TRACKING | LIMITS | STATE_LIMITS | CHANGE_LIMITS,
    then=lambda controller: controller.act(X, u_prev=0),
    large=lambda long: {"horizon": 10**6 if long else 100},
)
add("control.MPC.act", {"self": RATE_LIMITED, "x": X, "u_prev": np.zeros(1)}, per_step=True)
add("control.MPC.act plan", {"self": CONTROLLER, "x": X, "x_ref": -X, "u_ref": numbers(3, 1)})
add(
    "control.ILQR",
    {"dynamics": dynamics, "cost": cost, "angles": np.array([0]), **LIMITS},
    then=lambda planner: planner.solve(**SWING),
    compiles=True,
)
add(
    "control.ILQR.solve",
    {"self": partial(planner), **SWING},
    large=lambda long: {"controls": np.ones((10**6 if long else 300, 1)), "tol": 1e-9},
    slow=True,
)
add(
    "control.Trajectory.shifted",
    {"self": partial(lambda: planner().solve(**SWING)), "steps": 1},
    slow=True,
)
add("control.fit_dynamics", PATH, large=wide_path)
add(
    "control.LinearModel.predict",
    {"self": partial(control.fit_dynamics, **PATH), "x": X, "u": R[0]},
)
add("control.RecursiveFit", {"states": 2, "inputs": 1, "forgetting": 0.75})
add("control.RecursiveFit.add", {"self": partial(fit), **PATH})
add("control.RecursiveFit.model", {"self": partial(fit)})
add(
    "control.FrequencyILC",
    {"model": (A, B, B.T), "period": 8, "harmonics": 2, "gain": 0.5},
    then=lambda learner: learner.update(numbers(8)),
)
add(
    "control.FrequencyILC.update",
    {
        "self": partial(control.FrequencyILC, (A, B, B.T), period=8, harmonics=2),
        "error": numbers(8, 1),
        "gain": 0.5,
    },
)
add(
    "control.ModelBasedLQR",
    {"env": partial(Plant), "Q": Q, "R": R, "N": N, "discount": 0.5, "noise": np.ones(1)}
    | {"update_every": 8, "forgetting": 1.0, "gain": B.T / 4, "seed": 0},
    then=lambda agent: agent.learn(9),
)
add("control.ModelBasedLQR.act", {"self": partial(lqr_learner), "obs": X})
add(
    "control.ModelBasedLQR.observe",
    {"self": partial(lqr_learner), "obs": X, "action": R[0], "next_obs": -X},
)
add(
    "control.ModelBasedLQR.learn",
    {"self": partial(lqr_learner), "steps": 3},
    large=lambda long: {"steps": 10**12 if long else 30},
    work="steps",
)
add_checkpoint(
    "control.ModelBasedLQR", partial(lqr_learner), lambda agent: agent.learn(9), env=partial(Plant)
)
