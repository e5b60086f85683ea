"""pymdptoolbox and its hiive fork, neither of which has to be installed."""

from fastrl.compat.mdptoolbox import error, example, mdp

__all__ = ["error", "example", "mdp"]
