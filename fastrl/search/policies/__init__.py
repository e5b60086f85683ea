"""Search over a policy's parameters."""

from fastrl.search.policies._reps import REPS, Generation, Weighting, reps_weights
from fastrl.search.policies._rollouts import Rollouts, Scores
from fastrl.search.policies._strategies import ARS, ES, Strategy

__all__ = [
    "ARS",
    "ES",
    "REPS",
    "Generation",
    "Rollouts",
    "Scores",
    "Strategy",
    "Weighting",
    "reps_weights",
]
