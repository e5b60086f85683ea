"""How an observation gets from an environment to the buffer, and from there to a network."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl.deep._images import is_binary
from fastrl.envs import Box, Environment
from fastrl.nn import Convolutions
from fastrl.nn.internal import finite_float32

_MAX_STATES = 2**24  # The integers that float32 holds.


class Observations:
    """The buffer holds an observation's entries in `shape` and `dtype`, after adding `offsets`.

    A network takes them as float32 of `input_shape`: as they are, or one-hot if they are discrete
    and so have `counts`. With `keep_shape`, a Gymnasium Box keeps its shape, and bytes stay bytes.
    If it is an image of bytes or booleans, `brightest` is the most that a pixel can be, and else 0.
    Under `convolutions` only a binary image has that, as any other is standardised by channel.
    With `precise`, quantities that float32 might round stay in float64, until they are centred.
    """

    def __init__(
        self,
        env: Environment,
        *,
        keep_shape: bool,
        precise: bool = False,
        convolutions: Convolutions | None = None,
    ) -> None:
        self._env, space, self.convolutions = env, env.observations, convolutions
        self.shape: tuple[int, ...] = (space.size,)
        self.offsets = np.zeros(space.size)
        self.counts = () if isinstance(space, Box) else space.counts
        self.dtype: np.dtype[Any] = np.dtype(
            np.float64 if precise and not self.counts else np.float32
        )
        self.bounds = (space.low, space.high) if isinstance(space, Box) else None
        self.brightest = 0
        self.given_shape = self.shape
        self._has_parts = env._observation_codec is not None

        if (codec := env._observation_codec) and codec.is_box:
            box = codec.given
            self.given_shape, self.bounds = box.shape, (box.low.ravel(), box.high.ravel())
            self._has_parts = False
            if self.counts:  # A small Box of integers holds quantities, not categories.
                self.counts, self.offsets = (), box.low.ravel().astype(np.float64)
            rounds = not np.can_cast(box.dtype, np.float32)
            self.dtype = np.dtype(np.float64 if precise and rounds else np.float32)
            in_bytes = box.dtype in (np.uint8, bool)
            if convolutions:
                self.brightest = int(is_binary(env))
            elif in_bytes and len(box.shape) > 1:
                self.brightest = max(int(box.high.max()), 1)
            if keep_shape and box.shape:
                self.shape = box.shape
                self.dtype = np.dtype(np.uint8) if in_bytes else self.dtype
        if sum(self.counts) > _MAX_STATES:
            raise ValueError(f"env: {space} has too many values for a one-hot input")
        self.input_shape = (sum(self.counts),) if self.counts else self.shape

    def match(self, env: Environment) -> bool:
        """Whether the observations of `env` would reach the network as these do."""
        other = Observations(env, keep_shape=False)
        return other.counts == self.counts and np.array_equal(other.offsets, self.offsets)

    def checked(self, name: str, obs: Any) -> NDArray[Any]:
        """Entries as floats, with the precision that the buffer would give them."""
        rounded = finite_float32(name, obs)
        return checks.floats(name, obs) if self.dtype == np.float64 else rounded

    def stored(self, name: str, entries: NDArray[Any]) -> NDArray[Any]:
        """Rows of an environment's entries, in the buffer's shape and precision."""
        return self.checked(name, entries + self.offsets).reshape(-1, *self.shape)

    def from_copies(self, entries: NDArray[Any]) -> NDArray[Any]:
        """A network's input for the observations of environment copies, (copies, entries)."""
        return self.inputs(self.stored("obs", entries))

    def from_user(self, obs: Any) -> tuple[NDArray[Any], tuple[int, ...]]:
        """A network's input for one observation, or an array of them, and its leading axes."""
        if self.counts or (self._has_parts and isinstance(obs, dict | tuple)):
            return self.from_copies(self._env.encode_observation(obs)[None]), ()
        values, size = self.checked("obs", obs), len(self.offsets)
        for shape in self.given_shape, (size,), ():
            leading = values.shape[: max(values.ndim - len(shape), 0)]
            if values.shape == leading + shape and math.prod(shape) == size:
                return values.reshape(-1, *self.shape), leading
        raise ValueError(f"obs: must have shape {self.given_shape}, not {values.shape}")

    def from_bytes(self, entries: NDArray[np.uint8]) -> NDArray[Any]:
        """What the buffer holds, (B, *shape), from the kernel's view of it."""
        return entries.view(self.dtype).reshape(-1, *self.shape)

    def inputs(self, stored: NDArray[Any]) -> NDArray[Any]:
        """A network's input, but for the dtype, for an array of what the buffer holds."""
        if not self.counts:
            return stored
        in_range = (stored >= 0) & (stored < self.counts)
        checks.require("obs", stored, in_range, f"must belong to {self._env.observations}")
        columns = stored.astype(np.int64) + np.cumsum([0, *self.counts[:-1]])
        one_hot = np.zeros(stored.shape[:-1] + self.input_shape, np.float32)
        np.put_along_axis(one_hot, columns, 1, axis=-1)
        return one_hot
