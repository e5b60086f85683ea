"""Replay buffers."""

from fastrl.replay._batch import Batch
from fastrl.replay._buffer import ReplayBuffer

__all__ = ["Batch", "ReplayBuffer"]
