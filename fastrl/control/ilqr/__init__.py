"""Iterative LQR on a user's own dynamics and costs."""

from fastrl.control.ilqr._planner import ILQR, Trajectory

__all__ = ["ILQR", "Trajectory"]
