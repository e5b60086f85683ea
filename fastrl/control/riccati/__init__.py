"""Riccati and Lyapunov equations, and the regulators and filters that they give."""

from fastrl.control.riccati._horizon import Plan, finite_horizon_lqr
from fastrl.control.riccati._kalman import KalmanFilter, kalman
from fastrl.control.riccati._lyapunov import gain_cost, solve_lyapunov
from fastrl.control.riccati._regulator import Regulator, lqr, solve_care, solve_dare
from fastrl.control.riccati._zero_order_hold import zero_order_hold

__all__ = [
    "KalmanFilter",
    "Plan",
    "Regulator",
    "finite_horizon_lqr",
    "gain_cost",
    "kalman",
    "lqr",
    "solve_care",
    "solve_dare",
    "solve_lyapunov",
    "zero_order_hold",
]
