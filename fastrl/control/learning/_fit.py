"""Linear or affine dynamics by least squares, from a batch of transitions or from a stream."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastrl import _core
from fastrl._base import checks
from fastrl._base.sealed import Sealed
from fastrl._core import trajectories as _kernels
from fastrl.control import _arguments
from fastrl.control._matrices import Floats

_NAMES = "states", "controls", "next_states"
_MOST_COLUMNS = 300  # Past this, LAPACK's blocked reflections beat the kernel's.


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The dynamics x <- Ax + Bu + drift + w, where w has covariance `noise`."""

    A: Floats  # (n, n)
    B: Floats  # (n, m)
    drift: Floats  # (n,): 0 unless the fit was affine
    noise: Floats  # (n, n): NaN if there were no more transitions than unknowns per state
    A_error: Floats  # (n, n): the standard error of each entry
    B_error: Floats  # (n, m)
    samples: int

    def predict(self, x: ArrayLike, u: ArrayLike) -> Floats:
        """The mean next state (..., n), from states (..., n) and inputs (..., m)."""
        n, m = self.B.shape
        x = _arguments.rows("x", checks.finite("x", x), n)
        u = _arguments.rows("u", checks.finite("u", u), m)
        return x @ self.A.T + u @ self.B.T + self.drift


class Summary(NamedTuple):
    """All that a fit keeps of its transitions."""

    factor: Floats  # R in the QR decomposition of the weighted rows (1, x, u, next x)
    weight: float
    samples: int


class RecursiveFit(Sealed):
    """The least-squares fit of x <- Ax + Bu (+ drift, if `affine`), updated as transitions come.

    There are n `states` and m `inputs`. Each transition multiplies the weight of all earlier ones
    by `forgetting`, so the fit remembers about 1 / (1 - forgetting) of them. It needs no prior, and
    takes O((2n + m)^2) time per transition, and that much memory in all.
    """

    def __init__(
        self, states: int, inputs: int, *, affine: bool = False, forgetting: float = 1.0
    ) -> None:
        n, m = checks.integer("states", states, 1), checks.integer("inputs", inputs, 0)
        self._layout = n, m, bool(affine)
        self._forgetting = checks.number("forgetting", forgetting, 0, 1)
        unknowns = n + m + bool(affine)
        if (1 - self._forgetting) * unknowns >= 1:
            raise ValueError(
                f"forgetting: must be above {1 - 1 / unknowns:.6g}, to remember more transitions "
                f"than the {unknowns} unknowns of each state, not {forgetting}"
            )
        if unknowns > _MOST_COLUMNS:
            _core.require_memory(48.0 * (unknowns + n) ** 2, "a model of this size")
        self._summary = Summary(np.zeros((unknowns + n, unknowns + n)), 0.0, 0)

    @property
    def samples(self) -> int:
        """How many transitions have been added."""
        return self._summary.samples

    def add(self, states: ArrayLike, controls: ArrayLike, next_states: ArrayLike) -> None:
        """Add one transition, or arrays (..., n), (..., m) and (..., n) of them, oldest first."""
        n, m, _ = self._layout
        x = _arguments.rows("states", checks.floats("states", states), n)
        u = _arguments.rows("controls", checks.floats("controls", controls), m)
        after = _arguments.rows("next_states", checks.floats("next_states", next_states), n)
        if x.shape != after.shape or x.shape[:-1] != u.shape[:-1]:
            shapes = ", ".join(
                f"{k} has {v.shape}" for k, v in zip(_NAMES, (x, u, after), strict=True)
            )
            raise ValueError(f"the leading axes must agree: {shapes}")
        while True:  # Again, if another thread has added meanwhile.
            before = self._summary
            summary = self._absorb(before, x, u, after)
            if self._summary is before:
                self._summary = summary
                return

    def model(self) -> LinearModel:
        """The fit so far. Raises LinAlgError, with the cause, if the data cannot identify it."""
        return self._model(self._summary, explored=False)

    def _absorb(self, summary: Summary, *data: Floats) -> Summary:
        count, forgetting = data[0].size // self._layout[0], self._forgetting
        factor: Floats | None
        if len(summary.factor) > _MOST_COLUMNS and count > 16:
            factor = _absorb_wide(summary.factor, self._layout[2], data, forgetting)
        else:
            factor = _kernels.absorb(
                *self._layout, summary.factor, data[0], data[1], data[2], forgetting
            )
        if factor is None:
            for name, values in zip(_NAMES, data, strict=True):
                checks.finite(name, values)
            largest = _NAMES[np.argmax([np.abs(values).max(initial=0) for values in data])]
            raise ValueError(f"{largest}: are so large that their squares overflow")
        kept = forgetting**count
        added = count if forgetting == 1 else (1 - kept) / (1 - forgetting)
        return Summary(factor, kept * summary.weight + added, summary.samples + count)

    def _model(self, summary: Summary, *, explored: bool) -> LinearModel:
        (n, m, affine), (factor, weight, samples) = self._layout, summary
        if samples < n + m + affine:
            raise _unidentified(f"it needs at least {n + m + affine} transitions, not {samples}")
        culprit, fitted, errors, noise = _kernels.solve_fit(n, m, affine, factor, weight, explored)
        if culprit >= 0:
            raise _unidentified(_explain(culprit - affine, n, not factor[:, culprit].any(), affine))
        A, B = slice(affine, affine + n), slice(affine + n, None)
        drift = fitted[:, 0].copy() if affine else np.zeros(n)
        return LinearModel(
            fitted[:, A].copy(),
            fitted[:, B].copy(),
            drift,
            noise,
            errors[:, A],
            errors[:, B],
            samples,
        )


