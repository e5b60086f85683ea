"""Keeps a sensor's glitches out of a least-squares fit, which would never forget one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastrl.control._fit import LinearModel
from fastrl.control._matrices import Floats

# Each is a multiple of the largest size that the same entry of the state has had.
_SURPRISING = 10
_SURPRISING_AT_FIRST = 1000
_IMPOSSIBLE = 1e9  # Rounding in a transition this large would drown all the others.

_WIDEST_UNITS = 1e20  # The most by which an entry with no history may exceed all else.
_PATIENCE = 5  # Surprises in a row, after which they are taken for a change in the plant.


class Screen(NamedTuple):
    """Judges each entry of an observation by its own history, so that units do not matter.

    The history is `settled` once a model can be fitted. Before that it may be far too low.
    """

    peaks: Floats  # (n,): the largest size of each entry of x in the fitted transitions
    left_out: int  # the latest transitions in a row that were not fitted

    def is_familiar(self, x: Floats, next_x: Floats) -> bool:
        """Whether a transition is within the history, as most are, and so needs no judging."""
        sizes = np.maximum(np.abs(x), np.abs(next_x))
        return not (self.left_out or np.count_nonzero(sizes > self.peaks))

    def refuse_impossible(self, name: str, obs: Floats, settled: bool, noise: Floats) -> None:
        """Raise ValueError for a state that is too large even to act on."""
        widest = _WIDEST_UNITS * float(max(self.peaks.max(), noise.max())) or np.inf
        limits = np.where(settled & (self.peaks > 0), _IMPOSSIBLE * self.peaks, widest)
        for i in np.flatnonzero(np.abs(obs) > limits):
            raise ValueError(
                f"{name}: entry {i} of the observation is {obs[i]:.3g}, but had never been beyond"
                f" {self.peaks[i]:.3g}, so it is taken for a glitch"
            )

    def believed(self, x: Floats) -> Floats:
        """The state to act on. Feedback on a glitch would make it real."""
        return x.clip(-self.peaks, self.peaks) if self.left_out else x

    def after(
        self, x: Floats, u: Floats, next_x: Floats, settled: bool, model: Callable[[], LinearModel]
    ) -> "Screen":
        """The screen after a transition, which should be fitted unless that has `left_out`."""
        peaks, usual = np.maximum(self.peaks, np.abs(x)), _SURPRISING * self.peaks
        if self.left_out < _PATIENCE and (np.maximum(peaks, np.abs(next_x)) > usual).any():
            around = np.maximum(self.peaks, np.abs(next_x))
            factor = _SURPRISING if settled else _SURPRISING_AT_FIRST
            spike = ((np.abs(x) / factor > around) & (around > 0)).any()
            unconfirmed = self.left_out == 1 and (np.abs(x) > usual).any()
            if spike or unconfirmed or (settled and _contradicts(model, x, u, next_x, usual)):
                return Screen(self.peaks, self.left_out + 1)
        return Screen(peaks, 0)


def _contradicts(
    model: Callable[[], LinearModel], x: Floats, u: Floats, next_x: Floats, usual: Floats
) -> bool:
    """Whether the model misses by more than the usual sizes and its own standard errors allow."""
    try:
        known = model()
    except np.linalg.LinAlgError:
        return False
    doubt = known.A_error @ np.abs(x) + known.B_error @ np.abs(u)
    return bool((np.abs(next_x - known.predict(x, u)) > usual + 5 * doubt).any())
