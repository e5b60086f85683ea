"""Riccati solves, and the controllers and estimators built on them."""

from fastrl.control._horizon import Plan, finite_horizon_lqr
from fastrl.control._kalman import KalmanFilter, kalman
from fastrl.control._lyapunov import gain_cost, solve_lyapunov
from fastrl.control._mpc import MPC, Forecast, InfeasibleError
from fastrl.control._riccati import Regulator, lqr, solve_dare
from fastrl.control._sampling import zero_order_hold

__all__ = [
    "MPC",
    "Forecast",
    "InfeasibleError",
    "KalmanFilter",
    "Plan",
    "Regulator",
    "finite_horizon_lqr",
    "gain_cost",
    "kalman",
    "lqr",
    "solve_dare",
    "solve_lyapunov",
    "zero_order_hold",
]
