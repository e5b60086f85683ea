"""What a malformed model raises."""


class Error(ValueError):
    """The base of the others."""

    @property
    def message(self) -> str:
        return str(self)


class InvalidError(Error):
    """The transitions or the rewards have a wrong shape or type."""


class NonNegativeError(Error):
    """A probability is negative."""


class SquareError(Error):
    """An action's matrix is not square."""


class StochasticError(Error):
    """A row of probabilities does not sum to 1."""
