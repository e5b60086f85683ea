"""What fastrl's other packages use of nn besides its public API. It is not for users."""

from fastrl.nn._perceptron import finite_float32, set_parameters, unless_overflowed
from fastrl.nn._sizes import (
    ACTIVATIONS,
    Sizes,
    architecture,
    as_numbers,
    convolutions_of,
    input_shape,
    kernel_of,
    require_room,
    weight_shapes,
    widths,
)

__all__ = [
    "ACTIVATIONS",
    "Sizes",
    "architecture",
    "as_numbers",
    "convolutions_of",
    "finite_float32",
    "input_shape",
    "kernel_of",
    "require_room",
    "set_parameters",
    "unless_overflowed",
    "weight_shapes",
    "widths",
]
