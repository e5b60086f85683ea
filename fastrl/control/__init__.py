"""Riccati solves, and the controllers built on them."""

from fastrl.control._riccati import Regulator, lqr, solve_dare

__all__ = ["Regulator", "lqr", "solve_dare"]
