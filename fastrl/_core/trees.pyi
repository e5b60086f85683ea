from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Float32s, Floats, Indices
from fastrl._core.learning import Schedule
from fastrl._core.nn import Adam, Architecture, Inputs, Moments, Perceptron

node: np.dtype[Any]

class Game:
    def __init__(
        self, callback: int, params: int, state_size: int, moves: int, observation_size: int, /
    ) -> None: ...
    def list_moves(
        self, states: Indices, masks: Flags, probabilities: Floats | None, /
    ) -> None: ...
    def observe(self, states: Indices, observations: Float32s, /) -> None: ...
    def play(self, states: Indices, moves: Indices, rewards: Floats, over: Flags, /) -> None: ...

class PriorRule:
    def __init__(self, exploration: float, untried_as_parent: bool, noise: float, /) -> None: ...

class Forest:
    states: Indices
    over: Flags
    random: NDArray[np.uint64]
    def __init__(self, games: int, state_size: int, /) -> None: ...
    def get_nodes(self) -> tuple[NDArray[Any], Indices]: ...
    def set_nodes(self, nodes: NDArray[Any], roots: Indices, /) -> None: ...
    def move_roots(self, moved: Flags, moves: Indices, states: Indices, over: Flags, /) -> None: ...
    def simulate(self, game: Game, simulations: int, exploration: float, depth: int, /) -> None: ...
    def gather(
        self,
        game: Game,
        rule: PriorRule,
        noise: Floats,
        most: int,
        left: Indices,
        observations: Float32s,
        /,
    ) -> int: ...
    def expand(self, logits: Floats, values: Floats, left: Indices, /) -> None: ...
    def analyse(self, visits: Indices, totals: Floats, chosen: Indices, /) -> None: ...

class SelfPlayOptions:
    def __init__(
        self,
        simulations: int,
        time_limit: int,
        exploration: float,
        noise: float,
        temperature: float,
        opening: float,
        /,
    ) -> None: ...

class Player:
    network: Perceptron
    inputs: Inputs
    returns: Moments

class AlphaZero:
    player: Player
    adam: Adam
    examples: Float32s
    random: NDArray[np.uint64]
    losses: Floats
    first_seed: int
    games: int
    added: int
    measured: int
    updates: int
    updates_due: int
    def __init__(
        self,
        game: Game,
        architecture: Architecture,
        play: SelfPlayOptions,
        train_every: int,
        batch_size: int,
        capacity: int,
        reuse: float,
        weight_decay: float,
        learning_rate: Schedule,
        symmetries: Indices,
        /,
    ) -> None: ...
    def learn(self, game: Game, start: Indices, goal: int, /) -> None: ...
