"""The fronts of _tree_kernels.py."""

from __future__ import annotations

import contextlib
import math
import pickle
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl._base.locks import lock_for
from fastrl._base.progress import progress_bar
from fastrl._base.sealed import Sealed, read_only
from fastrl.search.trees import _kernels as kernels
from fastrl.search.trees._game import Game, Session

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import ArrayLike, NDArray

_MOST_NODES = 2**31 - 1
_LEAST_NODES = 4096
_LONGEST_ROLL_OUT = 100_000
_SHIFT_SECONDS = 0.02


@dataclass(frozen=True)
class Analysis:
    """What a search knows of its root. With `games=`, each field has that leading axis.

    Values are sums of rewards to the player about to move. A finished game has the move -1 and no
    visits.
    """

    move: Any  # The most visited, and of those the best.
    value: Any  # The mean over all visits.
    visits: NDArray[np.int64]  # (moves,), with those kept from earlier searches.
    values: NDArray[np.float64]  # (moves,), and NaN where there has been no visit.
    policy: NDArray[np.float64]  # (moves,), each move's share of the visits.


class TreeSearch(Sealed, ABC):
    """Follows a game, and keeps the part of its tree that lies ahead."""

    def __init__(self, game: Game, games: int | None, exploration: float) -> None:
        if not isinstance(game, Game):
            raise TypeError(f"game: must be a fastrl.search.Game, not {type(game).__name__}")
        self._game = game
        self._exploration = checks.number("exploration", exploration, 0)
        self._axes = () if games is None else (checks.integer("games", games, 1, _MOST_NODES),)
        count = math.prod(self._axes)
        _core.require_memory(count * (8.0 * game.start.size + 128 * game.moves), "games: the trees")
        self._lock, self._busy, self._params = lock_for(self), False, b""
        self._states = np.repeat(game._rows(game.start)[0], count, axis=0)
        self._over = np.zeros(count, bool)
        self._clear_trees()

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
        """Add `simulations` visits to the root of each unfinished game."""
        simulations = checks.integer("simulations", simulations, 1)
        least = float(simulations * len(self._over) * kernels.NODE.itemsize)
        _core.require_memory(least, "simulations: the tree")
        with self._using() as session:
            if self._over.all():
                raise ValueError("game: is over, so reset the search first")
            left = np.where(self._over, 0, simulations)
            with progress_bar(progress, "simulation", simulations) as show:
                for _ in self._grow(session, left):
                    if show:
                        show(simulations - int(left.max()))
            return self._analyse()

    def play(self, move: ArrayLike) -> tuple[Any, Any]:
        """Make a move for either side, and keep its subtree. Returns (reward, terminated).

        With `games=` there is a move per game, and those of finished games are ignored.
        """
        moves = self._game._check_moves(move, self._axes).ravel()
        with self._using() as session:
            live = ~self._over
            if not live.any():
                raise ValueError("game: is over, so reset the search first")
            states, rewards, over = self._states.copy(), np.zeros(len(live)), self._over.copy()
            states[live], rewards[live], over[live] = session.play(states, moves, live)
            self._reserve(len(live))
            children = self._children()[np.arange(len(live)), np.where(live, moves, 0)]
            self._move_roots(np.where(live, children, -1), states, over, live)
            return self._shaped(rewards), self._shaped(over.copy())

    def reset(self, state: ArrayLike | None = None, *, where: ArrayLike = True) -> None:
        """Start from `state`, by default the game's first, with an empty tree.

        With `games=`, give one state or one for each, and flags in `where` to spare other games.
        """
        rows, axes = self._game._rows(self._game.start if state is None else state)
        flags = checks.flags("where", where)
        for name, shape in ("state", axes), ("where", flags.shape):
            if shape not in ((), self._axes):
                raise ValueError(f"{name}: must have the leading axes {self._axes}, not {shape}")
        with self._using() as session:
            chosen = np.full(len(self._over), flags)
            states = np.where(chosen[:, None], rows, self._states)
            if not session.masks(states[chosen]).any(axis=1).all():
                raise ValueError("state: has no legal move")
            self._reserve(len(chosen))
            roots = np.where(chosen, -1, self._roots)
            self._move_roots(roots, states, self._over & ~chosen, chosen)

    @abstractmethod
    def _grow(self, session: Session, left: NDArray[np.int64]) -> Iterator[None]:
        """Count `left` down to 0, and yield often."""

    def _session(self) -> Session:
        return Session(self._game)

    @contextlib.contextmanager
    def _using(self) -> Iterator[Session]:
        with self._lock:
            if self._busy:
                raise RuntimeError("network: must not use the search that is calling it")
            try:
                self._busy = True
                session = self._session()
                if (params := pickle.dumps(session.params.value)) != self._params:
                    self._clear_trees()  # They are of another game.
                    self._params = params
                yield session
            finally:
                self._busy = False

    def _shaped(self, rows: NDArray[Any]) -> Any:
        return rows if self._axes else rows[0] if rows.ndim > 1 else rows.item()

    def _clear_trees(self) -> None:
        count = len(self._over)
        forest = np.zeros(count, kernels.NODE), np.array([count]), np.arange(count)
        self._nodes, self._used, self._roots = forest

    def _reserve(self, more: int) -> None:
        """Make room for `more` nodes, dropping those that play has left behind."""
        if self._used[0] + more <= len(self._nodes):
            return
        size = 2 * int(self._used[0]) + 2 * more + _LEAST_NODES
        if size > _MOST_NODES:
            raise ValueError(f"simulations: the tree would pass {_MOST_NODES} nodes")
        _core.require_memory(float(size * kernels.NODE.itemsize), "simulations: the tree")
        kept = np.empty(size, kernels.NODE)
        used = kernels.compact(self._nodes, self._roots, kept)
        room = kept[: 2 * used + 2 * more + _LEAST_NODES]
        self._nodes, self._used, self._roots = room, np.array([used]), np.arange(len(self._roots))

    def _move_roots(
        self,
        roots: NDArray[np.int64],
        states: NDArray[np.int64],
        over: NDArray[np.bool_],
        moved: NDArray[np.bool_],
    ) -> None:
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
            return vars(self) | used | {"_lock": None, "_busy": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=lock_for(self))


