from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Floats
from fastrl._core.nn import Inputs, Perceptron

class Policy:
    def __init__(
        self,
        observation: Floats,
        one_hot: bool,
        edges: Floats,
        inputs: Inputs,
        network: Perceptron,
        action: Floats,
        switches: Sequence[bool],
        /,
    ) -> None: ...
    def act(self, observations: NDArray[Any], masks: Flags | None, /) -> Floats: ...
    def flat(self) -> bytes: ...
    def handle(self) -> int: ...
