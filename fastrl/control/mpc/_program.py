"""Turns MPC's options into the quadratic program of csrc/control/mpc/problem.h.

Where the change of input is bounded or has a cost, the program is incremental: its state is
(x, the last input), and its input is the change.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._core.mpc import Problem
from fastrl.control.mpc._options import Sizes, read
from fastrl.control.riccati import solve_dare

_ON_CHANGE = {"du_min", "du_max", "du_cost"}
_MATRICES = {"A", "B", "Q", "R", "N", "C", "du_cost", "final_cost"}
_BOUNDS = {f"{kind}_{side}" for kind in ("x", "u", "du", "y") for side in ("min", "max")}
CHANGEABLE = _MATRICES | _BOUNDS | {"x_ref", "u_ref", "drift", "soft"}


class Arrays(NamedTuple):
    """What the solver takes. It keeps its work on them for as long as they come back."""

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
        self._places = _places(sizes, self.incremental)
        whole = added_to is None or added_to.incremental != self.incremental
        if added_to:
            self._weights: tuple[Floats, ...] = added_to._weights
            problem, reference, drift, lower, upper, soft = added_to.arrays
        if whole or not _MATRICES.isdisjoint(new):
            problem = self._problem()
        if whole or "x_ref" in new or "u_ref" in new:
            reference = self._reference()
        if whole or "drift" in new:
            drift = self._join("u" if self.incremental else "x", x=self.options.get("drift"))
        if whole or not _BOUNDS.isdisjoint(new):
            lower, upper = self._bounds()
        if whole or "soft" in new:
            soft = self._soft()
        self.arrays: Arrays = Arrays(problem, reference, drift, lower, upper, soft)

    def name_entry(self, entry: int) -> tuple[str, int]:
        """Which of x, u, du and y the solver's entry belongs to, and its index there."""
        kind = next(kind for kind, place in self._places.items() if entry < place.stop)
        return kind, entry - self._places[kind].start

    def cost(self, path: Floats, excess: Floats) -> float:
        """The cost of the solver's path (T + 1 points), with that of its `excess` (T, entries)."""
        Q, R, N, final_cost = self._weights
        x, u = np.hsplit(path - self.arrays.reference, [Q.shape[-1]])
        terms = (x[:-1], Q, x[:-1]), (u[:-1], R, u[:-1]), (2 * x[:-1], N, u[:-1])
        total = sum(np.sum(a[:, None] @ weights * b[:, None]) for a, weights, b in terms)
        if (soft := self.arrays.soft) is not None:
            total += excess.sum(0) @ np.where(soft < np.inf, soft, 0)
        return float(total + x[-1] @ final_cost @ x[-1])

    def _problem(self) -> Problem:
        T, n, m, _ = self.sizes
        A, B, Q, R = (self.options[name] for name in "ABQR")
        N, C = self.options.get("N", np.zeros((n, m))), self.options.get("C", np.zeros((0, n)))
        final_cost, du_cost = self.options.get("final_cost"), self.options.get("du_cost")
        if final_cost is None and du_cost is None:  # The last input then has no effect on it.
            final_cost = _riccati_cost(A, B, Q, R, N)
        if self.incremental:
            A, Q = _blocks(A, B, 0, np.eye(m)), _blocks(Q, N, N.mT, R)
            B, N = A[..., n:].copy(), Q[..., n:].copy()
            R = R if du_cost is None else R + du_cost
            C = np.concatenate([C, np.zeros((*C.shape[:-1], m))], -1)
            if final_cost is None:
                final_cost = _riccati_cost(A, B, Q, R, N)
            else:
                final_cost = _blocks(final_cost, 0, 0, np.zeros((m, m)))
        assert final_cost is not None
        self._weights = Q, R, N, final_cost
        return Problem(T, self.incremental, A, B, Q, R, N, final_cost, C)

    def _reference(self) -> Floats:
        x, u = self.options.get("x_ref"), self.options.get("u_ref")
        # An incremental state holds the last input, but is measured from this step's reference, so
        # that its error and the change add up to this input's error.
        u = u if u is None or u.ndim == 1 else np.concatenate([u, u[-1:]])
        return self._join("du" if self.incremental else "u", x=x, u=u)

    def _bounds(self) -> tuple[Floats, Floats]:
        lower, upper = (
            self._join("y", none, **{k: self.options.get(f"{k}_{side}") for k in self._places})
            for side, none in [("min", -np.inf), ("max", np.inf)]
        )
        if (lower > upper).any():
            kind, _ = self.name_entry(np.nonzero(lower > upper)[-1][0])
            low, high = (
                side[..., self._places[kind]] for side in np.broadcast_arrays(lower, upper)
            )
            checks.require(f"{kind}_min", low, low <= high, f"must not exceed {kind}_max")
        return lower, upper

    def _soft(self) -> Floats | None:
        costs, n = self.options.get("soft"), self.sizes.states
        return None if costs is None else self._join("y", np.inf, x=costs[:n], y=costs[n:])

    def _join(self, last: str, rest: float = 0.0, **parts: Floats | None) -> Floats:
        """A value for each entry up to those of the kind `last`, at each step if a part varies."""
        given = {kind: part for kind, part in parts.items() if part is not None}
        steps = max([(), *(part.shape[:-1] for part in given.values())])
        joined = np.full((*steps, self._places[last].stop), rest)
        for kind, part in given.items():
            joined[..., self._places[kind]] = part
        return joined


@functools.lru_cache
def _places(sizes: Sizes, incremental: bool) -> dict[str, slice]:
    """Where each kind of quantity lies among the solver's entries."""
    _, n, m, p = sizes
    size = n + m + m * incremental
    places = {"x": slice(0, n), "u": slice(n, n + m), "du": slice(n + m, size)}
    return places | {"y": slice(size, size + p)}


def _blocks(top_left: Floats, top_right: Any, bottom_left: Any, bottom_right: Floats) -> Floats:
    """A square matrix from four blocks, of which any may have an axis for the steps."""
    n, size = top_left.shape[-1], top_left.shape[-1] + bottom_right.shape[-1]
    steps = max(np.shape(block)[:-2] for block in (top_left, top_right, bottom_right))
    whole = np.empty((*steps, size, size))
    whole[..., :n, :n], whole[..., :n, n:] = top_left, top_right
    whole[..., n:, :n], whole[..., n:, n:] = bottom_left, bottom_right
    return whole


def _riccati_cost(*matrices: Floats) -> Floats:
    try:
        return solve_dare(*(M if M.ndim == 2 else M[-1] for M in matrices))
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(f"final_cost: must be given, since {error}") from None
