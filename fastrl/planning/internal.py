"""What fastrl's other packages use of planning besides its public API. It is not for users."""

from fastrl.planning._accuracy import ROUNDOFF
from fastrl.planning._models.arguments import holds_matrices, is_sparse, stack_actions
from fastrl.planning._models.base import state_values
from fastrl.planning._models.columns import read_columns
from fastrl.planning._models.grid import GridWorld
from fastrl.planning._models.labels import Labels
from fastrl.planning._models.mdp import require_mdp
from fastrl.planning._models.tables import Pairs, Table, mask_of, require_room, run_starts
from fastrl.planning._solution import RECORD

__all__ = [
    "RECORD", "ROUNDOFF", "GridWorld", "Labels", "Pairs", "Table", "holds_matrices", "is_sparse",
    "mask_of", "read_columns", "require_mdp", "require_room", "run_starts", "stack_actions",
    "state_values",
]  # fmt: skip
