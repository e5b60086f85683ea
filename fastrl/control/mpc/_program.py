"""Turns MPC's options into the quadratic program of csrc/control/mpc/problem.h.

Where the change of input is bounded or has a cost, the program is incremental: its state is
(x, the last input), and its input is the change.
"""

from typing import Any, NamedTuple

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._core.mpc import Problem
from fastrl.control.mpc._options import Sizes, read
from fastrl.control.riccati import solve_dare

_ON_CHANGE = frozenset({"du_min", "du_max", "du_cost"})
_MATRICES = frozenset({"A", "B", "Q", "R", "N", "C", "du_cost", "final_cost"})


class Arrays(NamedTuple):
    """What the solver takes. It keeps its work on each for as long as that comes back."""

    problem: Problem
    reference: Floats
    drift: Floats
    lower: Floats
    upper: Floats
    soft: Floats | None


class Program:
    """The program for some options, of which those that are None are left out. It never changes.

    What the `given` options do not touch is shared with the program that they are `added_to`.
    """

    def __init__(self, sizes: Sizes, given: dict[str, Any], added_to: "Program | None" = None):
        new = {name: read(name, value, sizes) for name, value in given.items() if value is not None}
        self.sizes = sizes
        self.options: dict[str, Floats] = added_to.options | new if added_to else new
        self.incremental: bool = not _ON_CHANGE.isdisjoint(self.options)
        # What the solver's entries are, in its order.
        self.entries = ("x", "u", "du", "y") if self.incremental else ("x", "u", "y")
        base = added_to if added_to and added_to.incremental == self.incremental else None

        if base and _MATRICES.isdisjoint(new):
            problem, self._weights = base.arrays.problem, base._weights
        else:
            problem = self._build_problem()
        if base and not any(name.endswith(("_min", "_max")) for name in new):
            lower, upper = base.arrays.lower, base.arrays.upper
        else:
            lower, upper = self._bounds()
        self.arrays: Arrays = Arrays(
            problem, self._reference(), self._drift(), lower, upper, self._soft()
        )

    def name_entry(self, entry: int) -> tuple[str, int]:
        """Which of x, u, du and y the solver's entry belongs to, and its index there."""
        return [(kind, i) for kind in self.entries for i in range(self._width(kind))][entry]

    def cost(self, path: Floats, excess: Floats) -> float:
        """The cost of the solver's path (T + 1 points), with that of its `excess` (T, entries)."""
        Q, R, N, final_cost = self._weights
        x, u = np.hsplit(path - self.arrays.reference, [Q.shape[-1]])
        terms = (x[:-1], Q, x[:-1]), (u[:-1], R, u[:-1]), (2 * x[:-1], N, u[:-1])
        total = sum(np.sum(a[:, None] @ weights * b[:, None]) for a, weights, b in terms)
        if (soft := self.arrays.soft) is not None:
            total += excess.sum(0) @ np.nan_to_num(soft, posinf=0)
        return float(total + x[-1] @ final_cost @ x[-1])

    def _width(self, kind: str) -> int:
        _, n, m, p = self.sizes
        return n if kind == "x" else p if kind == "y" else m

    def _build_problem(self) -> Problem:
        T, n, m, _ = self.sizes
        A, B, Q, R = (self.options[name] for name in "ABQR")
        N, C = self.options.get("N", np.zeros((n, m))), self.options.get("C", np.zeros((0, n)))
        final_cost = self.options.get("final_cost")
        if self.incremental:
            A, B = _blocks([[A, B], [np.zeros((m, n)), np.eye(m)]]), _blocks([[B], [np.eye(m)]])
            Q, N = _blocks([[Q, N], [N.mT, R]]), _blocks([[N], [R]])
            R = R + self.options.get("du_cost", 0)
            C = _blocks([[C, np.zeros((C.shape[-2], m))]])
            final_cost = None if final_cost is None else np.pad(final_cost, (0, m))
        if final_cost is None:
            final_cost = _riccati_cost(*(M if M.ndim == 2 else M[-1] for M in (A, B, Q, R, N)))
        self._weights: tuple[Floats, ...] = Q, R, N, final_cost
        return Problem(T, self.incremental, A, B, Q, R, N, final_cost, C)

    def _bounds(self) -> tuple[Floats, Floats]:
        lower, upper = (
            self._join([self.options.get(f"{kind}_{side}", none) for kind in self.entries])
            for side, none in [("min", -np.inf), ("max", np.inf)]
        )
        if (lower > upper).any():
            kind, _ = self.name_entry(np.nonzero(lower > upper)[-1][0])
            low, high = np.broadcast_arrays(self.options[f"{kind}_min"], self.options[f"{kind}_max"])
            checks.require(f"{kind}_min", low, low <= high, f"must not exceed {kind}_max")
        return lower, upper

    def _reference(self) -> Floats:
        x, u = self.options.get("x_ref", 0.0), self.options.get("u_ref", 0.0)
        # An incremental state holds the last input, but is measured from this step's reference, so
        # that its error and the change add up to this input's error.
        u = np.vstack([u, u[-1]]) if isinstance(u, np.ndarray) and u.ndim == 2 else u
        return self._join([x, u, 0.0] if self.incremental else [x, u])

    def _drift(self) -> Floats:
        drift = self.options.get("drift", 0.0)
        return self._join([drift, 0.0] if self.incremental else [drift])

    def _soft(self) -> Floats | None:
        if (costs := self.options.get("soft")) is None:
            return None
        states, outputs = np.split(costs, [self.sizes.states])
        return self._join([states, *[np.inf] * (len(self.entries) - 2), outputs])

    def _join(self, parts: list[Any]) -> Floats:
        """The values of the first entries side by side, for each step if any part varies."""
        steps = max(getattr(part, "shape", ())[:-1] for part in parts)
        widths = [self._width(kind) for kind in self.entries[: len(parts)]]
        joined, start = np.empty((*steps, sum(widths))), 0
        for part, width in zip(parts, widths, strict=True):
            joined[..., start : start + width] = part
            start += width
        return joined


def _blocks(rows: list[list[Floats]]) -> Floats:
    """`np.block`, where some of the matrices may have an axis for the steps."""
    steps = max(block.shape[:-2] for row in rows for block in row)
    spread = [[np.broadcast_to(M, steps + M.shape[-2:]) for M in row] for row in rows]
    return np.ascontiguousarray(np.block(spread))


def _riccati_cost(*problem: Floats) -> Floats:
    try:
        return solve_dare(*problem)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(f"final_cost: must be given, since {error}") from None
