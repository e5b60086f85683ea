"""Model predictive control of a linear plant with bounds."""

from fastrl._base.errors import InfeasibleError
from fastrl.control.mpc._controller import MPC, Forecast

__all__ = ["MPC", "Forecast", "InfeasibleError"]
