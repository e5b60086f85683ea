"""Everything that can be called inside an @njit function. Importing this loads Numba."""

from fastrl.jit.updates import q_update

__all__ = ["q_update"]
