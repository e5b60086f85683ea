"""Inlines a game's functions into the one C function that _tree_kernels.py calls."""

from __future__ import annotations

import functools
import math
import pathlib
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba.core import types

from fastrl._user_functions import compile_function, params_loader, return_type
from fastrl.envs import _callbacks, _lanes
from fastrl.envs._generator import generator_at
from fastrl.search import _tree_kernels as words

if TYPE_CHECKING:
    from collections.abc import Callable

    from fastrl.search._game import Game

_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def compile_callback(game: Game, params_type: Any) -> Any:
    """A `numba.cfunc` of (frame, request, argument). A built-in game's is kept on disk."""
    build = functools.partial(_entry_point, game, params_type)
    if game._builtin:
        files = sorted(pathlib.Path(__file__).parent.glob("*.py"))
        sources = _callbacks._sources(), *(file.read_bytes() for file in files)
        identity = _callbacks._digest(*sources, str(params_type).encode())
        return _callbacks._cached(f"{game._builtin}_game_{identity}", build)

    callback = numba.cfunc(_lanes.SIGNATURE)(build())
    if "_random_state" in callback.inspect_llvm():
        raise TypeError("game: draws random numbers, but a move must always have the same result")
    return callback


def _entry_point(game: Game, params_type: Any) -> Callable[..., int]:
    state_type = numba.typeof(game.start.copy())

    def compiled(name: str, **arguments: Any) -> Any:
        arguments = {"state": state_type, **arguments}
        return compile_function(name, game._functions[name], arguments, params_type)

    state_of = _lanes._row_getter(words.STATE, game.start.shape, game.start.dtype)
    moves_of = _lanes._row_getter(words.MOVES, (game.moves,), np.int64)
    load_params, pointer = params_loader(params_type), _lanes._pointer
    play, list_moves = _mover(game, compiled), _lister(game, compiled)
    observe = _observer(game, compiled)

    @_inline
    def serve(frame: Any, request: int, argument: int) -> None:
        state, moves = state_of(frame, 0), moves_of(frame, 0)
        params, total = load_params(pointer(frame[words.PARAMS])), 0.0
        if request == words.PLAY:
            total, frame[words.OVER], frame[words.SIGN] = play(state, argument, params)
        elif request == words.LIST_MOVES:
            frame[words.COUNT] = list_moves(state, moves, argument, params)
        elif request == words.OBSERVE:
            observe(frame, state, params)
        else:  # The argument is the most moves, and negative if reaching it is an error.
            rng, side, over = generator_at(frame[words.RANDOM]), 1, False
            for _ in range(abs(argument)):
                count = list_moves(state, moves, 1, params)
                reward, over, sign = play(state, moves[int(rng.random() * count)], params)
                total += side * reward
                side *= sign
                if over:
                    break
            if argument < 0 and not over:
                raise ValueError("game: random play does not end it, so give a rollout_depth")
        if not math.isfinite(total):
            raise ValueError("play: must return a finite reward")
        frame[words.REWARD] = np.float64(total).view(np.int64)

    return _lanes._guarded(serve)


def _mover(game: Game, compiled: Callable[..., Any]) -> Any:
    """(state, move, params) -> (reward, terminated, -1 if the turn has passed and else 1)."""
    play = compiled("play", move=types.int64)
    outcome = return_type(play)
    pair = isinstance(outcome, types.BaseTuple) and len(outcome) == 2
    if not (
        pair and isinstance(outcome[0], _lanes._NUMBER) and isinstance(outcome[1], _lanes._WHOLE)
    ):
        raise TypeError(f"play: must return (reward, terminated), not {outcome}")

    def alternating(state: Any, move: int, params: Any) -> tuple[float, bool, int]:
        reward, terminated = play(state, move, params)
        return np.float64(reward), terminated != 0, -1

    if "player" not in game._functions:
        return _inline(alternating)
    player = compiled("player")
    if not isinstance(return_type(player), _lanes._NUMBER):
        raise TypeError(f"player: must return 0 or 1, not {return_type(player)}")

    def by_player(state: Any, move: int, params: Any) -> tuple[float, bool, int]:
        before = player(state, params)
        reward, terminated = play(state, move, params)
        after = before if terminated else player(state, params)
        if (before != 0 and before != 1) or (after != 0 and after != 1):
            raise ValueError("player: must return 0 or 1")
        return np.float64(reward), terminated != 0, 1 if after == before else -1

    return _inline(by_player)


def _lister(game: Game, compiled: Callable[..., Any]) -> Any:
    """Writes the legal moves at the front of an array, and returns their count."""
    mask, size, write = compiled("mask"), game.moves, _lanes._write
    _lanes._check_entries("mask", return_type(mask), size, whole=True)

    @_inline
    def list_moves(state: Any, moves: Any, least: int, params: Any) -> int:
        if not write(moves, mask(state, params)):
            raise ValueError("mask: must return a flag per move")
        count = 0
        for move in range(size):
            legal = moves[move] != 0
            moves[count] = move
            count += legal
        if count < least:
            raise ValueError("mask: allows no move, yet the game has not terminated")
        return count

    return list_moves


def _observer(game: Game, compiled: Callable[..., Any]) -> Any:
    size, write = math.prod(game.observation_shape), _lanes._write
    row_of = _lanes._row_getter(words.OBSERVATION, (size,), np.float32)
    if "observe" in game._functions:
        observe = compiled("observe")
        _lanes._check_entries("observe", return_type(observe), size, whole=False)
    else:
        observe = _inline(lambda state, params: state)

    @_inline
    def report(frame: Any, state: Any, params: Any) -> None:
        if not write(row_of(frame, 0), observe(state, params)):
            raise ValueError("observe: must return as many entries as observation_shape has")

    return report
