"""What the tree searches share: the game that they follow, their trees, and their result."""

import contextlib
import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._base import checks, memory
from fastrl._base.arrays import Flags, Indices
from fastrl._base.locks import Locked, lock_for
from fastrl._base.progress import progress_bar
from fastrl._base.sealed import Sealed, read_only
from fastrl.search.trees import _kernels as kernels
from fastrl.search.trees._game import BoundGame, Game

MOST_NODES = 2**31 - 1
_LEAST_NODES = 4096


@dataclass(frozen=True)
class Analysis:
    """What a search knows of its root. With `games=`, each field has that leading axis.

    Values are sums of rewards to the player about to move. A finished game has the move -1 and no
    visits.

    Attributes:
        move: The most visited move, and of several such the best.
        value: The mean return over all visits.
        visits: Those of each move, with any kept from earlier searches, (moves,).
        values: Each move's mean return, or NaN if it has had no visit, (moves,).
        policy: Each move's share of the visits, (moves,).
    """

    move: Any
    value: Any
    visits: NDArray[np.int64]
    values: NDArray[np.float64]
    policy: NDArray[np.float64]


class TreeSearch(Sealed, Locked, ABC):
    """The base of UCT and PUCT. It follows a game, and keeps the subtree that lies ahead."""

    _roots: Indices
    _random: NDArray[np.uint64] | None = None  # The generator of a search that has roll-outs.

    def __init__(self, game: Game, games: int | None, exploration: float) -> None:
        if not isinstance(game, Game):
            raise TypeError(f"game: must be a fastrl.search.Game, not {type(game).__name__}")
        self._game = game
        self._exploration = checks.number("exploration", exploration, 0)
        self._axes = () if games is None else (checks.integer("games", games, 1, MOST_NODES),)
        count = math.prod(self._axes)
        self._lock, self._busy = lock_for(self), False
        self._params = b""  # The game's, pickled, when the trees were grown.
        self._over = np.zeros(count, bool)
        self._clear_trees()
        self._states = memory.zeros("games: the states", (count, game.start.size), np.int64)
        self._states[:] = game._rows(game.start)[0]

    @property
    def game(self) -> Game:
        """What is being played."""
        return self._game

    @property
    def state(self) -> NDArray[Any]:
        """A read-only copy of the state at the root, which `reset` replaces."""
        return read_only(self._game._states(self._states, self._axes))

    @property
    def terminated(self) -> Any:
        """Whether the game is over."""
        return self._shaped(read_only(self._over.copy()))

    def run(self, simulations: int, *, progress: bool = False) -> Analysis:
        """Search on from the root of each unfinished game.

        Args:
            simulations: How many visits to add to each root.
            progress: Whether to show a progress bar.

        Returns:
            What the search now knows of the root.

        Raises:
            ValueError: Every game is over.

        Example:
            >>> search = UCT(tic_tac_toe(), seed=0)
            >>> search.reset([1, 1, 0, -1, -1, 0, 0, 0, 0])
            >>> search.run(200).move
            2
        """
        simulations = checks.integer("simulations", simulations, 1)
        nodes = simulations * len(self._over)  # At least. The trees grow in many steps.
        memory.require("simulations: the tree", nodes * kernels.NODE.itemsize)
        with self._using() as bound:
            if self._over.all():
                raise ValueError("game: is over, so reset the search first")
            left = np.where(self._over, 0, simulations)
            with progress_bar(progress, "simulation", simulations) as show:
                for _ in self._grow(bound, left):
                    if show:
                        show(simulations - int(left.max()))
            return self._analyse()

    def play(self, move: ArrayLike) -> tuple[Any, Any]:
        """Make a move for either side, and keep its subtree.

        Args:
            move: The move. With `games=`, one for each, and those of finished games are ignored.

        Returns:
            The mover's reward, and whether the game is over.

        Raises:
            ValueError: A move is not legal, or every game is over.

        Example:
            >>> search = UCT(tic_tac_toe())
            >>> [search.play(cell) for cell in (0, 3, 1, 4, 2)][-2:]
            [(0.0, False), (1.0, True)]
        """
        moves = self._game._check_moves(move, self._axes).ravel()
        with self._using() as bound:
            live = ~self._over
            if not live.any():
                raise ValueError("game: is over, so reset the search first")
            states, rewards, over = self._states.copy(), np.zeros(len(live)), self._over.copy()
            states[live], rewards[live], over[live] = bound.play(states, moves, live)
            self._reserve(len(live))
            children = self._children()[np.arange(len(live)), np.where(live, moves, 0)]
            self._move_roots(np.where(live, children, -1), states, over, live)
            return self._shaped(rewards), self._shaped(over.copy())

    def reset(self, state: ArrayLike | None = None, *, where: ArrayLike = True) -> None:
        """Start again, with an empty tree.

        Args:
            state: By default, the game's first. With `games=`, one state or one for each.
            where: With `games=`, a flag for each game, which is false to leave it as it is.

        Raises:
            ValueError: A state has no legal move.

        Example:
            >>> search = UCT(tic_tac_toe())
            >>> search.reset([0, 0, 0, 0, -1, 0, 0, 0, 0])
            >>> int(search.run(50).visits[4])
            0
        """
        rows, axes = self._game._rows(self._game.start if state is None else state)
        flags = checks.flags("where", where)
        for name, shape in ("state", axes), ("where", flags.shape):
            if shape not in ((), self._axes):
                raise ValueError(f"{name}: must have the leading axes {self._axes}, not {shape}")
        with self._using() as bound:
            chosen = np.full(len(self._over), flags)
            states = np.where(chosen[:, None], rows, self._states)
            if not bound.masks(states[chosen]).any(axis=1).all():
                raise ValueError("state: has no legal move")
            self._reserve(len(chosen))
            roots = np.where(chosen, -1, self._roots)
            self._move_roots(roots, states, self._over & ~chosen, chosen)

    @abstractmethod
    def _grow(self, bound: BoundGame, left: NDArray[np.int64]) -> Iterator[None]:
        """Count `left` down to 0, and yield often."""

    @contextlib.contextmanager
    def _using(self) -> Iterator[BoundGame]:
        with self._lock:
            if self._busy:
                raise RuntimeError("network: must not use the search that is calling it")
            try:
                self._busy = True
                bound = BoundGame(self._game, self._random)
                if (params := pickle.dumps(bound.params.value)) != self._params:
                    if _normalized(params) != _normalized(self._params):
                        self._clear_trees()  # Other parameters make it another game.
                    self._params = params
                yield bound
            finally:
                self._busy = False

    def _shaped(self, rows: NDArray[Any]) -> Any:
        """A row per game, as the user sees it: without `games=`, the only row."""
        return rows if self._axes else rows[0] if rows.ndim > 1 else rows.item()

    def _clear_trees(self) -> None:
        count = len(self._over)
        nodes = memory.zeros("games: the trees", count * (1 + self._game.moves), kernels.NODE)
        self._nodes, self._used, self._roots = nodes, np.array([count]), np.arange(count)

    def _reserve(self, more: int) -> None:
        """Make room for `more` nodes, dropping those that play has left behind."""
        if self._used[0] + more <= len(self._nodes):
            return
        size = 2 * int(self._used[0]) + 2 * more + _LEAST_NODES
        if size > MOST_NODES:
            raise ValueError(f"simulations: the tree would pass {MOST_NODES} nodes")
        kept = memory.zeros("simulations: the tree", size, kernels.NODE)
        used = kernels.compact(self._nodes, self._roots, kept)
        room = kept[: 2 * used + 2 * more + _LEAST_NODES]
        self._nodes, self._used, self._roots = room, np.array([used]), np.arange(len(self._roots))

    def _move_roots(self, roots: Indices, states: Indices, over: Flags, moved: Flags) -> None:
        """A root of -1 gets a new node, for which there must be room."""
        new = self._used[0] + np.arange(np.count_nonzero(roots < 0))
        self._nodes[new] = 0
        self._used[0] += len(new)
        roots[roots < 0] = new
        self._roots, self._states, self._over = roots, states, over

    def _children(self) -> NDArray[np.int64]:
        """Each root's node for each move, or -1, (games, moves)."""
        roots = self._nodes[self._roots]
        games, ranks = np.nonzero(np.arange(self._game.moves) < roots["children"][:, None])
        nodes = roots["first"][games] + ranks
        children = np.full((len(roots), self._game.moves), -1)
        children[games, self._nodes["move"][nodes]] = nodes
        return children

    def _analyse(self) -> Analysis:
        children = self._children()
        visits = np.where(children < 0, 0, self._nodes["visits"][children])
        totals = np.where(children < 0, 0, self._nodes["total"][children])
        count = visits.sum(axis=1)
        with np.errstate(invalid="ignore"):
            values, value = totals / visits, totals.sum(axis=1) / count
        best = np.where(visits == visits.max(axis=1, keepdims=True), values, -np.inf).argmax(axis=1)
        policy = visits / np.maximum(count, 1)[:, None]
        fields = np.where(count > 0, best, -1), value, visits, values, policy
        return Analysis(*map(self._shaped, fields))

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            used = {"_nodes": self._nodes[: self._used[0]].copy(), "_used": self._used.copy()}
            return super().__getstate__() | used | {"_busy": False}


def _normalized(pickled: bytes) -> bytes:
    """The same bytes for a value, whichever version of Python pickled it."""
    return pickled and pickle.dumps(pickle.loads(pickled), protocol=4)
