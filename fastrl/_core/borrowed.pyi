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

class Borrowed:
    def __init__(
        self,
        inputs: Inputs,
        values: Sequence[Float32s],
        gradients: Sequence[Float32s],
        targets: Sequence[Float32s],
        hidden: int,
        activation: Activation,
        actions: int,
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

class SquashedGaussian:
    def __init__(
        self,
        size: int,
        least_log_deviation: float,
        most_log_deviation: float,
        least_squash: float,
        /,
    ) -> None: ...
    def sample(self, outputs: Float32s, noise: Float32s, /) -> tuple[Float32s, Float32s]: ...
    def gradient(
        self,
        outputs: Float32s,
        offsets: Float32s,
        actions: Float32s,
        action_slopes: Float32s,
        weight: float,
        /,
    ) -> Float32s: ...

def forward(
    networks: Sequence[Borrowed], entries: Sequence[Float32s], by_target: bool, /
) -> list[Float32s]: ...
def backward(networks: Sequence[Borrowed], slopes: Sequence[Float32s], /) -> float: ...
def backward_to_actions(
    networks: Sequence[Borrowed], slopes: Sequence[Float32s], /
) -> list[Float32s]: ...
def move_targets(networks: Sequence[Borrowed], share: float, /) -> None: ...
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
def td_loss(
    values: Float32s,
    actions: Float32s,
    rewards: Float32s,
    discounts: Float32s,
    next_values: Float32s,
    weights: Float32s | None,
    /,
) -> tuple[Float32s, float, Float32s]: ...
def hold(containers: list[Any], values: list[Any], /) -> bool: ...
