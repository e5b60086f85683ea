"""Model predictive control of a linear plant with bounds."""

from fastrl.control.mpc._controller import MPC, Forecast, InfeasibleError

__all__ = ["MPC", "Forecast", "InfeasibleError"]
