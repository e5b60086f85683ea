"""Summaries of scores over seeds. Scores are (runs,), or (runs, tasks) on a common scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _core
from fastrl._base import checks

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import ArrayLike, NDArray

    Floats = NDArray[np.float64]

_BATCH_ENTRIES = 2**20


@dataclass(frozen=True)
class Interval:
    """A statistic of the scores as they are, and the ends of its confidence interval."""

    estimate: float
    low: float
    high: float


def interquartile_mean(scores: ArrayLike, axis: int | None = None) -> Any:
    """The mean without the lowest and the highest quarter, of all scores or along `axis`."""
    values = checks.finite("scores", scores)
    if not values.size:
        raise ValueError("scores: must not be empty")
    if axis is not None:
        axis = checks.integer("axis", axis, -values.ndim, values.ndim - 1)
    ordered = np.sort(values.ravel() if axis is None else np.moveaxis(values, axis, -1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap_interval(
    scores: ArrayLike,
    statistic: Callable[..., Any] = interquartile_mean,
    *,
    confidence: float = 0.95,
    resamples: int = 10_000,
    seed: Any = 0,
) -> Interval:
    """A percentile interval of `statistic(pooled_scores, axis=-1)`, resampling each task's runs."""
    tasks = _by_task("scores", scores, 2)
    if not callable(statistic):
        raise TypeError(f"statistic: must be callable, not {type(statistic).__name__}")

    def pooled(*samples: Floats, axis: int) -> Any:
        return statistic(np.concatenate(samples, axis), axis=axis)

    return Interval(*map(float, bootstrap(list(tasks), pooled, confidence, resamples, seed)))


def probability_of_improvement(scores: ArrayLike, baseline: ArrayLike) -> float:
    """P(score > baseline) + P(equal) / 2 for a run of each, averaged over the tasks."""
    return float(_improvement(*_rivals(scores, baseline, 1), axis=-1))


def improvement_interval(
    scores: ArrayLike,
    baseline: ArrayLike,
    *,
    confidence: float = 0.95,
    resamples: int = 10_000,
    seed: Any = 0,
) -> Interval:
    """A percentile interval of `probability_of_improvement`, resampling both sides."""
    samples = _rivals(scores, baseline, 2)
    return Interval(*map(float, bootstrap(samples, _improvement, confidence, resamples, seed)))


@np.errstate(over="ignore")  # In SciPy's standard error, which is not used.
def bootstrap(
    samples: Sequence[Floats],
    statistic: Callable[..., Any],
    confidence: float,
    resamples: int,
    seed: Any,
) -> tuple[Any, Any, Any]:
    """The estimate and the interval's ends. Each sample's last axis is resampled on its own."""
    from scipy import stats  # Slow to load, and a sweep's workers never need it.

    confidence = checks.number("confidence", confidence, 0, 1)
    if confidence in (0, 1):
        raise ValueError(f"confidence: must be between 0 and 1, not {confidence}")
    resamples = checks.integer("resamples", resamples, 2)
    _core.require_memory(16.0 * resamples * samples[0][..., 0].size, "resamples: the results")
    low, high = stats.bootstrap(
        samples,
        statistic,
        n_resamples=resamples,
        batch=max(_BATCH_ENTRIES // sum(sample.size for sample in samples), 1),
        vectorized=True,
        axis=-1,
        confidence_level=confidence,
        method="percentile",
        random_state=np.random.default_rng(checks.random_state(seed)),
    ).confidence_interval
    if not np.isfinite([low, high]).all():
        raise ValueError("statistic: is not finite on some resamples of the scores")
    return statistic(*samples, axis=-1), low, high


def _by_task(name: str, scores: ArrayLike, least: int) -> Floats:
    values = checks.finite(name, scores)
    if values.ndim not in (1, 2) or len(values) < least or not values.size:
        raise ValueError(
            f"{name}: must have shape (runs,) or (runs, tasks) with at least {least} runs,"
            f" not {values.shape}"
        )
    return values.reshape(len(values), -1).T


def _rivals(scores: ArrayLike, baseline: ArrayLike, least: int) -> list[Floats]:
    ours, theirs = _by_task("scores", scores, least), _by_task("baseline", baseline, least)
    if len(ours) != len(theirs):
        raise ValueError(f"baseline: must have {len(ours)} tasks, not {len(theirs)}")
    return [*ours, *theirs]


def _improvement(*samples: Floats, axis: int) -> Any:
    """Mann and Whitney's U as a share of all pairs. The first half of the samples is one side."""
    from scipy import stats

    tasks, total = len(samples) // 2, 0.0
    for ours, theirs in zip(samples[:tasks], samples[tasks:], strict=True):
        n, m = ours.shape[axis], theirs.shape[axis]
        ranks = stats.rankdata(np.concatenate([ours, theirs], axis), axis=axis)[..., :n]
        total += (ranks.sum(axis) - n * (n + 1) / 2) / (n * m)
    return total / tasks
