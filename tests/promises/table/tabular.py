from functools import partial

import numpy as np

from fastrl import schedules, tabular

from . import add, add_checkpoint, numbers
from .planning import LINES, MDP, POLICY, REWARDS, SIZES, START, shuffled_lines, solved

LEARNING = {"env": MDP, "discount": 0.5, "time_limit": 7, "seed": 0}
STEPPING, TRACES = {"learning_rate": 0.5}, {"trace_decay": 0.5, "trace": "accumulating"}
EXPLORING = {"epsilon": START, "temperature": 0.5, "exploration": tabular.Optimism(2.0, 1)}
LEARNERS = {
    "QLearning": STEPPING | {"initial": REWARDS, "epsilon": 0.25},
    "SARSA": STEPPING | TRACES,
    "ExpectedSARSA": STEPPING | EXPLORING,
    "DoubleQLearning": {"learning_rate": schedules.power(visits=2)},
    "DynaQ": {"planning_steps": 2},
    "PrioritizedSweeping": {"planning_steps": 2, "threshold": 2.0**-20},
    "ActiveADP": {"solve_every": 2, "threshold": 2.0**-20},
    "TD": STEPPING | TRACES | {"policy": POLICY, "initial": numbers(3)},
    "MonteCarlo": {"policy": np.full((3, 2), 0.5)},
    "PassiveADP": {"policy": POLICY},
}


def learned(agent):
    return agent.learn(30)


def agent(name, **changes):
    return learned(getattr(tabular, name)(**LEARNING | LEARNERS[name] | changes))


for name, options in LEARNERS.items():
    add(f"tabular.{name}", LEARNING | options, then=learned, work="planning_steps")
    add(
        f"tabular.{name}.learn",
        {"self": partial(agent, name), "steps": 9}
        | ({"episodes": 2, "every": 4} if name == "TD" else {}),
        large=lambda long: {"steps": 10**12 if long else 10**4, "episodes": None},
        work="steps",
    )
    add_checkpoint(f"tabular.{name}", partial(agent, name), learned, env=MDP)

MASK = np.array([True, True])
ACTING = {"self": partial(agent, "SARSA"), "obs": 1}
PERCEPT = ACTING | {"action": 0, "reward": 1.0, "next_obs": 1, "terminated": False}
add("tabular.SARSA.act", ACTING | {"mask": MASK})
add("tabular.SARSA.observe", PERCEPT | {"truncated": False, "next_mask": MASK, "next_action": 1})
add("tabular.SARSA.act", ACTING, per_step=True)
add("tabular.SARSA.observe", PERCEPT, per_step=True)
add("tabular.SARSA.index", ACTING)
for name in "SARSA", "MonteCarlo":
    PLAYING = {"self": partial(agent, name), "episodes": 2, "time_limit": 5, "seed": 1}
    add(f"tabular.{name}.evaluate", PLAYING, work="time_limit")
add(
    "tabular.estimate_mdp",
    LINES | SIZES | {"truncated": np.zeros(5, bool), "unvisited": REWARDS},
    then=solved,
    large=lambda long: shuffled_lines(long) | {"truncated": None, "unvisited": None},
)
