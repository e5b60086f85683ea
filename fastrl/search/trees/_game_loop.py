"""Inlines a game's functions into the one callback that csrc/search/trees/game.h calls."""

import math
from typing import Any

import numpy as np

from fastrl._numba import Compiler, Loop, Pointer, generator_on, inlined, results

# The requests that it serves on the state in its frame, and their arguments.
_PLAY = 0  # The move.
_LIST_MOVES = 1  # The fewest legal moves that are not an error.
_OBSERVE = 2  # Nothing.
_ROLL_OUT = 3  # The most moves to play, negated if the game must end within them.

_ANSWER = np.dtype(
    [("reward", float), ("over", int), ("sign", int), ("moves", int), ("by_chance", int)]
)


def serving(
    compiler: Compiler, dtype: str, shape: tuple[int, ...], moves: int, observation_size: int
) -> Loop:
    """Serve one request on one state. The request and its argument take the place of a range."""
    example = np.zeros(shape, dtype)
    by_chance = _chance_reader(compiler, example, moves)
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
        shares = frame.probabilities[0]
        if request == _PLAY:
            drawn = by_chance(state, legal, shares, params) > 0
            total, answer.over, answer.sign = play(state, argument, drawn, params)
        elif request == _LIST_MOVES:
            answer.by_chance = answer.moves = by_chance(state, legal, shares, params)
            if not answer.by_chance:
                answer.moves = list_moves(state, legal, argument, params)
        elif request == _OBSERVE:
            write(frame.observation[0], observe(state, params))
        else:
            rng, side, over = generator_on(frame.random), 1, False
            for _ in range(abs(argument)):
                outcomes, pick = by_chance(state, legal, shares, params), rng.random()
                if outcomes:
                    index = _outcome_at(pick, shares, outcomes)
                else:
                    index = int(pick * list_moves(state, legal, 1, params))
                reward, over, sign = play(state, legal[index], outcomes > 0, params)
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
        probabilities=Pointer(np.float64, (moves,)),
        observation=Pointer(np.float32, (observation_size,)),
        random=Pointer(np.uint64),
        answer=Pointer(_ANSWER),
    )


@inlined
def _outcome_at(quantile: float, shares: Any, count: int) -> int:
    for index in range(count - 1):
        quantile -= shares[index]
        if quantile < 0:
            return index
    return count - 1


def _mover(compiler: Compiler, example: Any) -> Any:
    """(state, move, by chance, params) -> (reward, terminated, -1 if the turn passed or else 1)."""
    play = compiler.compile("play", {"state": example, "move": 0}, writes=True)
    results.require_reward_and_flag("play", play)

    def alternating(state: Any, move: int, drawn: bool, params: Any) -> tuple[float, bool, int]:
        reward, terminated = play(state, move, params)
        return np.float64(reward), terminated != 0, 1 if drawn else -1

    if "player" not in compiler:
        return inlined(alternating)
    player = compiler.compile("player", {"state": example})
    results.require_number("player", player)

    def by_player(state: Any, move: int, drawn: bool, params: Any) -> tuple[float, bool, int]:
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


def _chance_reader(compiler: Compiler, example: Any, moves: int) -> Any:
    """The same for the moves that chance may make, and their probabilities. A player's has none."""
    if "chance" not in compiler:
        return inlined(lambda state, legal, shares, params: 0)
    chance = compiler.compile("chance", {"state": example})
    results.require_entries("chance", chance, moves, whole=False)
    write = results.writer("chance: must return a probability per move", (moves,))

    @inlined
    def list_outcomes(state: Any, legal: Any, shares: Any, params: Any) -> int:
        write(shares, chance(state, params))
        count, total = 0, 0.0
        for move in range(moves):
            if shares[move] != 0:
                total += shares[move] if shares[move] > 0 else math.inf
                legal[count], shares[count] = move, shares[move]
                count += 1
        if count and abs(total - 1) > 1e-6:
            raise ValueError("chance: must return probabilities that sum to 1, or only zeros")
        return count

    return list_outcomes
