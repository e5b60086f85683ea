"""Reads a policy's PyTorch modules, and runs them on the kernels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from fastrl._base.arrays import Float32s
from fastrl._core.borrowed import Activation, Borrowed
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
    return np.asarray(values.numpy(force=True) if hasattr(values, "numpy") else values, np.float32)


def draw(method: Any, *shape: int) -> Float32s:
    """Noise from PyTorch's generator, just as the original draws it, so a seed means the same."""
    noise = np.empty(shape, np.float32)
    method(torch.from_numpy(noise))
    return noise


def layers_of(sequence: Any) -> list[Any]:
    require_one_of(sequence, [nn.Sequential], "a network")
    return list(sequence)


class Stack(NamedTuple):
    """The modules that make up one of a policy's networks."""

    owner: Any
    extractor: Any
    hidden: list[Any]  # A linear layer and an activation in turn.
    heads: list[Any]

    @classmethod
    def of(cls, owner: Any, modules: list[Any]) -> "Stack":
        return cls(owner, owner.features_extractor, modules[:-1], modules[-1:])


class Observations:
    """Lays observations out as rows of entries, in the order of a feature extractor."""

    def __init__(self, space: Any) -> None:
        self.keys = list(space.spaces) if isinstance(space, spaces.Dict) else None
        self._parts = [space[key] for key in self.keys] if self.keys else [space]

    def rows(self, batch: Any) -> Float32s:
        if self.keys:
            return np.concatenate([_flattened(batch[key]) for key in self.keys], axis=1)
        return _flattened(batch)

    def inputs(self, normalize_images: bool, actions: int) -> Inputs:
        """What makes a network's input of such rows, with a critic's `actions` after them."""
        counts: list[int] = []
        scales: list[float] = []
        for part in self._parts:
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
                counts += np.ravel(
                    part.n if isinstance(part, spaces.Discrete) else part.nvec
                ).tolist()
            else:
                require(isinstance(part, spaces.Box | spaces.MultiBinary), f"it observes a {part}")
                counts += [0] * math.prod(part.shape)
            scale = 1 / 255 if normalize_images and is_image_space(part) else 1
            scales += [scale] * (len(counts) - len(scales))
        inputs = Inputs(counts + [0] * actions)
        inputs.scale[: len(scales)] = scales
        return inputs

    def require_flattened(self, extractor: Any) -> None:
        require_stock(extractor, CombinedExtractor if self.keys else FlattenExtractor)
        if self.keys:
            require(list(extractor.extractors) == self.keys, "its feature extractor has other keys")
        for part in extractor.extractors.values() if self.keys else [extractor.flatten]:
            require_one_of(part, [nn.Flatten], "a feature extractor")


def _flattened(batch: Any) -> Float32s:
    rows = floats(batch)
    return rows if rows.ndim == 2 else rows.reshape(len(rows), math.prod(rows.shape[1:]))


class Layers:
    """Linear layers with one kind of activation after each, and then `heads` side by side."""

    def __init__(self, inputs: int, hidden: Sequence[Any], heads: Sequence[Any]) -> None:
        require(len(hidden) % 2 == 0, "its layers and activations do not alternate")
        self.activation, self.depth = _activation_of(hidden[1::2]), len(hidden) // 2
        self.parameters: list[Any] = []
        for index, layer in enumerate([*hidden[::2], *heads]):
            require_one_of(layer, [nn.Linear], "a layer")
            for tensor in layer.weight, layer.bias:
                require_plain(tensor)
                self.parameters.append(tensor)
            outputs = layer.bias.numel()
            fits = layer.weight.shape == (outputs, inputs) and layer.bias.ndim == 1
            require(fits and outputs, "its layers' sizes do not fit together")
            inputs = outputs if index < self.depth else inputs
        self.outputs = sum(head.bias.numel() for head in heads)
        self.design = self.activation, self.depth, [tensor.shape for tensor in self.parameters]


class Network:
    """Some layers on the kernels, with those of their target network if there is one.

    Attributes:
        gradients: For each parameter, the tensor that a backward pass fills.
        core: For updates, as it keeps its activations from one call to the next.
        evaluate: Maps rows to outputs, and may be called at any time from any thread.
    """

    def __init__(
        self, inputs: Inputs, actions: int, own: Layers, target: Layers | None = None
    ) -> None:
        require(not target or target.design == own.design, "a target differs from its network")
        self.gradients = {parameter: torch.empty_like(parameter) for parameter in own.parameters}
        tensors = own.parameters, self.gradients.values(), target.parameters if target else []
        values, gradients, targets = (list(map(floats, each)) for each in tensors)
        given = inputs, values, gradients, targets, own.depth, own.activation, actions
        self.core, self.evaluate = Borrowed(*given), Borrowed(*given).evaluate


def _activation_of(modules: Sequence[Any]) -> Activation:
    for module in modules:
        require_one_of(module, _ACTIVATIONS, "an activation")
        slopes = getattr(module, "alpha", 1), getattr(module, "negative_slope", 0.01)
        require(slopes == (1, 0.01), f"an activation is {module}")
    kinds = set(map(type, modules)) or {nn.ReLU}
    require(len(kinds) == 1, "a network has activations of several kinds")
    return _ACTIVATIONS[kinds.pop()]
