"""Finite Markov decision processes, solved to a proven error bound."""

from fastrl._base.errors import InfeasibleError
from fastrl._base.public import publish
from fastrl.planning._average_reward import AverageSolution, average_reward
from fastrl.planning._constrained.solver import ConstrainedSolution, solve_constrained
from fastrl.planning._horizon import HorizonSolution, finite_horizon
from fastrl.planning._markov_chains import (
    MarkovChain,
    Simulation,
    markov_chain,
    simulate,
    stationary_distribution,
)
from fastrl.planning._models.mdp import MDP
from fastrl.planning._soft import SoftSolution, solve_soft
from fastrl.planning._solution import Solution
from fastrl.planning._solvers import (
    bellman,
    evaluate_policy,
    modified_policy_iteration,
    policy_iteration,
    q_value_iteration,
    solve,
    value_iteration,
)

__all__ = [
    "MDP",
    "AverageSolution",
    "ConstrainedSolution",
    "HorizonSolution",
    "InfeasibleError",
    "MarkovChain",
    "Simulation",
    "SoftSolution",
    "Solution",
    "average_reward",
    "bellman",
    "evaluate_policy",
    "finite_horizon",
    "markov_chain",
    "modified_policy_iteration",
    "policy_iteration",
    "q_value_iteration",
    "simulate",
    "solve",
    "solve_constrained",
    "solve_soft",
    "stationary_distribution",
    "value_iteration",
]
publish(__name__)
