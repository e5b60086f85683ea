"""Records calls of a few of NumPy's functions, as a PyTorch module or as an ONNX model.

Each graph computes in one floating type, `real`, except for the network, which is float32.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastrl.nn import Convolutions, Perceptron
from fastrl.nn.internal import convolutions_of

# The functions that work entry by entry, with their names in PyTorch and in ONNX.
_ELEMENTWISE = {
    "add": ("add", "Add"),
    "subtract": ("sub", "Sub"),
    "multiply": ("mul", "Mul"),
    "floor_divide": ("floor_divide", "Div"),  # Only of integers from 0.
    "remainder": ("remainder", "Mod"),
    "minimum": ("minimum", "Min"),
    "maximum": ("maximum", "Max"),
    "equal": ("eq", "Equal"),
    "greater": ("gt", "Greater"),
    "greater_equal": ("ge", "GreaterOrEqual"),
    "rint": ("round", "Round"),
    "tanh": ("tanh", "Tanh"),
    "where": ("where", "Where"),
}
_ONNX_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "fourier": "Sin"}
_ONNX_OPSET = 17


class TorchGraph:
    """Its module names nothing of fastrl's, and so unpickles and compiles without it."""

    def __init__(self, real: np.dtype[Any]) -> None:
        import torch

        self._torch, self._real = torch, real
        self._root, self._graph = torch.nn.Module(), torch.fx.Graph()
        self._numbers = itertools.count()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._call, getattr(self._torch, _ELEMENTWISE[name][0]))

    def input(self, name: str, dtype: Any, width: int) -> Any:
        return self._graph.placeholder(name)

    def take(self, x: Any, columns: Any, axis: int) -> Any:
        index = (slice(None),) * axis + (self._operand(columns),)
        return self._graph.call_function(operator.getitem, (x, index))

    def argmax(self, x: Any, axis: int) -> Any:
        return self._call(self._torch.argmax, x, dim=axis)

    def sum(self, x: Any, axis: int) -> Any:
        return self._call(self._torch.sum, x, dim=axis)

    def trunc(self, x: Any) -> Any:
        return self._call(self._torch.trunc, x)

    def concatenate(self, parts: list[Any], axis: int) -> Any:
        return self._graph.call_function(self._torch.cat, (parts, axis))

    def astype(self, x: Any, dtype: Any) -> Any:
        return self._graph.call_method("to", (x, getattr(self._torch, np.dtype(dtype).name)))

    def network(self, network: Perceptron, x: Any) -> Any:
        self._root.network = layers = network.to_torch()
        if convolutions := convolutions_of(network.sizes):
            shape, axes = _image_axes(convolutions)
            x = self._graph.call_method("reshape", (x, shape))
            x = self._graph.call_method("permute", (x, axes))
        for i, layer in enumerate(layers):
            if type(layer).__module__.startswith("torch."):
                x = self._graph.call_module(f"network.{i}", (x,))
            elif network.activation == "fourier":
                x = self._call(self._torch.sin, x)
        return x

    def finish(self, action: Any) -> Any:
        self._graph.output(action)
        return self._torch.fx.GraphModule(self._root, self._graph, "Policy").requires_grad_(False)

    def _call(self, function: Any, *operands: Any, **options: Any) -> Any:
        return self._graph.call_function(function, tuple(map(self._operand, operands)), options)

    def _operand(self, value: Any) -> Any:
        if isinstance(value, self._torch.fx.Node):
            return value
        name = f"constant_{next(self._numbers)}"
        self._root.register_buffer(name, self._torch.tensor(_constant(value, self._real)))
        return self._graph.get_attr(name)


class OnnxGraph:
    """Its values are names."""

    def __init__(self, real: np.dtype[Any]) -> None:
        import onnx

        self._onnx, self._real = onnx, real
        self._inputs: list[Any] = []
        self._constants: list[Any] = []
        self._nodes: list[Any] = []

    def __getattr__(self, name: str) -> Callable[..., str]:
        return functools.partial(self._call, _ELEMENTWISE[name][1])

    def input(self, name: str, dtype: Any, width: int) -> str:
        self._inputs.append(self._rows(name, dtype, width))
        return name

    def take(self, x: str, columns: Any, axis: int) -> str:
        return self._call("Gather", x, columns, axis=axis)

    def argmax(self, x: str, axis: int) -> str:
        return self._call("ArgMax", x, axis=axis, keepdims=0)

    def sum(self, x: str, axis: int) -> str:
        return self._call("ReduceSum", x, [axis], keepdims=0)

    def trunc(self, x: str) -> str:
        return self.astype(self.astype(x, np.int64), self._real)

    def concatenate(self, parts: list[str], axis: int) -> str:
        return self._call("Concat", *parts, axis=axis)

    def astype(self, x: str, dtype: Any) -> str:
        return self._call("Cast", x, to=self._type(dtype))

    def network(self, network: Perceptron, x: str) -> str:
        weights = network.weights
        if convolutions := convolutions_of(network.sizes):
            shape, axes = _image_axes(convolutions)
            x = self._call("Transpose", self._call("Reshape", x, shape), perm=axes)
            for *_, stride, padding in convolutions.layers:
                weight, bias, *weights = weights
                x = self._call("Conv", x, weight, bias, strides=[stride] * 2, pads=[padding] * 4)
                x = self._call("Relu", x)
            x = self._call("Flatten", x)
        for i in range(0, len(weights), 2):
            x = self._call(_ONNX_ACTIVATIONS[network.activation], x) if i else x
            x = self._call("Gemm", x, weights[i], weights[i + 1], transB=1)
        return x

    def finish(self, action: str, dtype: Any, width: int) -> bytes:
        helper = self._onnx.helper
        nodes = [*self._nodes, helper.make_node("Identity", [action], ["action"])]
        outputs = [self._rows("action", dtype, width)]
        graph = helper.make_graph(nodes, "policy", self._inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", _ONNX_OPSET)]
        # This picks the oldest file format that the operators allow, so that old runtimes read it.
        model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="fastrl")
        return model.SerializeToString()

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _rows(self, name: str, dtype: Any, width: int) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["batch", width])

    def _call(self, operation: str, *operands: Any, **options: Any) -> str:
        names, result = list(map(self._operand, operands)), f"{operation}_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operation, names, [result], **options))
        return result

    def _operand(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._constants)}"
        self._constants.append(
            self._onnx.numpy_helper.from_array(_constant(value, self._real), name)
        )
        return name


def _image_axes(convolutions: Convolutions) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape that makes rows into images, and the order of axes that puts channels first."""
    if len(convolutions.shape) == 2:
        return (-1, 1, *convolutions.shape), (0, 1, 2, 3)
    axes = (0, 3, 1, 2) if convolutions.channels == "last" else (0, 1, 2, 3)
    return (-1, *convolutions.shape), axes


def _constant(value: Any, real: np.dtype[Any]) -> Any:
    array = np.asarray(value)
    return array.astype(real) if array.dtype == np.float64 else array
