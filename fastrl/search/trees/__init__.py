"""Search over game trees."""

from fastrl.search.trees._board_games import connect_four, tic_tac_toe
from fastrl.search.trees._game import Game
from fastrl.search.trees._puct import PUCT
from fastrl.search.trees._search import Analysis, TreeSearch
from fastrl.search.trees._uct import UCT

__all__ = ["PUCT", "UCT", "Analysis", "Game", "TreeSearch", "connect_four", "tic_tac_toe"]
