"""Replay buffers."""

from fastrl.replay._batch import Batch
from fastrl.replay._buffer import PrioritizedReplayBuffer, ReplayBuffer

__all__ = ["Batch", "PrioritizedReplayBuffer", "ReplayBuffer"]
