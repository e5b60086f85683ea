"""The exceptions that Python and NumPy do not already have."""

from typing import Any


class ConvergenceError(RuntimeError):
    """A solver stopped short of its tolerance.

    Attributes:
        last: Its last iterate, as the result it would have returned, or None if it made none.
    """

    def __init__(self, message: str, last: Any = None) -> None:
        super().__init__(message)
        self.last = last


class InfeasibleError(ValueError):
    """No inputs keep a controller within its bounds, or no policy keeps within its budgets."""
