"""What learners share: `learn`, the history of episodes, and checkpoints."""

from fastrl._learning.checkpoints import State, part_of, prefixed, settings_of
from fastrl._learning.learner import NEVER, Learner

__all__ = ["NEVER", "Learner", "State", "part_of", "prefixed", "settings_of"]
