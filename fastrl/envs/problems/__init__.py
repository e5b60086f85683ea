"""Textbook problems, as MDPs."""

from fastrl.envs.problems._textbook import car_rental

__all__ = ["car_rental"]
