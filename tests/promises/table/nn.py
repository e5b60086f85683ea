from functools import partial

from fastrl import nn

from . import add, numbers

NETWORK = {"self": partial(nn.Perceptron, (3, 5, 2), seed=0), "x": numbers(4, 3)}
add(
    "nn.Perceptron",
    {"sizes": (3, 5, 2), "activation": "tanh", "seed": 0},
    then=lambda network: network.weights,
)
add("nn.Perceptron.__call__", NETWORK)
add("nn.Perceptron.gradient input_gradient", NETWORK | {"slopes": numbers(4, 2)})
OTHER = partial(nn.Perceptron, (3, 5, 2), seed=1)
add(
    "nn.Perceptron.move_towards",
    {"self": NETWORK["self"], "other": OTHER, "share": 0.25},
    then=lambda network: network.weights,
)
IMAGE = {"shape": (5, 6, 2), "layers": ((3, 2, 1, 1), (2, 3, 2, 0)), "channels": "last"}
add("nn.Convolutions", IMAGE, then=lambda first: nn.Perceptron([first, 2], seed=0).weights)
