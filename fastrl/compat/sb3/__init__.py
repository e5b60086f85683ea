"""Stable-Baselines3's algorithms on fastrl's kernels, replay buffers, and a prioritized DQN."""

from fastrl._base.public import publish
from fastrl.compat.sb3._buffer import ReplayBuffer
from fastrl.compat.sb3._dqn import DQN
from fastrl.compat.sb3._model import Compiled
from fastrl.compat.sb3._on_policy import A2C, PPO
from fastrl.compat.sb3._prioritized import (
    PrioritizedDQN,
    PrioritizedReplayBuffer,
    PrioritizedSamples,
)
from fastrl.compat.sb3._twin_critics import DDPG, SAC, TD3

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "Compiled",
    "PrioritizedDQN",
    "PrioritizedReplayBuffer",
    "PrioritizedSamples",
    "ReplayBuffer",
]
publish(__name__)
