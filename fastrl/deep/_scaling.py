"""Between the user's units and a network's, by the measures of csrc/deep/off_policy/units.h."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Float32s
from fastrl._core import deep, nn
from fastrl._learning import NEVER, State
from fastrl.deep._observations import Observations
from fastrl.nn.internal import kernel_of

if TYPE_CHECKING:
    import torch

SWITCHES = "scale_observations", "scale_rewards"


class Scaling:
    """Action values are `kernel.value * network(inputs(obs))`.

    Attributes:
        kernel: Its `inputs` do for a compiled perceptron what `inputs` does here.
        switches: The values of `SWITCHES`.
    """

    def __init__(self, seen: Observations, switches: list[bool], white: float) -> None:
        """Pixels are not standardised, but scaled so that the brightest possible is `white`."""
        self._seen, self._white = seen, white
        convolutions = kernel_of(seen.convolutions)
        self.kernel = deep.Units(seen.offsets, seen.dtype.itemsize, seen.counts, convolutions)
        inputs = self.kernel.inputs
        self._centre, self._scale = (a.reshape(seen.shape) for a in (inputs.centre, inputs.scale))
        self._switch(*switches)

    def _switch(self, observations: bool, rewards: bool) -> None:
        self.switches, brightest = [observations, rewards], self._seen.brightest
        self._changes_inputs = observations and not self._seen.counts and brightest != self._white
        self.kernel.measures_observations = self._changes_inputs and not brightest
        self.kernel.measures_rewards = rewards
        self._scale[...] = np.float32(self._white / brightest if observations and brightest else 1)

    def turn_off(self) -> None:
        self._switch(False, False)
        kernel, self._centre[...] = self.kernel, 0
        kernel.inputs.limit, kernel.inputs.moments.count, kernel.rewarded = np.inf, 0, 0

    def folded(self, weights: list[Float32s]) -> list[Float32s]:
        """A perceptron's weights in the user's units. They cannot clip its inputs."""
        layers = [array.astype(np.float64) for array in weights]
        with np.errstate(all="ignore"):  # A network that has diverged can still be looked at.
            if self._changes_inputs:
                centre, scale = self._of_first_layer()
                layers[0] *= scale
                layers[1] -= (layers[0] * centre).reshape(len(layers[0]), -1).sum(1)
            layers[-2:] = (array * self.kernel.value for array in layers[-2:])
            return [array.astype(np.float32) for array in layers]

    def _of_first_layer(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The centre and the scale of what each of its weights multiplies."""
        if not (convolutions := self._seen.convolutions):
            return self._centre, self._scale
        if convolutions.layers[0][-1] and self._centre.any():
            raise ValueError(
                "weights: have no equal in your units, as the first convolution pads images that"
                " have been centred; use to_torch(), export() or scale_observations=False"
            )
        corner = (0, 0, ...) if convolutions.channels == "last" else (..., 0, 0)
        return self._centre[corner][..., None, None], self._scale[corner][..., None, None]

    def inputs(self, obs: NDArray[Any]) -> NDArray[Any]:
        """What the network takes for a batch of observations, which are one-hot if discrete."""
        if not self._changes_inputs:
            return obs
        limit = self.kernel.inputs.limit
        return ((obs - self._centre) * self._scale).clip(-limit, limit).astype(np.float32)

    def for_entries(self) -> nn.Inputs:
        """A copy of `kernel.inputs` that takes an environment's entries, before any offsets."""
        ours = self.kernel.inputs
        copy = nn.Inputs(ours.counts)
        copy.centre[:], copy.scale[:] = ours.centre - self._seen.offsets, ours.scale
        copy.limit = ours.limit
        return copy

    def around(self, network: Iterable[torch.nn.Module]) -> torch.nn.Sequential:
        """A network's layers, between others that take and give the user's units."""
        import torch

        from fastrl.deep.layers import Rescale

        layers = list(network)
        if self._changes_inputs:
            limit, precise = self.kernel.inputs.limit, self._seen.dtype == np.float64
            layers.insert(0, Rescale(self._centre, self._scale, limit, precise=precise))
        if self.kernel.measures_rewards:
            layers.append(Rescale(0, self.kernel.value))
        return torch.nn.Sequential(*layers)

    def get_state(self) -> State:
        kernel = self.kernel
        sums = kernel.inputs.moments.count, kernel.squares, kernel.rewarded, kernel.horizons
        return {name: array.copy() for name, array in self._arrays().items()} | {
            "switches": np.array(self.switches),
            "sums": np.array(sums),
            "largest": np.array([kernel.largest, kernel.second_largest]),
            "first_unmeasured": np.array(kernel.first_unmeasured),
        }

    def set_state(self, saved: State) -> None:
        """Saved weights only have meaning in their own units. Older files scaled nothing."""
        if not saved:
            return self._switch(False, False)
        self._switch(*map(bool, saved["switches"]))
        kernel, inputs = self.kernel, self.kernel.inputs
        sums = [checks.number("sums", total, 0) for total in saved["sums"]]
        inputs.moments.count, kernel.squares, kernel.rewarded, kernel.horizons = sums
        sizes = saved.get("largest", (0, 0))
        kernel.largest, kernel.second_largest = (checks.number("largest", x, 0) for x in sizes)
        kernel.first_unmeasured = checks.integer("id", saved["first_unmeasured"].item(), 0, NEVER)
        if inputs.moments.count:
            inputs.standardise()  # For its limit.
        for name, array in self._arrays().items():
            array[:] = checks.finite(name, saved[name]).reshape(array.shape)
        if (inputs.moments.spread < 0).any() or not kernel.value > 0:
            raise ValueError("no observations and rewards have its moments")

    def _arrays(self) -> State:
        inputs = self.kernel.inputs
        moments = {"mean": inputs.moments.mean, "spread": inputs.moments.spread}
        return {"centre": inputs.centre, "scale": inputs.scale, **moments}
