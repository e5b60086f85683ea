"""Replay buffers for Stable-Baselines3's `replay_buffer_class=`, and a prioritized DQN."""

from fastrl._base.public import publish
from fastrl.compat.sb3._buffers import PrioritizedReplayBuffer, PrioritizedSamples, ReplayBuffer
from fastrl.compat.sb3._prioritized_dqn import PrioritizedDQN

__all__ = ["PrioritizedDQN", "PrioritizedReplayBuffer", "PrioritizedSamples", "ReplayBuffer"]
publish(__name__)
