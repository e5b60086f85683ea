from functools import partial

import numpy as np

from fastrl import deep

from . import add, add_checkpoint
from .planning import MDP

SHARED = {"env": MDP, "discount": 0.5, "num_envs": 2, "rollout_steps": 4, "epochs": 2}
SHARED |= {"batch_size": 4, "hidden": (8,), "critic_hidden": (4,), "activation": "tanh"}
SHARED |= {"learning_rate": 2.0**-10, "trace_decay": 0.75, "entropy_bonus": 0.125}
SHARED |= {"initial_deviation": 0.5, "adam_epsilon": 2.0**-20, "time_limit": 7, "seed": 0}
SHARED |= {"scale_observations": True, "scale_rewards": True, "scale_actions": True}
OPTIONS = {
    "PPO": SHARED | {"clip": 0.25, "value_weight": 0.5, "max_gradient_norm": 1.0, "target_kl": 0.5},
    "TRPO": SHARED | {"kl": 2.0**-6, "conjugate_steps": 3, "damping": 0.125, "line_search": True},
}


def learned(agent):
    return agent.learn(20), agent.value(1)


def agent(name):
    return getattr(deep, name)(**OPTIONS[name]).learn(20)


for name, options in OPTIONS.items():
    add(f"deep.{name}", options, then=learned, work="epochs conjugate_steps")
    add_checkpoint(f"deep.{name}", partial(agent, name), learned, env=MDP)

AGENT = {"self": partial(agent, "PPO")}
add("deep.PPO.act", AGENT | {"obs": 1, "mask": np.array([True, True])})
add("deep.PPO.export", AGENT, then=lambda policy: policy(1))
add("deep.PPO.value", AGENT | {"obs": 1})
add(
    "deep.PPO.learn",
    AGENT | {"steps": 9},
    then=learned,
    large=lambda long: {"steps": 10**12 if long else 10**3},
    work="steps",
)
