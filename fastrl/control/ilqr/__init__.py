"""Iterative LQR on a user's own dynamics and costs."""

from fastrl.control.ilqr._planner import ILQR
from fastrl.control.ilqr._trajectory import Trajectory

__all__ = ["ILQR", "Trajectory"]
