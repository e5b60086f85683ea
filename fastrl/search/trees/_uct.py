"""Monte Carlo tree search with random roll-outs."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl.search.trees._game import BoundGame, Game
from fastrl.search.trees._search import TreeSearch

_LONGEST_ROLL_OUT = 100_000
_STRIDE_SECONDS = 0.02  # How often a search returns to Python, for Ctrl-C and the progress bar.


class UCT(TreeSearch):
    """Monte Carlo tree search with uniformly random roll-outs.

    A simulation tries each move of a node once, in random order, and from then on takes the largest

        Q + exploration * sqrt(ln N / n)

    where the node has N visits, and the move n with the mean return Q.

    Args:
        game: What to play.
        exploration: In units of reward.
        rollout_depth: The most moves of a roll-out. By default it goes on to the end of the game.
        seed: For the roll-outs, chance moves, and the order of the moves.

    Example:
        >>> search = UCT(connect_four(), seed=0)
        >>> _ = [search.play(column) for column in (3, 0, 3, 0, 3)]
        >>> search.run(5000).move  # Any other loses at once.
        3
    """

    def __init__(
        self,
        game: Game,
        *,
        exploration: float = math.sqrt(2),
        rollout_depth: int | None = None,
        seed: Any = None,
    ) -> None:
        super().__init__(game, None, exploration, seed)
        self._depth = -_LONGEST_ROLL_OUT  # Negative, as the game must end within them.
        if rollout_depth is not None:
            self._depth = checks.integer("rollout_depth", rollout_depth, 0, _LONGEST_ROLL_OUT)

    def _grow(self, bound: BoundGame, left: NDArray[np.int64]) -> Iterator[None]:
        stride = 1  # A simulation may take nanoseconds or seconds.
        while left[0]:
            began, count = time.monotonic(), min(stride, int(left[0]))
            self._forest.simulate(bound.core, count, self._exploration, self._depth)
            left[0] -= count
            rate = count / max(time.monotonic() - began, 1e-6)
            stride = max(min(16 * stride, int(_STRIDE_SECONDS * rate)), 1)
            yield
