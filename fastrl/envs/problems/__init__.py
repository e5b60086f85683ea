"""Textbook problems, as MDPs."""

from fastrl.envs.problems._grids import GridWorld, cliff, four_by_three
from fastrl.envs.problems._textbook import car_rental, forest, gambler, inventory, random_mdp

__all__ = [
    "GridWorld",
    "car_rental",
    "cliff",
    "forest",
    "four_by_three",
    "gambler",
    "inventory",
    "random_mdp",
]
