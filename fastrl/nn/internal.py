"""What fastrl's other packages use of nn besides its public API. It is not for users."""

from fastrl.nn._perceptron import (
    ACTIVATIONS,
    architecture,
    finite_float32,
    require_room,
    unless_overflowed,
    widths,
)

__all__ = [
    "ACTIVATIONS",
    "architecture",
    "finite_float32",
    "require_room",
    "unless_overflowed",
    "widths",
]
