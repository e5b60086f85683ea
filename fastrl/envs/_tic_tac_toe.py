"""Tic-tac-toe against an opponent that is part of the environment."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._numba import inlined
from fastrl.envs._from_functions import FunctionEnvironment, from_functions

_EMPTY, _AGENT, _OPPONENT = range(3)
_LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)
_PLACES = tuple(3 ** (8 - cell) for cell in range(9))  # A board is a number in base 3.


@functools.cache
def _minimax() -> NDArray[np.int8]:
    """Each board's value to the opponent under perfect play, with the agent to move."""
    numbers = np.arange(3**9)
    boards = numbers[:, None] // _PLACES % 3
    won = {p: (boards[:, _LINES] == p).all(axis=2).any(axis=1) for p in (_AGENT, _OPPONENT)}
    over = won[_AGENT] | won[_OPPONENT] | boards.all(axis=1)
    result = won[_OPPONENT].astype(np.int8) - won[_AGENT]

    def moves(player: int, value: NDArray[np.int8], illegal: int) -> NDArray[np.int8]:
        after = value.take(numbers[:, None] + player * np.array(_PLACES), mode="clip")
        return np.where(boards == _EMPTY, after, illegal)

    value = result
    for _ in range(5):  # Each round looks two moves further.
        reply = np.where(over, result, moves(_OPPONENT, value, -1).max(axis=1))
        value = np.where(over, result, moves(_AGENT, reply, 1).min(axis=1))
    return value


@inlined
def _has_won(board: Any, player: int) -> bool:
    won = False
    for a, b, c in _LINES:
        won |= (board[a] == player) & (board[b] == player) & (board[c] == player)
    return won


@inlined
def _is_full(board: Any) -> bool:
    marks = 0
    for cell in range(9):
        marks += board[cell] != _EMPTY
    return marks == 9


@inlined
def _reply(board: Any, rng: Any, params: Any) -> None:
    """Mark one of the best cells, or by mistake any cell, each equally likely."""
    careless, number = rng.random() < params.mistakes, 0
    for cell in range(9):
        if not _EMPTY <= board[cell] <= _OPPONENT:  # A user or a file may have written the state.
            raise ValueError("state: each cell must be 0, 1 or 2")
        number = 3 * number + board[cell]
    if len(params.minimax) != 3**9:
        raise ValueError("params: minimax must have an entry for each board")
    best, ties, chosen = -2, 0, 0
    for cell in range(9):
        if board[cell] == _EMPTY:
            value = 0 if careless else params.minimax[number + _OPPONENT * _PLACES[cell]]
            if value > best:
                best, ties = value, 0
            if value == best:
                ties += 1
                chosen = cell if rng.random() * ties < 1 else chosen
    board[chosen] = _OPPONENT


def _reset(board: Any, rng: Any, params: Any) -> None:
    if rng.random() >= params.first:
        _reply(board, rng, params)


def _step(board: Any, action: int, rng: Any, params: Any) -> tuple[float, bool]:
    board[action] = _AGENT
    if _has_won(board, _AGENT):
        return 1.0, True
    if not _is_full(board):
        _reply(board, rng, params)
    return (-1.0, True) if _has_won(board, _OPPONENT) else (0.0, _is_full(board))


def _mask(board: Any) -> Any:
    a, b, c, d, e, f, g, h, i = board  # A tuple takes no allocation, as an array would.
    return not a, not b, not c, not d, not e, not f, not g, not h, not i


def tic_tac_toe() -> FunctionEnvironment:
    """Nine cells, each empty (0), the agent's (1) or the opponent's (2). A win pays 1, a loss -1.

    The agent moves first with probability `first`. The opponent plays perfectly, but for a random
    move with probability `mistakes`.
    """
    return from_functions(
        _reset,
        _step,
        observations=(3,) * 9,
        actions=9,
        mask=_mask,
        params={"first": 0.5, "mistakes": 0.2, "minimax": _minimax()},
    )
