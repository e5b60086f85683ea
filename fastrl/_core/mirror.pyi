from collections.abc import Sequence
from typing import Any, ClassVar

from fastrl._base.arrays import Float32s
from fastrl._core.nn import Inputs
from fastrl._core.on_policy import ActionSpace

class Activation:
    relu: ClassVar[Activation]
    tanh: ClassVar[Activation]
    elu: ClassVar[Activation]
    leaky_relu: ClassVar[Activation]

class Mirror:
    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation,
        inputs: Inputs,
        arrays: Sequence[Sequence[Float32s]],
        /,
    ) -> None: ...
    def evaluate(self, entries: Float32s, /) -> Float32s: ...

class Optimiser:
    def __init__(
        self,
        arrays: Sequence[Sequence[Float32s]],
        epsilon: float,
        mean_decay: float,
        square_decay: float,
        corrects_bias: bool,
        /,
    ) -> None: ...
    def step(self, learning_rate: float, scale: float, /) -> None: ...

def forward(networks: Sequence[Mirror], entries: Sequence[Float32s], /) -> list[Float32s]: ...
def backward(networks: Sequence[Mirror], slopes: Sequence[Float32s], /) -> float: ...
def backward_to_input(
    networks: Sequence[Mirror], slopes: Sequence[Float32s], count: int, /
) -> list[Float32s]: ...
def move_towards(
    targets: Sequence[Mirror], networks: Sequence[Mirror], share: float, /
) -> None: ...
def log_probabilities(
    space: ActionSpace, outputs: Float32s, log_deviations: Float32s, actions: Float32s, /
) -> Float32s: ...
def surrogate(
    space: ActionSpace,
    outputs: Float32s,
    log_deviations: Float32s,
    actions: Float32s,
    old_log_probabilities: Float32s,
    advantages: Float32s,
    clip: float,
    bonus: float,
    /,
) -> tuple[Float32s, Float32s, tuple[float, float, float, float]]: ...
def hold(containers: list[Any], values: list[Any], /) -> bool: ...
