import copy
from functools import cache, partial

import gymnasium
import numpy as np
import scipy.sparse

import fastrl
from fastrl import envs, planning

from . import add, add_checkpoint, numbers

CHANCES = np.array([[0.5, 0.5, 0], [0, 0.25, 0.75], [0.25, 0, 0.75]])[[[0, 1], [1, 2], [2, 0]]]
REWARDS, POLICY, START = numbers(3, 2), np.array([0, 1, 0]), np.array([0.5, 0.5, 0])
EPISODES = {"start": START, "terminal": np.array([2]), "time_limit": 9}
MDP = fastrl.MDP(CHANCES, REWARDS, time_limit=9)
LINES = {"state": np.array([0, 0, 1, 1, 2]), "action": np.array([0, 1, 0, 1, 0])}
LINES |= {"next_state": np.array([1, 2, 2, 0, 0]), "reward": numbers(5)}
LINES |= {"terminated": np.array([False, True, False, False, True])}
SIZES = {"num_states": 3, "num_actions": 2, "time_limit": 9}
SOLVING = {"mdp": MDP, "discount": 0.5, "tol": 2.0**-20, "initial": numbers(3)}
SOLVING |= {"max_iterations": 200}
lake = partial(gymnasium.make, "FrozenLake-v1")


def solved(mdp):
    solution = fastrl.solve(mdp, discount=0.5)
    return solution, planning.simulate(mdp, solution.policy, 9, seed=0)


@cache
def torus(side):
    """A walk that mixes slowly, and whose factors fill in."""
    rng, cell = np.random.default_rng(0), np.arange(side**3).reshape(side, side, side)
    after = np.stack([np.roll(cell, by, axis).ravel() for axis in range(3) for by in (1, -1)], 1)
    chances = rng.dirichlet(np.ones(6), (cell.size, 2))
    entries = chances.ravel(), after.repeat(2, 0).ravel(), np.arange(0, chances.size + 1, 6)
    return fastrl.MDP(scipy.sparse.csr_array(entries), rng.random((cell.size, 2)))


def large_model(long):
    return {"mdp": torus(50 if long else 12)}


def large_policy(long):
    return large_model(long) | {"policy": np.zeros(large_model(long)["mdp"].num_states, int)}


def large_solve(long):
    unlimited = {"tol": None, "initial": None, "max_iterations": None}
    return large_model(long) | unlimited | {"discount": 1 - 1e-7 if long else 0.9}


def large_budget(long):
    mdp = large_model(long)["mdp"]
    discount = 0.9999 if long else 0.5
    costs = np.eye(2)[:1, None].repeat(mdp.num_states, 1)
    return {"mdp": mdp, "costs": costs, "budgets": [0.4 / (1 - discount)], "discount": discount}


