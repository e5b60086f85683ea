"""Tree search guided by a network."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks, memory
from fastrl._base.arrays import Flags, Indices
from fastrl.search.trees import _kernels as kernels
from fastrl.search.trees._game import BoundGame, Game
from fastrl.search.trees._search import MOST_NODES, TreeSearch


class PUCT(TreeSearch):
    """AlphaZero's search: a network gives each new node its priors P and its value.

    A simulation takes the move with the largest

        Q + exploration * P * sqrt(N) / (1 + n)

    where the node has N visits, and the move n with the mean return Q, which is 0 at first.

    Args:
        game: What to play.
        network: Takes float32 observations, (batch, *observation_shape), and returns the logits of
            the priors, (batch, moves), and the values to the player about to move, (batch,). The
            logits of illegal moves are ignored.
        exploration: In units of reward.
        games: How many games to follow at once, with their leaves in one batch.
        leaves: The most leaves that one tree adds to a batch. Above 1, a descent counts in n before
            its value is known, so the search is wider and no longer exactly the formula's.
        noise, concentration: At the root, P is (1 - noise) P + noise D, where D is drawn once for
            each root from a Dirichlet distribution over its legal moves.
        seed: For the noise.

    Example:
        >>> def network(observations):
        ...     return np.zeros((len(observations), 9)), np.zeros(len(observations))
        >>> PUCT(tic_tac_toe(), network, games=4).run(20).visits.sum(axis=1).tolist()
        [20, 20, 20, 20]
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
        self._leaves = checks.integer("leaves", leaves, 1, MOST_NODES)
        self._new_leaves()  # A batch too large for memory is refused here, not at the first run.
        self._noise_share = checks.number("noise", noise, 0, 1)
        self._concentration = checks.number("concentration", concentration, 1e-100, 1e100)
        self._rng = np.random.default_rng(checks.random_state(seed))
        self._noise = np.zeros((len(self._over), game.moves))

    def _move_roots(self, roots: Indices, states: Indices, over: Flags, moved: Flags) -> None:
        self._noise[moved] = 0
        super()._move_roots(roots, states, over, moved)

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
        leaves, ends = self._new_leaves(), np.empty(self._leaves, np.int64)
        rule = self._exploration, self._noise, self._noise_share
        while left.any():
            self._reserve(leaves.mask.size)
            nodes, roots, states = self._nodes, self._roots, self._states
            try:
                found = bound.call(kernels.gather, (nodes, roots, states), left, rule, ends, leaves)
            except BaseException:
                nodes["pending"] = 0
                raise
            if found:
                logits, values = self._evaluate(leaves.observation[:found])
                row = kernels.expand(nodes, self._used, roots, left, leaves, logits.copy(), values)
                if row < found:
                    raise ValueError(
                        f"network: must return finite numbers, not the value {values[row]} and the"
                        f" logits {logits[row, leaves.mask[row]]} for the legal moves"
                    )
            yield

    def _new_leaves(self) -> kernels.Leaves:
        rows, size = len(self._over) * self._leaves, math.prod(self._game.observation_shape)
        layouts = (rows, int), (rows, int), ((rows, self._game.moves), bool), ((rows, size), "f4")
        return kernels.Leaves(*(memory.zeros("leaves: a batch", *layout) for layout in layouts))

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
