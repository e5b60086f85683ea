"""Runs over many seeds and settings, here or elsewhere, and the statistics to report them."""

from fastrl._base.public import publish
from fastrl.experiments._folder import load
from fastrl.experiments._plot import plot_learning_curves
from fastrl.experiments._ray import RayExecutor
from fastrl.experiments._runs import Run, Runs, SweepError
from fastrl.experiments._statistics import (
    Interval,
    bootstrap_interval,
    improvement_interval,
    interquartile_mean,
    probability_of_improvement,
)
from fastrl.experiments._sweep import sweep, train

__all__ = [
    "Interval",
    "RayExecutor",
    "Run",
    "Runs",
    "SweepError",
    "bootstrap_interval",
    "improvement_interval",
    "interquartile_mean",
    "load",
    "plot_learning_curves",
    "probability_of_improvement",
    "sweep",
    "train",
]
publish(__name__)
