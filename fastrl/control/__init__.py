"""Riccati solves, and the controllers and estimators built on them."""

from fastrl.control._fit import LinearModel, RecursiveFit, fit_dynamics
from fastrl.control._horizon import Plan, finite_horizon_lqr
from fastrl.control._ilc import FrequencyILC
from fastrl.control._ilqr import ILQR, Trajectory
from fastrl.control._kalman import KalmanFilter, kalman
from fastrl.control._lyapunov import gain_cost, solve_lyapunov
from fastrl.control._model_based import ModelBasedLQR
from fastrl.control._mpc import MPC, Forecast, InfeasibleError
from fastrl.control._riccati import Regulator, lqr, solve_dare
from fastrl.control._sampling import zero_order_hold

__all__ = [
    "ILQR",
    "MPC",
    "Forecast",
    "FrequencyILC",
    "InfeasibleError",
    "KalmanFilter",
    "LinearModel",
    "ModelBasedLQR",
    "Plan",
    "RecursiveFit",
    "Regulator",
    "Trajectory",
    "finite_horizon_lqr",
    "fit_dynamics",
    "gain_cost",
    "kalman",
    "lqr",
    "solve_dare",
    "solve_lyapunov",
    "zero_order_hold",
]
