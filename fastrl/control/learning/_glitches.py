"""Keeps a sensor's glitches out of a least-squares fit, which would never forget one.

An entry of a next state is an outlier if fitting it would raise that entry's sum of squared
residuals by more than noise could. That is Student's t test of the prediction, so it allows for the
model's own errors, however far out the state is, and units do not matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags, Floats
from fastrl.control import _arguments
from fastrl.control.learning._fit import LinearModel, RecursiveFit, Summary

_SIGMAS = 6  # An outlier is as rare as a normal draw this many standard deviations out.
_POLE_SIGMAS = 2  # The same for an unstable pole. It is lower, as a late redesign loses the plant.
# The noise counts as at least this share of an entry's usual size, so that an encoder's tick or a
# slight nonlinearity is no outlier.
_LEAST_NOISE = 0.01
_PATIENCE = 12  # This many outliers in a row are taken for a change in the plant.
_MOST_SUBSTITUTIONS = 5  # A prediction may stand in for a reading this many steps in a row.
_REVIEWS = 4, 8, 16, 32, 64  # With this many transitions beyond the unknowns, retest them all.
_IMPOSSIBLE = 1e9  # Rounding in a transition this many times larger would drown all the others.
_WIDEST_UNITS = 1e20  # The most by which an entry with no history may exceed all else.


class FitState(NamedTuple):
    """All that changes in a `ScreenedFit`. A row is one transition, (x, u, next x).

    It is replaced whole, so that no exception leaves half a transition in it.
    """

    summary: Summary
    early: tuple[Floats, ...] | None  # Every row so far, or None after the last review.
    held: tuple[Floats, ...]  # The latest rows in a run of outliers.
    suspect: Flags | None  # (n,): which entries of `reading` were outliers, or None if none was.
    reading: list[float]  # The latest next state, as it was observed.
    estimate: Floats  # (n,): the state to act on in its place.
    substitutions: int  # How many estimates in a row have differed from their readings.
    revisions: int  # How many reviews have changed the number of rows in the fit.


class ScreenedFit:
    """A `RecursiveFit` to the transitions that its own model finds plausible."""

    def __init__(self, n: int, m: int, affine: bool, forgetting: float, noise: Floats) -> None:
        self._fit = RecursiveFit(n, m, affine=affine, forgetting=forgetting)
        self._n, self._m, self._unknowns, self._noise = n, m, n + m + bool(affine), noise
        self._empty = self._fit._summary
        residual = np.arange(self._unknowns + n) >= self._unknowns  # Of the factor's rows.
        self._weights = np.array([residual, residual + _LEAST_NOISE**2])
        self._weights[1, : bool(affine)] *= 1e-12  # An affine fit measures size from the mean.
        self._summed: tuple[Summary | None, list[list[float]]] = None, []
        self.state = FitState(self._empty, (), (), None, [0.0] * n, np.zeros(n), 0, 0)

    def model(self) -> LinearModel:
        return self._fit._model(self.state.summary, explored=bool(self._noise.all()))

    def is_unstable_under(self, gain: Floats) -> bool:
        """Whether a pole of the closed loop is outside the unit circle by more than its error."""
        model, (factor, weight, _), first = self.model(), self.state.summary, self._unknowns
        poles, right = np.linalg.eig(model.A - model.B @ gain)
        if (freedom := weight - first) < 1 or np.abs(poles).max() <= 1:
            return False
        # A pole moves with the error of the prediction from its mode, as seen along that mode.
        modes = np.vstack([np.zeros((first - self._n - self._m, self._n)), right, -gain @ right])
        leverage = np.linalg.norm(np.linalg.solve(factor[:first, :first].T, modes), axis=0)
        residual = np.linalg.norm(np.linalg.solve(right, factor[first:, first:].T), axis=1)
        margin = math.sqrt(math.expm1(_POLE_SIGMAS**2 / freedom)) * leverage * residual
        return bool((np.abs(poles) - 1 > margin).any())

    def norms(self) -> Floats:
        """The root of each entry's sum of squares, over the fitted next states."""
        return np.linalg.norm(self.state.summary.factor[:, self._unknowns :], axis=0)

    def screened(self, name: str, x: Floats) -> Floats:
        """`x`, or its estimate if it is the latest reading. Feedback would make a glitch real."""
        if x.tolist() == self.state.reading:
            return self.state.estimate
        self._refuse_impossible(name, x)
        return x

    def after(self, x: Floats, u: Floats, next_x: Floats, names: tuple[str, str]) -> FitState:
        """What `state` becomes with a transition, whose two states an error calls `names`."""
        summary, early, held, suspect, reading, _, substitutions, revisions = self.state
        continues = x.tolist() == reading
        if not continues:
            self._refuse_impossible(names[0], x)
            suspect = None
        reading = next_x.tolist()
        if early is not None or not math.hypot(*reading) < 1e100:  # Fitting would overflow.
            self._refuse_impossible(names[1], next_x)
        extended, outliers = self._test(summary, x, u, next_x, suspect, continues)

        estimate = next_x.copy()
        if outliers is None and suspect is None:
            summary, held, substitutions = extended, (), 0
        else:  # A transition from a suspect reading is left out too, as it may have passed by luck.
            self._refuse_impossible(names[1], next_x)
            substitute = self._substitute(x, u, next_x, continues)
            substitutions = substitutions + 1 if (substitute != next_x).any() else 0
            estimate = substitute if substitutions <= _MOST_SUBSTITUTIONS else estimate
            held = () if outliers is None else (*held, np.concatenate([x, u, next_x]))
            if len(held) >= _PATIENCE:
                summary, held, outliers = self._absorb(summary, np.array(held)), (), None

        if early is not None:
            early = *early, np.concatenate([x, u, next_x])
            if (spare := len(early) - self._unknowns) in _REVIEWS:
                reviewed, outliers = self._review(np.array(early))
                revisions += reviewed.samples != summary.samples
                summary, held = reviewed, () if outliers is None else early[-1:]
            early = early if spare < _REVIEWS[-1] else None
        return FitState(summary, early, held, outliers, reading, estimate, substitutions, revisions)

    def _test(
        self,
        summary: Summary,
        x: Floats,
        u: Floats,
        next_x: Floats,
        suspect: Flags | None,
        continues: bool,
    ) -> tuple[Summary, Flags | None]:
        """The fit with a transition, and the entries in which that is an outlier, if any."""
        extended, first = self._fit._absorb(summary, x, u, next_x), self._unknowns
        if (freedom := summary.weight - first) < 1:
            return extended, None
        most = math.expm1(_SIGMAS**2 / freedom)
        (old, spreads), (new, _) = self._sums(summary), self._sums(extended)
        misses = [b - a > most * spread for a, b, spread in zip(old, new, spreads, strict=True)]
        if continues and suspect is None and not any(misses):
            return extended, None
        outliers, moved = np.array(misses), next_x != x
        if suspect is not None:  # A stuck sensor confirms nothing.
            outliers |= suspect & ~moved
        # No prediction has confirmed x, and a spike in it has the leverage to hide its own miss.
        around = np.linalg.norm(summary.factor[:, first:], axis=0) + np.abs(next_x) * moved
        outliers |= (np.abs(x) > _SIGMAS * around) & (around > 0)
        return extended, outliers if outliers.any() else None

    def _sums(self, summary: Summary) -> list[list[float]]:
        """Each entry's sum of squared residuals, without and with the least noise."""
        if summary is not self._summed[0]:  # A step usually starts from the last one's result.
            sums = self._weights.dot(np.square(summary.factor))[:, self._unknowns :]
            self._summed = summary, sums.tolist()
        return self._summed[1]

    def _review(self, rows: Floats) -> tuple[Summary, Flags | None]:
        """Refit the first rows, which came too soon to be tested. Also return the last's outliers.

        Glitches can mask each other, so it starts from the half with the most usual states and
        steps, and tests the rest against those.
        """
        x, u, next_x = self._split(rows)
        features = np.hstack([x, next_x, next_x - x])
        distances = np.abs(features - np.median(features, axis=0))
        usual = np.median(distances, axis=0)
        usual = np.where(usual > 0, usual, distances.mean(0))
        deviation = (distances / np.where(usual > 0, usual, 1)).max(1)
        kept = np.zeros(len(rows), bool)
        kept[deviation.argsort(kind="stable")[: (len(rows) + self._unknowns + 1) // 2]] = True

        summary, outliers = self._absorb(self._empty, rows[kept]), None
        for i in range(len(rows)):
            continues = i > 0 and np.array_equal(x[i], next_x[i - 1])
            suspect, outliers = outliers if continues else None, None
            if not kept[i]:
                extended, outliers = self._test(summary, x[i], u[i], next_x[i], suspect, continues)
                if outliers is None and suspect is None:
                    summary, kept[i] = extended, True
        return self._absorb(self._empty, rows[kept]), outliers  # In order, for the forgetting.

    def _substitute(self, x: Floats, u: Floats, next_x: Floats, continues: bool) -> Floats:
        """A suspect reading, with predictions for the entries that are too far off to act on."""
        try:
            predicted = self.model().predict(self.state.estimate if continues else x, u)
        except np.linalg.LinAlgError:
            return next_x.copy()
        usual = self.norms() / math.sqrt(self.state.summary.weight)
        far = np.abs(next_x - predicted) > _SIGMAS / 2 * usual
        if not continues:  # The glitch may be in x, and so in the prediction.
            far &= np.abs(next_x) > np.abs(predicted)
        return np.where(far, predicted, next_x)

    def _refuse_impossible(self, name: str, obs: Floats) -> None:
        norms, settled = self.norms(), self.state.summary.samples > self._unknowns + 2
        widest = _WIDEST_UNITS * float(max(norms.max(), self._noise.max())) or np.inf
        limits = np.where(settled & (norms > 0), _IMPOSSIBLE * norms, widest)
        for i in np.flatnonzero(np.abs(obs) > limits):
            raise ValueError(
                f"{name}: entry {i} of the observation is {obs[i]:.3g}, but had never been beyond"
                f" {norms[i]:.3g}, so it is taken for a glitch"
            )

    def _split(self, rows: Floats) -> list[Floats]:
        return [part.copy() for part in np.hsplit(rows, [self._n, self._n + self._m])]

    def _absorb(self, summary: Summary, rows: Floats) -> Summary:
        return self._fit._absorb(summary, *self._split(rows))

    def get_state(self) -> dict[str, NDArray[Any]]:
        state, width = self.state, 2 * self._n + self._m
        suspect = np.zeros(self._n) if state.suspect is None else state.suspect
        early = {} if state.early is None else {"early": np.reshape(state.early, (-1, width))}
        return early | {
            "factor": state.summary.factor,
            "fitted": np.array([state.summary.weight, state.summary.samples, state.substitutions]),
            "held": np.reshape(state.held, (-1, width)),
            "latest": np.array([suspect, state.reading, state.estimate]),
        }

    def set_state(self, saved: dict[str, NDArray[Any]]) -> None:
        def rows(name: str) -> tuple[Floats, ...]:
            return tuple(checks.finite(name, saved[name]).reshape(-1, 2 * self._n + self._m))

        factor = _arguments.matrix("factor", saved["factor"], *self._empty.factor.shape)
        weight, samples, substitutions = _arguments.vector("fitted", saved["fitted"], 3).tolist()
        self.state = self.state._replace(summary=Summary(factor, weight, int(samples)), early=None)
        if "latest" in saved:  # The first release saved only the fit.
            suspect, reading, estimate = _arguments.matrix("latest", saved["latest"], 3, self._n)
            self.state = self.state._replace(
                early=rows("early") if "early" in saved else None,
                held=rows("held"),
                suspect=suspect != 0 if suspect.any() else None,
                reading=reading.tolist(),
                estimate=estimate,
                substitutions=int(substitutions),
            )
