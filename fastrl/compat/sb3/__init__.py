"""Replay buffers for Stable-Baselines3's `replay_buffer_class=`, and a prioritized DQN."""

from fastrl._base.public import publish
from fastrl.compat.sb3._buffer import ReplayBuffer
from fastrl.compat.sb3._prioritized import (
    PrioritizedDQN,
    PrioritizedReplayBuffer,
    PrioritizedSamples,
)

__all__ = ["PrioritizedDQN", "PrioritizedReplayBuffer", "PrioritizedSamples", "ReplayBuffer"]
publish(__name__)
