"""Learners that keep a table, on any environment with discrete observations and actions."""

from fastrl._base.public import publish
from fastrl.tabular._active import ActiveLearner, Optimism
from fastrl.tabular._base import TabularLearner
from fastrl.tabular._counting import estimate_mdp
from fastrl.tabular._model_based import ActiveADP, DynaQ, PrioritizedSweeping
from fastrl.tabular._model_free import SARSA, DoubleQLearning, ExpectedSARSA, QLearning
from fastrl.tabular._passive import TD, MonteCarlo, PassiveADP, PassiveLearner

__all__ = [
    "SARSA",
    "TD",
    "ActiveADP",
    "ActiveLearner",
    "DoubleQLearning",
    "DynaQ",
    "ExpectedSARSA",
    "MonteCarlo",
    "Optimism",
    "PassiveADP",
    "PassiveLearner",
    "PrioritizedSweeping",
    "QLearning",
    "TabularLearner",
    "estimate_mdp",
]
publish(__name__)