class UCT(TreeSearch):
    """Monte Carlo tree search with uniformly random roll-outs.

    A simulation tries each move of a node once, in random order, and from then on takes the largest

        Q + exploration * sqrt(ln N / n)

    where the node has N visits, and the move n with the mean return Q. `exploration` is in units of
    reward. A roll-out stops at the end of the game, or after `rollout_depth` moves.
    """

    def __init__(
        self,
        game: Game,
        *,
        exploration: float = math.sqrt(2),
        rollout_depth: int | None = None,
        seed: Any = None,
    ) -> None:
        super().__init__(game, None, exploration)
        self._depth = -_LONGEST_ROLL_OUT
        if rollout_depth is not None:
            self._depth = checks.integer("rollout_depth", rollout_depth, 0, _LONGEST_ROLL_OUT)
        self._random = checks.random_state(seed)

    def _session(self) -> Session:
        return Session(self._game, self._random)

    def _grow(self, session: Session, left: NDArray[np.int64]) -> Iterator[None]:
        stride = 1  # A simulation may take nanoseconds or seconds.
        while left[0]:
            self._reserve(self._game.moves)
            began, count = time.monotonic(), min(stride, int(left[0]))
            tree = self._nodes, self._used, int(self._roots[0]), self._states[0]
            done = session.call(kernels.simulate, *tree, count, self._exploration, self._depth)
            left[0] -= done
            rate = done / max(time.monotonic() - began, 1e-6)
            stride = max(min(16 * stride, int(_SHIFT_SECONDS * rate)), 1)
            yield


