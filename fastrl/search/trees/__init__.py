"""Search over game trees, and learning from it."""

from fastrl.search.trees._alpha_zero import AlphaZero
from fastrl.search.trees._board_games import connect_four, tic_tac_toe
from fastrl.search.trees._game import Game
from fastrl.search.trees._network import GameNetwork
from fastrl.search.trees._puct import PUCT
from fastrl.search.trees._search import Analysis, TreeSearch
from fastrl.search.trees._uct import UCT

__all__ = ["PUCT", "UCT", "AlphaZero", "Analysis", "Game", "GameNetwork", "TreeSearch"]
__all__ += ["connect_four", "tic_tac_toe"]
