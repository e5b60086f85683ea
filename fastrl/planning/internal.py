"""What fastrl's other packages use of planning besides its public API. It is not for users."""

from fastrl.planning._accuracy import ROUNDOFF
from fastrl.planning._models.arguments import holds_matrices, is_sparse, stack_actions
from fastrl.planning._models.assembly import assemble
from fastrl.planning._models.base import by_state, state_values
from fastrl.planning._models.columns import read_columns
from fastrl.planning._models.labels import Labels
from fastrl.planning._models.mdp import require_mdp
from fastrl.planning._models.restarts import RESTART
from fastrl.planning._models.tables import Pairs, Table, mask_of, offsets, require_room, run_starts
from fastrl.planning._solution import RECORD

__all__ = [
    "RECORD", "RESTART", "ROUNDOFF", "Labels", "Pairs", "Table", "assemble", "by_state",
    "holds_matrices", "is_sparse", "mask_of", "offsets", "read_columns", "require_mdp",
    "require_room", "run_starts", "stack_actions", "state_values",
]  # fmt: skip
