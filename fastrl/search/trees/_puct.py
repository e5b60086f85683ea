"""Tree search guided by a network."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks, memory
from fastrl._base.arrays import Flags, Indices
from fastrl._core import trees
from fastrl.search.trees._game import BoundGame, Game
from fastrl.search.trees._search import MOST_NODES, TreeSearch


class PUCT(TreeSearch):
    """AlphaZero's search: a network gives each new node its priors P and its value.

    A simulation takes the move with the largest

        Q + exploration * P * sqrt(N) / (1 + n)

    where the node has N visits, and the move n with the mean return Q.

    Args:
        game: What to play.
        network: Takes float32 observations, (batch, *observation_shape), and returns the logits of
            the priors, (batch, moves), and the values to the player about to move, (batch,). The
            logits of illegal moves are ignored.
        exploration: In units of reward.
        untried: The Q of a move with no visit: "zero", or "parent" for the mean return of its node,
            which suits rewards that are not centred on zero.
        games: How many games to follow at once, with their leaves in one batch.
        leaves: The most leaves that one tree adds to a batch. Above 1, a descent counts in n before
            its value is known, so the search is wider and no longer exactly the formula's.
        noise, concentration: At the root, P is (1 - noise) P + noise D, where D is drawn once for
            each root from a Dirichlet distribution over its legal moves.
        seed: For the noise, and for chance moves.

    Example:
        >>> def network(observations):
        ...     return np.zeros((len(observations), 9)), np.zeros(len(observations))
        >>> PUCT(tic_tac_toe(), network, games=4).run(20).visits.sum(axis=1).tolist()
        [20, 20, 20, 20]
    """

    _assignable = ("network",)
    _untried = "zero"  # Pickles of earlier releases have no other.

    def __init__(
        self,
        game: Game,
        network: Callable[[NDArray[np.float32]], tuple[Any, Any]],
        *,
        exploration: float = 1.5,
        untried: str = "zero",
        games: int | None = None,
        leaves: int = 1,
        noise: float = 0.0,
        concentration: float = 0.3,
        seed: Any = None,
    ) -> None:
        super().__init__(game, games, exploration, seed)
        if not callable(network):
            raise TypeError(f"network: must be callable, not {type(network).__name__}")
        self.network = network
        self._untried = checks.choice("untried", untried, ("zero", "parent"))
        self._leaves = checks.integer("leaves", leaves, 1, MOST_NODES)
        self._new_batch()  # A batch too large for memory is refused here, not at the first run.
        self._noise_share = checks.number("noise", noise, 0, 1)
        self._concentration = checks.number("concentration", concentration, 1e-100, 1e100)
        self._rng = np.random.default_rng(checks.random_state(seed))
        self._noise = np.zeros((len(self._over), game.moves))

    def _move_roots(self, moved: Flags, moves: Indices, states: Indices, over: Flags) -> None:
        self._noise[moved] = 0
        super()._move_roots(moved, moves, states, over)

    def _draw_noise(self, bound: BoundGame) -> None:
        due = ~(self._over | self._noise.any(axis=1))
        masks, alpha = bound.masks(self._states[due]), self._concentration
        # The logarithms of gamma variates, which themselves underflow at a small concentration.
        logs = np.log(self._rng.standard_gamma(alpha + 1, masks.shape))
        logs -= self._rng.standard_exponential(masks.shape) / alpha
        logs = np.where(masks, logs, -1e300)
        draws = np.exp(logs - logs.max(axis=1, keepdims=True))
        self._noise[due] = draws / draws.sum(axis=1, keepdims=True)

    def _grow(self, bound: BoundGame, left: NDArray[np.int64]) -> Iterator[None]:
        if self._noise_share:
            self._draw_noise(bound)
        rule = trees.PriorRule(self._exploration, self._untried == "parent", self._noise_share)
        forest, batch = self._forest, self._new_batch()
        while left.any():
            if found := forest.gather(bound.core, rule, self._noise, self._leaves, left, batch):
                forest.expand(*self._evaluate(batch[:found]), left)
            yield

    def _new_batch(self) -> NDArray[np.float32]:
        shape = len(self._over) * self._leaves, math.prod(self._game.observation_shape)
        return memory.zeros("leaves: a batch", shape, np.float32)

    def _evaluate(self, rows: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
        count = len(rows)
        observations = rows.reshape(count, *self._game.observation_shape)
        answer = self.network(observations.copy())  # It may keep them.
        if not (isinstance(answer, tuple | list) and len(answer) == 2):
            raise TypeError(f"network: must return (logits, values), not {type(answer).__name__}")
        logits, values = (checks.floats("network", part) for part in answer)
        if logits.shape != (count, self._game.moves) or values.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"network: must return logits of shape {count, self._game.moves} and values of"
                f" shape {(count,)}, not {logits.shape} and {values.shape}"
            )
        return logits, values.flatten()
