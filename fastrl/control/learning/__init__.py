"""Dynamics and controllers that are learned from data."""

from fastrl.control.learning._fit import LinearModel, RecursiveFit, fit_dynamics
from fastrl.control.learning._ilc import FrequencyILC
from fastrl.control.learning._model_based import ModelBasedLQR

__all__ = ["FrequencyILC", "LinearModel", "ModelBasedLQR", "RecursiveFit", "fit_dynamics"]
