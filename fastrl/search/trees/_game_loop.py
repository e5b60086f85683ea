"""Inlines a game's functions into the one callback that _kernels.py calls."""

import math
from typing import Any

import numpy as np

from fastrl._numba import Compiler, Loop, Pointer, generator_on, inlined, results
from fastrl.search.trees._kernels import ANSWER, LIST_MOVES, OBSERVE, PLAY


def serving(
    compiler: Compiler, dtype: str, shape: tuple[int, ...], moves: int, observation_size: int
) -> Loop:
    """Serve one request on one state. The request and its argument take the place of a range."""
    example = np.zeros(shape, dtype)
    play, list_moves = _mover(compiler, example), _lister(compiler, example, moves)
    if "observe" in compiler:
        observe = compiler.compile("observe", {"state": example})
        results.require_entries("observe", observe, observation_size, whole=False)
    else:
        observe = inlined(lambda state, params: state)
    rule = "observe: must return as many entries as observation_shape has"
    write = results.writer(rule, (observation_size,))

    def serve(frame: Any, params: Any, request: int, argument: int) -> None:
        state, legal, answer, total = frame.state[0], frame.moves[0], frame.answer[0], 0.0
        if request == PLAY:
            total, answer.over, answer.sign = play(state, argument, params)
        elif request == LIST_MOVES:
            answer.moves = list_moves(state, legal, argument, params)
        elif request == OBSERVE:
            write(frame.observation[0], observe(state, params))
        else:
            rng, side, over = generator_on(frame.random), 1, False
            for _ in range(abs(argument)):
                count = list_moves(state, legal, 1, params)
                reward, over, sign = play(state, legal[int(rng.random() * count)], params)
                total += side * reward
                side *= sign
                if over:
                    break
            if argument < 0 and not over:
                raise ValueError("game: random play does not end it, so give a rollout_depth")
        if not math.isfinite(total):
            raise ValueError("play: must return a finite reward")
        answer.reward = total

    return Loop(
        serve,
        state=Pointer(dtype, shape),
        moves=Pointer(np.int64, (moves,)),
        observation=Pointer(np.float32, (observation_size,)),
        random=Pointer(np.uint64),
        answer=Pointer(ANSWER),
    )


def _mover(compiler: Compiler, example: Any) -> Any:
    """(state, move, params) -> (reward, terminated, -1 if the turn has passed and else 1)."""
    play = compiler.compile("play", {"state": example, "move": 0}, writes=True)
    results.require_reward_and_flag("play", play)

    def alternating(state: Any, move: int, params: Any) -> tuple[float, bool, int]:
        reward, terminated = play(state, move, params)
        return np.float64(reward), terminated != 0, -1

    if "player" not in compiler:
        return inlined(alternating)
    player = compiler.compile("player", {"state": example})
    results.require_number("player", player)

    def by_player(state: Any, move: int, params: Any) -> tuple[float, bool, int]:
        before = player(state, params)
        reward, terminated = play(state, move, params)
        after = before if terminated else player(state, params)
        if (before != 0 and before != 1) or (after != 0 and after != 1):
            raise ValueError("player: must return 0 or 1")
        return np.float64(reward), terminated != 0, 1 if after == before else -1

    return inlined(by_player)


def _lister(compiler: Compiler, example: Any, moves: int) -> Any:
    """A function that writes the legal moves at the start of an array, and returns their count."""
    mask = compiler.compile("mask", {"state": example})
    results.require_entries("mask", mask, moves, whole=True)
    write = results.writer("mask: must return a flag per move", (moves,))

    @inlined
    def list_moves(state: Any, legal: Any, least: int, params: Any) -> int:
        write(legal, mask(state, params))
        count = 0
        for move in range(moves):
            allowed = legal[move] != 0
            legal[count] = move
            count += allowed
        if count < least:
            raise ValueError("mask: allows no move, yet the game has not terminated")
        return count

    return list_moves
