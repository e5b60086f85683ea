"""What needs PyTorch is held to the promises in tests/deep."""

from functools import partial

import numpy as np

from fastrl import deep

from . import add, add_checkpoint
from .planning import MDP

OPTIONS = {"env": MDP, "discount": 0.5, "hidden": (8,), "seed": 0, "time_limit": 7}
OPTIONS |= {"learning_rate": 2.0**-10, "epsilon": 0.25, "batch_size": 4, "capacity": 16}
OPTIONS |= {"learning_starts": 5, "train_every": 2, "gradient_steps": 1, "target_every": 4}
OPTIONS |= {"loss": "squared", "max_gradient_norm": 1.0, "adam_epsilon": 2.0**-20, "double": True}
OPTIONS |= {"n_step": 2, "prioritized": True, "alpha": 0.5, "beta": 0.5, "reward_clip": 1.0}
OPTIONS |= {"num_envs": 2, "scale_observations": True, "scale_rewards": True}


def learned(agent):
    return agent.learn(20), agent.network.weights


def agent():
    return deep.DQN(**OPTIONS).learn(20)


# Until an update, the loss is NaN.
PERIODS = "learning_starts train_every gradient_steps"
add("deep.DQN", OPTIONS, then=learned, stores=PERIODS, work="gradient_steps")
add_checkpoint("deep.DQN", partial(agent), learned, env=MDP)

AGENT = {"self": partial(agent)}
add(
    "deep.DQN.learn",
    AGENT | {"steps": 9},
    then=learned,
    large=lambda long: {"steps": 10**12 if long else 10**3},
    work="steps",
)
add("deep.DQN.update", AGENT)
add("deep.DQN.act", AGENT | {"obs": 1, "mask": np.array([True, True])})
add("deep.DQN.q_values", AGENT | {"obs": 1})
add("deep.DQN.evaluate", AGENT | {"episodes": 2, "time_limit": 5, "seed": 1}, work="time_limit")
add("deep.DQN.export", AGENT, then=lambda policy: policy(1))

LOG = {"obs": np.array([0, 1]), "action": np.array([1, 0]), "reward": np.array([0.5, 1])}
LOG |= {"next_obs": np.array([1, 0]), "next_mask": np.ones((2, 2), bool)}
LOG |= {"terminated": np.array([False, True]), "truncated": np.array([False, False])}
add(
    "deep.DQN.add_log", {"self": partial(deep.DQN, **OPTIONS | {"num_envs": 1})} | LOG, then=learned
)
