"""Search over policies' parameters, and over game trees."""

from fastrl.search._board_games import connect_four, tic_tac_toe
from fastrl.search._game import Game
from fastrl.search._reps import REPS, Generation, Weighting, reps_weights
from fastrl.search._rollouts import Rollouts, Scores
from fastrl.search._strategies import ARS, ES, Strategy
from fastrl.search._trees import PUCT, UCT, Analysis, TreeSearch

__all__ = [
    "ARS",
    "ES",
    "PUCT",
    "REPS",
    "UCT",
    "Analysis",
    "Game",
    "Generation",
    "Rollouts",
    "Scores",
    "Strategy",
    "TreeSearch",
    "Weighting",
    "connect_four",
    "reps_weights",
    "tic_tac_toe",
]
