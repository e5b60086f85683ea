"""A game, from a user's own functions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl._base.sealed import Sealed, read_only
from fastrl._numba import Failure, Params, portable
from fastrl.search.trees import _kernels as kernels
from fastrl.search.trees._game_callback import compile_callback

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import ArrayLike, NDArray


class Game(Sealed):
    """A deterministic game for one player, or a zero-sum one for two, compiled by Numba.

        play(state, move, params) -> (reward, terminated)   makes the move in `state`
        mask(state, params) -> a flag per move              true where it is legal
        player(state, params) -> 0 or 1                     by default, turns alternate
        observe(state, params) -> a tuple or array          what a network sees; by default, `state`

    A reward goes to the player who moved, and the other loses as much. `start` is the first state,
    an array of integers or floats, and moves are numbered below `moves`. `observe` needs
    `observation_shape`. A function may leave `params` out.

    The methods take one state, or any leading axes of them.
    """

    _assignable = ("params",)

    def __init__(
        self,
        start: ArrayLike,
        play: Callable[..., tuple[float, bool]],
        mask: Callable[..., Any],
        *,
        moves: int,
        player: Callable[..., int] | None = None,
        observe: Callable[..., Any] | None = None,
        observation_shape: int | Sequence[int] | None = None,
        params: Any = None,
        _builtin: str | None = None,
    ) -> None:
        first = np.atleast_1d(checks.array("start", start))
        if not first.size:
            raise ValueError("start: must have at least one entry")
        self._clean = checks.floats if first.dtype.kind == "f" else checks.integers
        self._start = self._clean("start", first).copy()
        self._moves = checks.integer("moves", moves, 1, 2**24)
        if (observe is None) != (observation_shape is None):
            raise TypeError("observation_shape: must be given if `observe` is, and only then")
        shape: Any = first.shape if observation_shape is None else observation_shape
        sizes = shape if np.iterable(shape) else [shape]
        self._shape = tuple(checks.integer("observation_shape", size, 1) for size in sizes)
        _core.require_memory(16.0 * min(math.prod(self._shape), 10**300), "observation_shape: it")
        self.params = params
        optional = {"player": player, "observe": observe}
        self._functions: dict[str, Any] = {"play": play, "mask": mask}
        self._functions |= {name: f for name, f in optional.items() if f is not None}
        self._builtin = _builtin
        self._callbacks: dict[Any, Any] = {}
        Session(self)  # A function that does not compile is refused here, not at its first use.

    @property
    def start(self) -> NDArray[Any]:
        """A read-only copy of the first state."""
        return read_only(self._start.copy())

    @property
    def moves(self) -> int:
        """How many moves there are, legal or not."""
        return self._moves

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of what a network sees of one state."""
        return self._shape

    def mask(self, state: ArrayLike) -> NDArray[np.bool_]:
        """Which moves are legal, (..., moves)."""
        rows, axes = self._rows(state)
        return Session(self).masks(rows).reshape(*axes, self.moves)

    def observe(self, state: ArrayLike) -> NDArray[np.float32]:
        """What a network sees, (..., *observation_shape)."""
        rows, axes = self._rows(state)
        session = Session(self)
        seen = np.empty((len(rows), len(session.table.observation)), np.float32)
        session.call(kernels.survey, rows, np.empty((0, self.moves), bool), seen)
        return seen.reshape(*axes, *self._shape)

    def play(self, state: ArrayLike, move: ArrayLike) -> tuple[NDArray[Any], Any, Any]:
        """The next state, the mover's reward, and whether the game is over."""
        rows, axes = self._rows(state)
        moves = self._check_moves(move, axes).ravel()
        after, rewards, over = Session(self).play(rows, moves, np.ones(len(rows), bool))
        return self._states(after, axes), rewards.reshape(axes)[()], over.reshape(axes)[()]

    def _rows(self, state: ArrayLike) -> tuple[NDArray[np.int64], tuple[int, ...]]:
        """A copy of the states as rows of words, and their leading axes."""
        states, shape = np.atleast_1d(self._clean("state", state)), self._start.shape
        if states.shape[-len(shape) :] != shape:
            raise ValueError(f"state: must end in the shape {shape}, not have {states.shape}")
        rows = states.reshape(-1, self._start.size).view(np.int64).copy()
        return rows, states.shape[: -len(shape)]

    def _states(self, rows: NDArray[np.int64], axes: tuple[int, ...]) -> NDArray[Any]:
        return rows.view(self._start.dtype).reshape(*axes, *self._start.shape).copy()

    def _check_moves(self, move: ArrayLike, axes: tuple[int, ...]) -> NDArray[np.int64]:
        moves = checks.integers("move", move)
        if moves.shape not in ((), axes):
            raise ValueError(f"move: must have shape {axes}, not {moves.shape}")
        return np.full(axes, moves)

    def __getstate__(self) -> dict[str, Any]:
        functions = {
            name: f if self._builtin else portable(f) for name, f in self._functions.items()
        }
        return vars(self) | {"_functions": functions, "_callbacks": {}}

    def __repr__(self) -> str:
        return f"<Game {self._builtin or self._functions['play'].__name__} of {self.moves} moves>"


class Session:
    """One thread's use of a game, under its parameters as they are now."""

    def __init__(self, game: Game, random: NDArray[np.uint64] | None = None) -> None:
        self.params, self._failure, self._random = Params(game.params), Failure(), random
        if self.params.type not in game._callbacks:
            game._callbacks.setdefault(self.params.type, compile_callback(game, self.params.type))
        self._callback = game._callbacks[self.params.type]

        frame = np.zeros(kernels.REWARD + 1, np.int64)
        state, moves = np.zeros(game._start.size, np.int64), np.zeros(game.moves, np.int64)
        observation = np.zeros(math.prod(game.observation_shape), np.float32)
        frame[kernels.PARAMS], frame[kernels.FAILURE] = self.params.address, self._failure.address
        frame[kernels.STATE], frame[kernels.MOVES] = state.ctypes.data, moves.ctypes.data
        frame[kernels.OBSERVATION] = observation.ctypes.data
        frame[kernels.RANDOM] = 0 if random is None else random.ctypes.data
        reward = frame[kernels.REWARD :].view(np.float64)
        self.table = kernels.Table(self._callback.address, frame, reward, state, moves, observation)

    def call(self, kernel: Callable[..., int], *arguments: Any) -> int:
        """Run a kernel, and raise what the game raised."""
        result = kernel(self.table, *arguments)
        if result == kernels.FAILED:
            self._failure.reraise()
        return result

    def masks(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        masks = np.empty((len(rows), len(self.table.moves)), bool)
        self.call(kernels.survey, rows, masks, np.empty((0, 0), np.float32))
        return masks

    def play(
        self, rows: NDArray[np.int64], moves: NDArray[np.int64], live: NDArray[np.bool_]
    ) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_]]:
        """The states, rewards and flags after checked moves in the `live` rows alone."""
        after, chosen = rows[live], moves[live]
        legal = (self.masks(after) & (np.arange(len(self.table.moves)) == chosen[:, None])).any(1)
        if not legal.all():
            row = np.flatnonzero(live)[legal.argmin()]
            where = f" in game {row}" if len(rows) > 1 else ""
            raise ValueError(f"move: {moves[row]} is not legal{where}")
        rewards, over = np.empty(len(after)), np.empty(len(after), bool)
        self.call(kernels.advance, after, chosen, rewards, over)
        return after, rewards, over
