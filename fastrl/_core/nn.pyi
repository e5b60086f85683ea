from collections.abc import Sequence
from typing import overload

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Float32s, Floats

class Moments:
    count: float
    mean: Floats
    spread: Floats

class Convolutions:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(
        self,
        height: int,
        width: int,
        channels: int,
        first: bool,
        layers: Sequence[Sequence[int]],
        /,
    ) -> None: ...

class Inputs:
    counts: list[int]
    centre: Floats
    scale: Floats
    limit: float
    moments: Moments
    width: int
    def __init__(self, counts: Sequence[int], convolutions: Convolutions = ..., /) -> None: ...
    def standardise(self) -> None: ...

class Architecture:
    def __init__(
        self,
        sizes: Sequence[int],
        activation: int,
        free: int,
        layer_norm: bool,
        convolutions: Convolutions,
        /,
    ) -> None: ...

class Perceptron:
    parameters: Float32s
    def __init__(self, architecture: Architecture, /) -> None: ...
    def forward(
        self, x: Float32s | Floats | NDArray[np.uint8], inputs: Inputs | None, /
    ) -> Float32s: ...
    def backward(
        self,
        x: Float32s,
        slopes: Float32s,
        gradient: Perceptron | None,
        input_slopes: Float32s | None,
        /,
    ) -> None: ...
    def move_towards(self, other: Perceptron, share: float, /) -> None: ...

class Adam:
    mean: Perceptron
    mean_square: Perceptron
