"""Grid worlds from an ASCII map."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Model
from fastrl.planning._models import tables
from fastrl.planning._models.assembly import expected_rewards, outcomes_to_keep
from fastrl.planning._models.base import by_state
from fastrl.planning._models.labels import Labels
from fastrl.planning._models.mdp import MDP, SAVED_KINDS
from fastrl.planning._models.tables import RESTART, Pairs, Table, offsets, require_room

_ARROWS = np.array(list("↑→↓←"))
_DOWN, _RIGHT = np.array([-1, 0, 1, 0]), np.array([0, 1, 0, -1])


class GridWorld(MDP):
    """An MDP on a map, where state row * width + column is a cell, counted from the top left.

    Actions 0 to 3 move up, right, down and left. A move into a wall or off the map stays put.

    Args:
        layout: The rows, as lines of one string or as a list. "." is open, "#" a wall and "S" a
            start; without one, any open cell is. Spaces are ignored.
        exits: Maps a character to a reward. The episode ends in such a cell, which is worth that.
        traps: Maps a character to the reward for a step into it, which leads back to a start.
        step_reward: For every other step.
        slip: The probability of moving at a right angle instead, half of it to each side.
        time_limit: As for `MDP`.

    Raises:
        ValueError: The layout is malformed, or the model needs more memory than the machine has.

    Example:
        >>> print(fastrl.solve(GridWorld(["S.#G", "#..."], slip=0.1), discount=1))
        → ↓ # G
        # → → ↑
    """

    __module__ = "fastrl.envs"  # Its public path, even before that package is imported.

    def __init__(
        self,
        layout: str | Sequence[str],
        *,
        exits: Mapping[str, float] | None = None,
        traps: Mapping[str, float] | None = None,
        step_reward: float = -1,
        slip: float = 0,
        time_limit: int | None = None,
    ) -> None:
        exits, traps = _read_rewards("exits", exits, {"G": 0}), _read_rewards("traps", traps, {})
        self._cells = _read_layout(layout, [*".#S", *exits, *traps])
        self._shape = self._cells.shape
        cells = self._cells.ravel()
        is_open = self._open().ravel()
        starts = np.flatnonzero(cells == "S" if "S" in cells else is_open)
        if not len(starts):
            raise ValueError("layout: has no open cell")

        pays = np.zeros(len(cells))
        for symbol, paid in (exits | traps).items():
            pays[cells == symbol] = paid
        is_trap = np.isin(cells, list(traps))
        slip = checks.number("slip", slip, 0, 1)
        step_reward = checks.number("step_reward", step_reward)
        require_room(f"layout: a grid of {len(cells)} cells", 4 * len(cells), 12 * len(cells))

        # Any action in a closed cell ends the episode there, with what the cell pays.
        after, probability = self._moves(is_open, slip)
        counts = np.repeat(np.where(is_open, len(probability), 1), 4)
        leaves_open = np.repeat(np.repeat(is_open, 4), counts)
        successor = np.repeat(np.arange(len(cells), dtype=np.int32), counts.reshape(-1, 4).sum(1))
        successor[leaves_open] = after.ravel()
        weight = np.ones(len(successor))
        weight[leaves_open] = np.tile(probability, 4 * len(after))

        # A move into an exit that pays goes on, so that the exit's own step collects the reward.
        trapped, worth = leaves_open & is_trap[successor], np.where(is_trap, 0, pays)
        reward = np.where(leaves_open, step_reward, worth[successor])
        reward[trapped] = pays[successor[trapped]]
        ends = ~leaves_open | (~is_open & ~is_trap & (worth == 0))[successor]
        successor[trapped] = starts[0] if len(starts) == 1 else RESTART

        start = np.bincount(starts, minlength=len(cells)) / len(starts)
        self._set_episodes(len(cells), start, time_limit, Labels())
        pairs, table = Pairs(len(cells), 4), Table(offsets(counts), successor, weight, reward, ends)
        rewards, error = expected_rewards(pairs, table)
        self._outcomes = outcomes_to_keep(pairs, table)
        if len(starts) > 1 and trapped.any():
            table, row_of = tables.spread_restarts(table, self.start)
            pairs = Pairs(len(cells), 4, row_of=row_of)
        rows = Model.from_table(pairs.layout(), table.layout(), None, 0)
        self._model = rows.with_rewards(rewards, *error)

    def _moves(self, is_open: Flags, slip: float) -> tuple[Indices, Floats]:
        """The cells (open cells, 4, K) that each action may lead to, and their probabilities."""
        height, width = self.shape
        state = np.flatnonzero(is_open)[:, None]
        after = (state // width + _DOWN).clip(0, height - 1) * width
        after += (state % width + _RIGHT).clip(0, width - 1)
        after = np.where((self._cells.ravel() == "#")[after], state, after).astype(np.int32)
        probability = np.array([1 - slip, slip / 2, slip / 2])
        heading = (np.arange(4)[:, None] + np.array([0, 1, 3])[probability > 0]) % 4
        return after[:, heading], probability[probability > 0]

    def arrows(self, policy: Any) -> str:
        """Draw a policy as text.

        Args:
            policy: The action for each state, (S,).

        Returns:
            The map, with an arrow in each open cell.

        Example:
            >>> GridWorld(["S.G"]).arrows([1, 1, 0])
            '→ → G'
        """
        actions = checks.integers("policy", by_state("policy", self, policy))
        if actions.size != self.num_states:
            raise ValueError(f"policy: must have shape {(self.num_states,)}, not {actions.shape}")
        checks.require("policy", actions, (actions >= 0) & (actions < 4), "must be from 0 to 3")
        drawn = np.where(self._open(), _ARROWS[actions.reshape(self.shape)], self._cells)
        return "\n".join(" ".join(row) for row in drawn)

    def _open(self) -> Flags:
        return np.isin(self._cells, [".", "S"])

    def _draw(self, values: Floats, policy: NDArray[Any], ax: Any) -> None:
        shown = np.ma.array(values.reshape(self.shape), mask=self._cells == "#")
        ax.figure.colorbar(ax.imshow(shown), label="value")
        if max(self.shape) <= 50:  # Beyond that, arrows would hide the colours.
            actions = likeliest(policy).reshape(self.shape)[self._open()]
            row, column = self._open().nonzero()
            style = {"pivot": "middle", "color": "white", "scale_units": "xy", "scale": 2}
            ax.quiver(column, row, _RIGHT[actions], _DOWN[actions], angles="xy", **style)

    def _saved(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        settings, arrays = super()._saved()
        return settings, arrays | {"layout": self._cells}

    def _restore(self, settings: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        super()._restore(settings, arrays)
        self._cells = cells = arrays["layout"]
        if cells.dtype != "U1" or (cells.ndim, cells.shape, self.num_actions) != (2, self.shape, 4):
            raise ValueError("layout: does not fit the model")


SAVED_KINDS["GridWorld"] = GridWorld


def likeliest(policy: NDArray[Any]) -> Indices:
    """Each state's action, or the likeliest one of a stochastic policy that was evaluated."""
    return policy if policy.ndim == 1 else policy.argmax(1)


def _read_rewards(name: str, given: Any, default: dict[str, float]) -> dict[str, float]:
    if given is None:
        return default
    if not hasattr(given, "items"):
        raise TypeError(f"{name}: must map characters to rewards, not be {type(given).__name__}")
    return {key: checks.number(f"{name}[{key!r}]", paid) for key, paid in given.items()}


def _read_layout(layout: str | Sequence[str], symbols: list[str]) -> NDArray[np.str_]:
    if len(set(symbols)) < len(symbols):
        raise ValueError("exits and traps: each needs a character of its own, other than . # S")
    try:
        lines = layout.splitlines() if isinstance(layout, str) else list(map("".join, layout))
    except TypeError:
        raise TypeError("layout: must be a string, or a list with one for each row") from None
    rows = [list("".join(line.split())) for line in lines if line.strip()]
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"layout: row {number} has {len(row)} cells, not {len(rows[0])}")
        if unknown := set(row).difference(symbols):
            raise ValueError(f"layout: {min(unknown)!r} in row {number} is not in exits or traps")
    return np.array(rows, "U1")