def fit_dynamics(
    states: ArrayLike,
    controls: ArrayLike,
    next_states: ArrayLike | None = None,
    *,
    affine: bool = False,
) -> LinearModel:
    """The A, B and, if `affine`, drift that minimise the sum of |next x - Ax - Bu - drift|^2.

    The arrays are (..., T, n), (..., T, m) and (..., T, n); with one state or input, (T,) passes.
    Without `next_states`, `states` holds whole paths (..., T + 1, n). Raises LinAlgError, with the
    cause, if the data cannot identify the model.
    """
    x, u = _table("states", states), checks.floats("controls", controls)
    u = u[..., None] if u.ndim == x.ndim - 1 else _table("controls", u)
    if next_states is not None:
        after = _table("next_states", next_states)
    elif x.shape[-2] == u.shape[-2] + 1:
        x, after = x[..., :-1, :], x[..., 1:, :]
    else:
        raise ValueError(
            f"states: must have one step more than the {u.shape[-2]} of controls, not "
            f"{x.shape[-2]}, unless next_states is given"
        )
    if x.shape[-1] > math.prod(x.shape[:-1]):
        raise _unidentified(f"states has shape {x.shape}, with fewer transitions than columns")
    fit = RecursiveFit(x.shape[-1], u.shape[-1], affine=affine)
    fit.add(x, u, after)
    return fit.model()


def _table(name: str, value: Any) -> Floats:
    values = checks.floats(name, value)
    return values.reshape(-1, 1) if values.ndim < 2 else values


def _absorb_wide(
    factor: Floats, affine: bool, data: tuple[Floats, ...], forgetting: float
) -> Floats | None:
    from scipy.linalg.lapack import dtpqrt

    count = math.prod(data[0].shape[:-1])
    parts = [np.ones((count, int(affine))), *(part.reshape(count, part.shape[-1]) for part in data)]
    step = max(64, 10**9 // factor.size)  # Short enough for Ctrl-C.
    with np.errstate(invalid="ignore"):
        factor = np.multiply(factor, forgetting ** (count / 2), order="F")
        for first in range(0, count, step):
            rows = np.hstack([part[first : first + step] for part in parts])
            rows *= forgetting ** ((count - 1 - first - np.arange(len(rows))[:, None]) / 2)
            factor = dtpqrt(0, 32, factor, rows, overwrite_a=True)[0]
        factor = np.multiply(factor, np.where(factor.diagonal() < 0, -1, 1)[:, None], order="C")
    return factor if (np.abs(factor) < 1e150).all() else None


def _unidentified(cause: str) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(f"the data cannot identify the model: {cause}")


def _explain(column: int, n: int, zero: bool, affine: bool) -> str:
    if column < 0:
        return "a combination of the states and inputs is constant, and so passes for the drift"
    name = f"state {column}" if column < n else f"input {column - n}"
    if zero:
        return f"{name} is always 0"
    others = "other states" if column < n else "states and the other inputs"
    cure = "start from more varied states" if column < n else "add noise to the inputs"
    return f"{name} {'is constant, or ' * affine}follows the {others} too closely; {cure}"
