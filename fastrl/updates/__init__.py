"""Update rules for tables of values."""

from fastrl.updates._q_update import q_update

__all__ = ["q_update"]
