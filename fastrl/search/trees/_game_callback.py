"""Inlines a game's functions into the one C function that _tree_kernels.py calls."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba.core import types

from fastrl._numba import compile_function, inlined, params_loader, return_type
from fastrl._numba.callbacks import built_in_callback, seeded_callback
from fastrl._numba.frames import (
    NUMBER,
    check_entries,
    check_outcome,
    guarded,
    pointer,
    row_getter,
    write_row,
)
from fastrl.envs._generator import generator_at
from fastrl.search.trees import _kernels as words

if TYPE_CHECKING:
    from collections.abc import Callable

    from fastrl.search.trees._game import Game


def compile_callback(game: Game, params_type: Any) -> Any:
    """A `numba.cfunc` of (frame, request, argument). A built-in game's is kept on disk."""
    build = functools.partial(_entry_point, game, params_type)
    if game._builtin:
        return built_in_callback(f"{game._builtin}_game", str(params_type), build)
    refusal = "game: draws random numbers, but a move must always have the same result"
    return seeded_callback(build(), refusal)


def _entry_point(game: Game, params_type: Any) -> Callable[..., int]:
    state_type = numba.typeof(game.start.copy())

    def compiled(name: str, **arguments: Any) -> Any:
        arguments = {"state": state_type, **arguments}
        function = game._functions[name]
        return compile_function(name, function, arguments, params_type, writes=name == "play")

    state_of = row_getter(words.STATE, game.start.shape, game.start.dtype)
    moves_of = row_getter(words.MOVES, (game.moves,), np.int64)
    load_params = params_loader(params_type)
    play, list_moves = _mover(game, compiled), _lister(game, compiled)
    observe = _observer(game, compiled)

    @inlined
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

    return guarded(serve)


def _mover(game: Game, compiled: Callable[..., Any]) -> Any:
    """(state, move, params) -> (reward, terminated, -1 if the turn has passed and else 1)."""
    play = compiled("play", move=types.int64)
    check_outcome("play", return_type(play))

    def alternating(state: Any, move: int, params: Any) -> tuple[float, bool, int]:
        reward, terminated = play(state, move, params)
        return np.float64(reward), terminated != 0, -1

    if "player" not in game._functions:
        return inlined(alternating)
    player = compiled("player")
    if not isinstance(return_type(player), NUMBER):
        raise TypeError(f"player: must return 0 or 1, not {return_type(player)}")

    def by_player(state: Any, move: int, params: Any) -> tuple[float, bool, int]:
        before = player(state, params)
        reward, terminated = play(state, move, params)
        after = before if terminated else player(state, params)
        if (before != 0 and before != 1) or (after != 0 and after != 1):
            raise ValueError("player: must return 0 or 1")
        return np.float64(reward), terminated != 0, 1 if after == before else -1

    return inlined(by_player)


def _lister(game: Game, compiled: Callable[..., Any]) -> Any:
    """Writes the legal moves at the front of an array, and returns their count."""
    mask, size = compiled("mask"), game.moves
    check_entries("mask", return_type(mask), size, whole=True)

    @inlined
    def list_moves(state: Any, moves: Any, least: int, params: Any) -> int:
        if not write_row(moves, mask(state, params)):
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
    size = math.prod(game.observation_shape)
    row_of = row_getter(words.OBSERVATION, (size,), np.float32)
    if "observe" in game._functions:
        observe = compiled("observe")
        check_entries("observe", return_type(observe), size, whole=False)
    else:
        observe = inlined(lambda state, params: state)

    @inlined
    def report(frame: Any, state: Any, params: Any) -> None:
        if not write_row(row_of(frame, 0), observe(state, params)):
            raise ValueError("observe: must return as many entries as observation_shape has")

    return report
