from functools import cache, partial

import numpy as np

from fastrl import envs, schedules

from . import add
from .control import Plant, X
from .planning import MDP, POLICY, START, solved

SPACES = envs.Environment((3, 2), 2)
car = partial(cache(envs.make), "MountainCar")


def played(env):
    batch = envs.Batch(env, seed=0)
    batch.reset()
    batch.step(np.zeros(env.actions.size))
    return batch


def running(name):
    batch = envs.Batch(envs.make(name) if name else envs.from_mdp(MDP), 2, seed=0)
    batch.reset()
    return batch


def reset(state, rng):
    state[0] = rng.integers(3)


def step(state, action, rng):
    return 1.0, action == 1


add("envs.Discrete", {"*": (3, 2)})
add("envs.Discrete.encode", {"self": SPACES.observations, "name": "obs", "value": POLICY[:2]})
add("envs.Box", {"low": -abs(X), "high": 1.0, "size": 2})
add("envs.Box.encode", {"self": envs.Box(0, 1, 2), "name": "obs", "value": X})
add("envs.Environment", {"observations": (3, 2), "actions": 2, "time_limit": 9})
add("envs.Environment.encode_observation", {"self": SPACES, "obs": POLICY[:2]})
add("envs.Environment.encode_action decode_action", {"self": SPACES, "action": 1})
add("envs.Environment.encode_mask", {"self": SPACES, "mask": np.array([True, False])})
add(
    "envs.Environment.to_gymnasium",
    {"self": envs.from_mdp(MDP)},
    then=lambda env: env.reset(seed=0),
)
add(
    "envs.Environment.to_gymnasium",
    {"self": envs.from_mdp(MDP), "num_envs": 2, "autoreset_mode": "same_step"},
    then=lambda env: (env.reset(seed=0), env.step([0, 0])[:4]),
)
add("envs.as_environment", {"env": MDP}, then=played)
add("envs.from_mdp", {"mdp": MDP, "time_limit": 5}, then=played)
add("envs.from_gymnasium", {"env": partial(Plant), "time_limit": 5}, then=played)
add(
    "envs.from_functions",
    {"reset": reset, "step": step, "observations": 3, "actions": 2, "state": np.zeros(1, int)},
    then=played,
    compiles=True,
)
add("envs.make", {"name": "MountainCar", "time_limit": 5, "force": 0.5}, then=played)
add(
    "envs.discretize",
    {"env": car, "bins": [3, np.array([-1.0, 0])], "low": -abs(X), "high": 1.0},
    then=played,
)
add("envs.Batch", {"env": car, "count": 2, "seed": 0, "time_limit": 5})
add("envs.Batch.seed", {"self": partial(running, None), "seed": 1})
add("envs.Batch.reset get_state", {"self": partial(running, None)})
add("envs.Batch.step", {"self": partial(running, "MountainCar"), "actions": POLICY[:2]})
for name in None, "TicTacToe":
    add(
        "envs.Batch.set_state",
        {"self": partial(running, name), "saved": partial(lambda n: running(n).get_state(), name)},
        then=lambda batch: batch.step(batch.mask.argmax(axis=1)),
        stores="saved",
        slow=bool(name),
    )
add(
    "envs.GridWorld",
    {"layout": ["S.+", ".#-"], "exits": {"+": 1.0}, "traps": {"-": -1.0}, "step_reward": -1.0}
    | {"slip": 0.25, "time_limit": 9},
    then=solved,
)
add("envs.GridWorld.arrows", {"self": envs.GridWorld(["S.G"]), "policy": POLICY})
add("envs.cliff four_by_three", {"slip": 0.25, "time_limit": 9})
add("envs.forest", {"ages": 3, "wait_reward": 4.0, "cut_reward": 2.0, "fire": 0.25})
add("envs.gambler", {"goal": 5, "heads": 0.25})
add("envs.random_mdp", {"num_states": 3, "num_actions": 2, "successors": 2, "seed": 0})
add(
    "envs.car_rental",
    {"max_cars": 2, "max_move": 1, "requests": (1.0, 2.0), "returns": (2.0, 1.0)}
    | {"price": 4.0, "move_cost": 1.0},
)
add(
    "envs.inventory",
    {"capacity": 3, "max_order": 2, "demand": 1.0, "price": 4.0, "unit_cost": 2.0}
    | {"order_cost": 1.0, "holding_cost": 0.25},
)


def values_of(schedule):
    return [schedule(time) for time in (0, 1, 2**62)]


add("schedules.linear exponential", {"start": 1.0, "end": 0.5, "steps": 4}, then=values_of)
add("schedules.power", {"start": 1.0, "exponent": 0.5, "visits": 4}, then=values_of)
add("schedules.lookup", {"values": START, "by": "episodes"}, then=values_of)
add("schedules.Schedule", vars(schedules.power(steps=4)), then=values_of)
