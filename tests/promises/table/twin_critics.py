from functools import partial

import numpy as np

from fastrl import deep, envs

from . import add, add_checkpoint

SPACES = envs.Environment(envs.Box(-4, 4, 2), envs.Box(-2, 2))
SHARED = {"env": SPACES, "discount": 0.5, "num_envs": 1, "hidden": (8,), "critic_hidden": (4,)}
SHARED |= {"layer_norm": True, "learning_rate": 2.0**-10, "batch_size": 4, "capacity": 16}
SHARED |= {"learning_starts": 5, "train_every": 2, "gradient_steps": 1, "target_rate": 0.25}
SHARED |= {"adam_epsilon": 2.0**-20, "n_step": 2, "prioritized": True, "alpha": 0.5, "beta": 0.5}
SHARED |= {"scale_observations": True, "scale_rewards": True, "reward_clip": 1.0}
SHARED |= {"time_limit": 7, "seed": 0}
NOISES = {"exploration_noise": 0.25, "target_noise": 0.25, "target_noise_clip": 0.5}
OPTIONS = {
    "SAC": SHARED | {"temperature": 0.25, "target_entropy": -2.0},
    "TD3": SHARED | NOISES | {"policy_delay": 2, "cloning_weight": 0.5},
}
OBS = np.array([[0.5, 1], [-1, 2], [0.25, 0]])


def learned(agent):
    agent.add_log(OBS[:-1], [1, -0.5], [0.5, 2], OBS[1:])
    return agent.update(), agent.update(), agent.act(OBS[0])


def agent(name):
    made = getattr(deep, name)(**OPTIONS[name])
    learned(made)
    return made


for name, options in OPTIONS.items():
    add(f"deep.{name}", options, then=learned)
    add_checkpoint(f"deep.{name}", partial(agent, name), learned, env=SPACES)

AGENT = {"self": partial(agent, "SAC")}
add("deep.SAC.act", AGENT | {"obs": OBS[0]})
add("deep.SAC.value", AGENT | {"obs": OBS[0], "action": np.array([0.5])})
add("deep.SAC.export", AGENT, then=lambda policy: policy(OBS[0]))
