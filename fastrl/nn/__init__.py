"""The network that the deep learners are built on."""

from fastrl._base.public import publish
from fastrl.nn._convolutions import Convolutions
from fastrl.nn._perceptron import Perceptron

__all__ = ["Convolutions", "Perceptron"]
publish(__name__)