def shuffled_lines(long):
    """A table in no order, with one line for each pair."""
    pair = np.arange(2**24 if long else 2**14)
    state, action = np.divmod(pair * 1_000_003 % len(pair), 2)
    lines = {"state": state, "action": action, "next_state": pair // 2, "reward": pair / 8}
    return lines | {"terminated": False, "num_states": len(pair) // 2}


def with_every_part():
    """A model with shared rows, episodes, and pairs forbidden when it was built and later."""
    rewards, row_of = REWARDS.copy(), np.array([[0, 1], [0, 1], [2, 0]])
    rewards[0, 1] = -np.inf
    mdp = fastrl.MDP(CHANCES[:, 0], rewards, row_of=row_of, **EPISODES)
    rewards[1, 1] = -np.inf
    return copy.copy(mdp.with_rewards(rewards))  # Like loading, a copy drops the unused row.


def corridor(state, action):
    return [(1.0, (state + action) % 3, 1.0)]


def moving_cost(level, shock, choice):
    return -abs(level - choice) - 2.0 * abs(choice - shock)


add("planning.MDP", {"transitions": CHANCES, "rewards": REWARDS, **EPISODES}, then=solved)
add(
    "planning.MDP",
    {
        "transitions": scipy.sparse.csr_array(CHANCES[:, 0]),
        "rewards": REWARDS,
        "row_of": np.array([[0, 1], [1, 2], [2, 0]]),
    },
    then=solved,
)
add(
    "planning.MDP.from_action_matrices",
    {"transitions": CHANCES.swapaxes(0, 1), "rewards": REWARDS},
    then=solved,
)
add(
    "planning.MDP.from_transitions",
    LINES | {"probability": np.ones(5)} | SIZES | EPISODES,
    then=solved,
    large=lambda long: shuffled_lines(long) | {"probability": 1.0, "start": None},
)
add("planning.MDP.from_gymnasium", {"env": lake})
add(
    "planning.MDP.from_function",
    {"function": corridor, "shape": 3, "num_actions": 2, "start": START, "time_limit": 9},
    then=solved,
    compiles=True,
)
add(
    "planning.MDP.from_choices",
    {"reward": moving_cost, "levels": 3, "shocks": CHANCES[:, 0], "time_limit": 9},
    then=solved,
    compiles=True,
)
add("planning.MDP.materialize", {"self": MDP})
add("planning.MDP.with_rewards", {"self": MDP, "rewards": -REWARDS}, then=solved)
add_checkpoint(
    "planning.MDP",
    partial(with_every_part),
    lambda mdp: [solved(mdp), solved(mdp.with_rewards(REWARDS))],
)
add_checkpoint(
    "envs.GridWorld",
    partial(envs.GridWorld, ["..T", "#.G"], traps={"T": -9}, slip=0.25, time_limit=9),
    lambda world: [solved(world), str(fastrl.solve(world, discount=1))],
)
add("planning.bellman", {"mdp": MDP, "values": numbers(3), "discount": 0.5})
add("planning.solve value_iteration policy_iteration", SOLVING, large=large_solve)
add("planning.solve", {"mdp": fastrl.MDP(CHANCES, REWARDS, terminal=[2]), "discount": 1.0})
add(
    "planning.value_iteration",
    SOLVING | {"gauss_seidel": True},
    large=large_solve,
    fixed="gauss_seidel",
)
add("planning.q_value_iteration", SOLVING | {"initial": REWARDS}, large=large_solve)
add("planning.modified_policy_iteration", SOLVING | {"sweeps": 3}, large=large_solve, work="sweeps")
add(
    "planning.evaluate_policy",
    SOLVING | {"policy": np.full((3, 2), 0.5)},
    large=lambda long: large_solve(long) | large_policy(long),
)
add("planning.average_reward", {"mdp": MDP, "tol": 2.0**-20}, large=large_model)
add(
    "planning.finite_horizon",
    {"mdp": MDP, "horizon": 4, "discount": 0.5, "final_values": numbers(3)},
    large=lambda long: {"horizon": 10**12 if long else 10**4, "every_step": False},
)
add(
    "planning.solve_soft",
    SOLVING | {"temperature": 0.5},
    large=lambda long: large_solve(long) | {"discount": 0.99999 if long else 0.9},
)
add(
    "planning.solve_constrained",
    {
        "mdp": MDP,
        "costs": np.eye(2)[:, None].repeat(3, 1),
        "budgets": np.array([1.5, 1]),
        "discount": 0.5,
    },
    large=large_budget,
)
add("planning.markov_chain", {"mdp": MDP, "policy": POLICY})
add("planning.stationary_distribution", {"mdp": MDP, "policy": POLICY}, large=large_policy)
add(
    "planning.simulate",
    {"mdp": MDP, "policy": POLICY, "steps": 20, "start": 1, "seed": 0},
    large=lambda long: {"steps": 10**8 if long else 10**5},
)
add(
    "planning.Simulation.returns",
    {"self": partial(planning.simulate, MDP, POLICY, 20, seed=0), "discount": 0.5},
)
