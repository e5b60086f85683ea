"""Reads a policy's PyTorch modules, and runs them on the kernels."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from fastrl._base.arrays import Float32s
from fastrl._core.mirror import Activation, Mirror
from fastrl._core.nn import Inputs
from fastrl.compat.sb3._stock import require, require_one_of, require_plain, require_stock

_ACTIVATIONS = {
    nn.ReLU: Activation.relu,
    nn.Tanh: Activation.tanh,
    nn.ELU: Activation.elu,
    nn.LeakyReLU: Activation.leaky_relu,
}


def floats(values: Any) -> Float32s:
    """An array or a tensor as a float32 array, which shares its memory if it can."""
    return np.asarray(values.detach() if isinstance(values, torch.Tensor) else values, np.float32)


def draw(method: Any, *shape: int) -> Float32s:
    """Noise from PyTorch's generator, just as the original draws it, so a seed means the same."""
    return method(torch.empty(shape, dtype=torch.float32, device="cpu")).numpy()


def layers_of(sequence: Any) -> list[Any]:
    require_one_of(sequence, [nn.Sequential], "a network")
    return list(sequence)


class Observations:
    """Lays observations out as rows of entries, in the order of a feature extractor."""

    def __init__(self, space: Any) -> None:
        self.keys = list(space.spaces) if isinstance(space, spaces.Dict) else None
        self._parts = [space[key] for key in self.keys] if self.keys else [space]

    def rows(self, batch: Any) -> Float32s:
        parts = [floats(batch[key]) for key in self.keys] if self.keys else [floats(batch)]
        rows = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
        return np.concatenate(rows, axis=1) if self.keys else rows[0]

    def inputs(self, normalize_images: bool, actions: int) -> Inputs:
        """What makes a network's input of such rows, with a critic's `actions` after them."""
        counts: list[int] = []
        scales: list[float] = []
        for part in self._parts:
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
                counts += np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec).tolist()
            else:
                require(isinstance(part, spaces.Box | spaces.MultiBinary), f"it observes a {part}")
                counts += [0] * math.prod(part.shape)
            scale = 1 / 255 if normalize_images and is_image_space(part) else 1
            scales += [scale] * (len(counts) - len(scales))
        inputs = Inputs(counts + [0] * actions)
        inputs.scale[: len(scales)] = scales
        return inputs

    def require_flattened(self, extractor: Any) -> None:
        kind = CombinedExtractor if self.keys else FlattenExtractor
        require_stock(extractor, kind)
        parts = dict(extractor.extractors) if self.keys else {None: extractor.flatten}
        require(list(parts) == (self.keys or [None]), "its feature extractor has other keys")
        for part in parts.values():
            require_one_of(part, [nn.Flatten], "a feature extractor")


class Network:
    """Linear layers with one kind of activation between them.

    Attributes:
        gradients: For each parameter, the tensor that a backward pass fills.
        core: For updates, which keep its activations from one call to the next.
        evaluate: Maps rows to outputs, and may be called at any time from any thread.
    """

    def __init__(
        self, inputs: Inputs, hidden: Sequence[Any], heads: Iterable[Any], outputs: int
    ) -> None:
        """`hidden` has a linear layer and an activation in turn. `heads` make the outputs."""
        activation = _activation_of(hidden[1::2])
        require(len(hidden) % 2 == 0, "its layers and activations do not alternate")
        sizes, widths, parameters = [inputs.width], [], []
        for depth, layer in enumerate([*hidden[::2], *heads]):
            require_one_of(layer, [nn.Linear], "a layer")
            for tensor in layer.weight, layer.bias:
                require_plain(tensor)
                parameters.append(tensor)
            fits = layer.bias.ndim == 1 and layer.weight.shape == (len(layer.bias), sizes[-1])
            require(fits and len(layer.bias), "its layers' sizes do not fit together")
            (sizes if 2 * depth < len(hidden) else widths).append(len(layer.bias))
        require(sum(widths) == outputs, "its last layer does not fit the action space")

        self.parameters = parameters
        self.gradients = {parameter: torch.empty_like(parameter) for parameter in parameters}
        arrays = [(floats(tensor), floats(self.gradients[tensor])) for tensor in parameters]
        self.sizes = [*sizes, outputs]
        self.core = Mirror(self.sizes, activation, inputs, arrays)
        self.evaluate = Mirror(self.sizes, activation, inputs, arrays).evaluate


def _activation_of(modules: Sequence[Any]) -> Activation:
    for module in modules:
        require_one_of(module, _ACTIVATIONS, "an activation")
        slopes = getattr(module, "alpha", 1), getattr(module, "negative_slope", 0.01)
        require(slopes == (1, 0.01), f"an activation is {module}")
    kinds = set(map(type, modules)) or {nn.ReLU}
    require(len(kinds) == 1, "a network has activations of several kinds")
    return _ACTIVATIONS[kinds.pop()]
