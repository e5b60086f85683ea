"""The built-in games. A win pays 1, and a network sees the mover's plane and then the other's."""

from typing import Any

import numpy as np

from fastrl._numba import inlined
from fastrl.search.trees._game import Game


@inlined
def _has_line(stones: int, length: int, height: int) -> bool:
    """Whether a bitboard has `length` in a row. A column's `height` bits end in one that is 0."""
    lines = 0
    for step in 1, height - 1, height, height + 1:
        pairs = stones & stones >> step
        lines |= pairs & pairs >> (length - 2) * step
    return lines != 0


@inlined
def _has_three(board: Any, player: int) -> bool:
    stones = 0
    for cell in range(9):
        stones |= (board[cell] == player) << cell + cell // 3
    return _has_line(stones, 3, 4)


def _tic_tac_toe_play(board: Any, cell: int) -> tuple[float, bool]:
    board[cell] = 1
    won, full = _has_three(board, 1), True
    for i in range(9):
        board[i] = -board[i]
        full &= board[i] != 0
    return 1.0 * won, won or full


def _tic_tac_toe_mask(board: Any) -> Any:
    for cell in range(9):
        if not -1 <= board[cell] <= 1:
            raise ValueError("state: a cell must be 1, -1 or 0")
    undecided = not (_has_three(board, 1) or _has_three(board, -1))

    def free(cell: int) -> bool:
        return undecided & (board[cell] == 0)

    return free(0), free(1), free(2), free(3), free(4), free(5), free(6), free(7), free(8)


def _tic_tac_toe_observe(board: Any) -> Any:
    planes = np.empty(18, np.float32)
    for i in range(9):
        planes[i], planes[9 + i] = board[i] == 1, board[i] == -1
    return planes


def _tic_tac_toe_symmetries(planes: Any, policy: Any) -> list[Any]:
    board = np.concatenate([planes, policy.reshape(1, 3, 3)])
    turned = (np.rot90(side, k, (1, 2)) for side in (board, board[..., ::-1]) for k in range(4))
    return [(form[:2], form[2]) for form in turned]


def tic_tac_toe() -> Game:
    """Build the game of tic-tac-toe.

    Returns:
        The game. Its state is nine cells: 1 for the player about to move, -1 for the other, and 0
        if empty. A move is a cell, and an observation is (2, 3, 3).

    Example:
        >>> game = tic_tac_toe()
        >>> game.play(game.start, 4)[0].tolist()
        [0, 0, 0, 0, -1, 0, 0, 0, 0]
    """
    return Game(
        np.zeros(9, np.int64),
        _tic_tac_toe_play,
        _tic_tac_toe_mask,
        moves=9,
        observe=_tic_tac_toe_observe,
        observation_shape=(2, 3, 3),
        symmetries=_tic_tac_toe_symmetries,
    )


# A column takes seven bits from the bottom up. The last stays 0, so no line wraps around.
_ROWS, _COLUMNS, _HEIGHT = 6, 7, 7
_TOPS = sum(1 << (_HEIGHT * column + _ROWS - 1) for column in range(_COLUMNS))
_MOVER, _OTHER, _OPEN = range(3)


def _connect_four_play(state: Any, column: int) -> tuple[float, bool]:
    taken = state[_MOVER] | state[_OTHER]
    stone = (taken + (1 << _HEIGHT * column)) & ~taken  # The carry stops at the first free cell.
    state[_MOVER], state[_OTHER] = state[_OTHER], state[_MOVER] | stone
    won = _has_line(state[_OTHER], 4, _HEIGHT)
    state[_OPEN] = 0 if won else _TOPS & ~(taken | stone)
    return 1.0 * won, state[_OPEN] == 0


def _connect_four_mask(state: Any) -> Any:
    def top(column: int) -> int:
        return state[_OPEN] >> _HEIGHT * column + _ROWS - 1 & 1

    return top(0), top(1), top(2), top(3), top(4), top(5), top(6)


def _connect_four_observe(state: Any) -> Any:
    planes = np.empty(2 * _ROWS * _COLUMNS, np.float32)
    for side in range(2):
        for row in range(_ROWS):
            for column in range(_COLUMNS):
                at = (side * _ROWS + row) * _COLUMNS + column
                planes[at] = state[side] >> _HEIGHT * column + row & 1
    return planes


def connect_four() -> Game:
    """Build the game of Connect Four.

    Returns:
        The game. A move is one of seven columns, and an observation is (2, 6, 7), with row 0 at the
        bottom. The state is three bitboards, so set a position up by playing its moves.

    Example:
        >>> game = connect_four()
        >>> game.observe(game.play(game.start, 3)[0])[1, 0].tolist()
        [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]
    """
    return Game(
        [0, 0, _TOPS],
        _connect_four_play,
        _connect_four_mask,
        moves=_COLUMNS,
        observe=_connect_four_observe,
        observation_shape=(2, _ROWS, _COLUMNS),
        symmetries=lambda planes, policy: [(planes[..., ::-1], policy[::-1])],
    )
