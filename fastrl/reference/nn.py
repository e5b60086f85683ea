"""A perceptron and Adam. Weights are [W, b, W, b, ...], each W being (outputs, inputs)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

_FUNCTIONS: dict[str, Any] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "fourier": np.sin,
}
# Each in terms of the function's value. Fourier features do not learn.
_DERIVATIVES = {"relu": lambda y: y > 0, "tanh": lambda y: 1 - y * y, "fourier": lambda y: 0}


def activations(
    weights: list[Array], x: Array, activation: str = "relu", layer_norm: bool = False
) -> list[Array]:
    """The input, each hidden layer's values, and the output."""
    values = [x]
    for W, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        z = values[-1] @ W.T + b
        values.append(_FUNCTIONS[activation](_standardised(z)[0] if layer_norm else z))
    return [*values, values[-1] @ weights[-2].T + weights[-1]]


def _standardised(z: Array) -> tuple[Array, Array]:
    deviation = np.sqrt(z.var(1, keepdims=True) + 1e-5)
    return (z - z.mean(1, keepdims=True)) / deviation, deviation


def layer_slopes(
    weights: list[Array],
    values: list[Array],
    slopes: Array,
    activation: str = "relu",
    layer_norm: bool = False,
) -> list[Array]:
    """The gradient of sum(slopes * output) at each layer's W x + b, given the `activations`."""
    found = [slopes]
    for layer in range(len(weights) // 2 - 1, 0, -1):
        d = found[0] @ weights[2 * layer] * _DERIVATIVES[activation](values[layer])
        if layer_norm:
            W, b = weights[2 * layer - 2 : 2 * layer]
            y, deviation = _standardised(values[layer - 1] @ W.T + b)
            d = (d - d.mean(1, keepdims=True) - y * (d * y).mean(1, keepdims=True)) / deviation
        found.insert(0, d)
    return found


def backpropagate(
    weights: list[Array],
    values: list[Array],
    slopes: Array,
    activation: str = "relu",
    layer_norm: bool = False,
) -> list[Array]:
    """The same gradient with respect to the weights."""
    pairs = zip(
        values[:-1], layer_slopes(weights, values, slopes, activation, layer_norm), strict=True
    )
    return [part for x, d in pairs for part in (d.T @ x, d.sum(0))]


def tangent(
    weights: list[Array], values: list[Array], direction: list[Array], activation: str = "relu"
) -> Array:
    """The rate at which the output changes as the weights move in `direction`."""
    rate = np.zeros_like(values[0])
    for layer in range(len(weights) // 2):
        if layer:
            rate = rate * _DERIVATIVES[activation](values[layer])
        dW, db = direction[2 * layer : 2 * layer + 2]
        rate = rate @ weights[2 * layer].T + values[layer] @ dW.T + db
    return rate


def convolve(weights: list[Array], layers: Sequence[Sequence[int]], x: Array) -> list[Array]:
    """The images, (batch, channels, height, width), and each convolution's values after ReLU.

    A layer is (filters, size, stride, padding), and its W is (filters, channels, size, size).
    """
    values = [x]
    for W, b, layer in zip(weights[::2], weights[1::2], layers, strict=True):
        z = np.einsum("bcyxij,fcij->bfyx", _patches(values[-1], *layer[1:]), W, optimize=True)
        values.append(np.maximum(z + b[:, None, None], 0))
    return values


def _patches(x: Array, size: int, stride: int, padding: int) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def convolve_back(
    weights: list[Array], layers: Sequence[Sequence[int]], values: list[Array], slopes: Array
) -> tuple[list[Array], Array]:
    """The gradient of sum(slopes * values[-1]) with respect to the weights, and to the images."""
    gradient: list[Array] = []
    for index, (_, size, stride, padding) in reversed(list(enumerate(layers))):
        x, y = values[index : index + 2]
        d = slopes.reshape(y.shape) * (y > 0)
        dW = np.einsum("bcyxij,bfyx->fcij", _patches(x, size, stride, padding), d, optimize=True)
        gradient = [dW, d.sum((0, 2, 3)), *gradient]
        (height, width), (rows, columns) = x.shape[2:], y.shape[2:]
        padded = np.zeros((*x.shape[:2], height + 2 * padding, width + 2 * padding), d.dtype)
        for i, j in np.ndindex(size, size):
            part = np.einsum("bfyx,fc->bcyx", d, weights[2 * index][..., i, j], optimize=True)
            padded[:, :, i::stride, j::stride][:, :, :rows, :columns] += part
        slopes = padded[:, :, padding : padding + height, padding : padding + width]
    return gradient, slopes


class Adam:
    """Moves `weights` in place, against gradients that are clipped to `max_norm` together."""

    def __init__(self, weights: list[Array], epsilon: float, max_norm: float | None) -> None:
        self.weights, self.epsilon, self.max_norm = weights, epsilon, max_norm or np.inf
        self.means = [np.zeros_like(w) for w in weights]
        self.mean_squares = [np.zeros_like(w) for w in weights]
        self.steps = 0

    def step(self, gradient: list[Array], learning_rate: float) -> None:
        norm = float(np.sqrt(sum(np.vdot(g, g) for g in gradient)))
        scale = min(1.0, self.max_norm / (norm + 1e-6))
        self.steps += 1
        size = learning_rate / (1 - 0.9**self.steps)
        for w, g, m, v in zip(self.weights, gradient, self.means, self.mean_squares, strict=True):
            m += 0.1 * (scale * g - m)
            v += 0.001 * ((scale * g) ** 2 - v)
            w -= size * m / (np.sqrt(v / (1 - 0.999**self.steps)) + self.epsilon)
