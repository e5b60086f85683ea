"""Finite Markov decision processes, solved to a proven error bound."""

from fastrl.planning._mdp import MDP
from fastrl.planning._methods import bellman, value_iteration
from fastrl.planning._simulate import Trajectory, simulate
from fastrl.planning._solution import Solution

__all__ = ["MDP", "Solution", "Trajectory", "bellman", "simulate", "value_iteration"]