class PUCT(TreeSearch):
    """AlphaZero's search: a network gives each new node its priors P and its value.

    A simulation takes the move with the largest

        Q + exploration * P * sqrt(N) / (1 + n)

    where the node has N visits, and the move n with the mean return Q, which is 0 at first.

    Args:
        network: Takes float32 observations, (batch, *observation_shape), and returns the logits of
            the priors, (batch, moves), and the values to the player about to move, (batch,). The
            logits of illegal moves are ignored.
        games: How many games to follow at once, with their leaves in one batch.
        leaves: The most leaves that one tree adds to a batch. Above 1, a descent counts in n before
            its value is known, so the search is wider and no longer exactly the formula's.
        noise, concentration: At the root, P is (1 - noise) P + noise D, where D is drawn once for
            each root from a Dirichlet distribution over its legal moves.
    """

    _assignable = ("network",)

    def __init__(
        self,
        game: Game,
        network: Callable[[NDArray[np.float32]], tuple[Any, Any]],
        *,
        exploration: float = 1.5,
        games: int | None = None,
        leaves: int = 1,
        noise: float = 0.0,
        concentration: float = 0.3,
        seed: Any = None,
    ) -> None:
        super().__init__(game, games, exploration)
        if not callable(network):
            raise TypeError(f"network: must be callable, not {type(network).__name__}")
        self.network = network
        self._leaves = checks.integer("leaves", leaves, 1, _MOST_NODES)
        row = 8.0 * math.prod(game.observation_shape) + 128 * game.moves
        _core.require_memory(len(self._over) * self._leaves * row, "leaves: a batch")
        self._noise_share = checks.number("noise", noise, 0, 1)
        self._concentration = checks.number("concentration", concentration, 1e-100, 1e100)
        self._rng = np.random.default_rng(checks.random_state(seed))
        self._noise = np.zeros((len(self._over), game.moves))

    def _move_roots(
        self,
        roots: NDArray[np.int64],
        states: NDArray[np.int64],
        over: NDArray[np.bool_],
        moved: NDArray[np.bool_],
    ) -> None:
        self._noise[moved] = 0
        super()._move_roots(roots, states, over, moved)

    def _draw_noise(self, session: Session) -> None:
        due = ~(self._over | self._noise.any(axis=1))
        masks, alpha = session.masks(self._states[due]), self._concentration
        # The logarithms of gamma variates, which themselves underflow at a small concentration.
        logs = np.log(self._rng.standard_gamma(alpha + 1, masks.shape))
        logs -= self._rng.standard_exponential(masks.shape) / alpha
        logs = np.where(masks, logs, -1e300)
        draws = np.exp(logs - logs.max(axis=1, keepdims=True))
        self._noise[due] = draws / draws.sum(axis=1, keepdims=True)

    def _grow(self, session: Session, left: NDArray[np.int64]) -> Iterator[None]:
        if self._noise_share:
            self._draw_noise(session)
        rows, moves, shape = (
            len(left) * self._leaves,
            self._game.moves,
            self._game.observation_shape,
        )
        ends = np.empty(self._leaves, np.int64)
        leaves = kernels.Leaves(
            np.empty(rows, np.int64),
            np.empty(rows, np.int64),
            np.empty((rows, moves), bool),
            np.empty((rows, math.prod(shape)), np.float32),
        )
        rule = self._exploration, self._noise, self._noise_share
        while left.any():
            self._reserve(rows * moves)
            nodes, roots = self._nodes, self._roots
            found = session.call(
                kernels.gather, nodes, roots, self._states, left, *rule, ends, leaves
            )
            if found:
                logits, values = self._evaluate(leaves.observation[:found].reshape(found, *shape))
                row = kernels.absorb(nodes, self._used, roots, left, leaves, logits.copy(), values)
                if row < found:
                    raise ValueError(
                        f"network: must return finite numbers, not the value {values[row]} and the"
                        f" logits {logits[row, leaves.mask[row]]} for the legal moves"
                    )
            yield

    def _evaluate(self, observations: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
        count, answer = len(observations), self.network(observations.copy())  # It may keep them.
        if not (isinstance(answer, tuple | list) and len(answer) == 2):
            raise TypeError(f"network: must return (logits, values), not {type(answer).__name__}")
        logits, values = (checks.floats("network", part) for part in answer)
        if logits.shape != (count, self._game.moves) or values.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"network: must return logits of shape {count, self._game.moves} and values of"
                f" shape {(count,)}, not {logits.shape} and {values.shape}"
            )
        return logits, values.flatten()
