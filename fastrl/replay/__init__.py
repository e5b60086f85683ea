"""Replay buffers."""

from fastrl._base.public import publish
from fastrl.replay._batch import Batch
from fastrl.replay._buffer import PrioritizedReplayBuffer, ReplayBuffer

__all__ = ["Batch", "PrioritizedReplayBuffer", "ReplayBuffer"]
publish(__name__)
