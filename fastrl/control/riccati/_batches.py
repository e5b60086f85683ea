"""Runs the Riccati kernel over leading axes, and reports the problems that it could not solve."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from fastrl._base.arrays import Floats
from fastrl._core import riccati as _kernels
from fastrl.control import _matrices
from fastrl.control._matrices import Shape

Errors = Literal["raise", "nan"]
_SOLVED = bytes([_kernels.STABLE, _kernels.MARGINAL])


class Solutions(NamedTuple):
    X: Floats
    gain: Floats  # Empty unless it was asked for.
    statuses: bytes  # One for each problem, as csrc/control/riccati/riccati.h lists them.

    def stable(self) -> Any:
        """Whether the closed loop is stable: a bool, or an array of them for a batch."""
        if self.X.ndim == 2:
            return self.statuses[0] == _kernels.STABLE
        return np.frombuffer(self.statuses, np.uint8).reshape(self.X.shape[:-2]) == _kernels.STABLE

    def report(self, errors: Errors, explain: Callable[[int], str] = _kernels.explain) -> None:
        """Raise LinAlgError for the first failure, if `errors` says to."""
        if raises(errors) and (rest := self.statuses.lstrip(_SOLVED)):
            first, batch = len(self.statuses) - len(rest), self.X.shape[:-2]
            failures = len(rest.translate(None, _SOLVED))
            raise failure(explain(rest[0]), first, batch, failures)


def raises(errors: Errors) -> bool:
    """Check the `errors` option, and return whether it asks for an exception."""
    if errors not in ("raise", "nan"):
        raise ValueError(f"errors: must be 'raise' or 'nan', not {errors!r}")
    return errors == "raise"


def failure(cause: str, first: int, batch: Shape, count: int = 1) -> np.linalg.LinAlgError:
    """The error for `count` unsolved problems, the first of them at flat index `first`."""
    if batch:
        index = tuple(int(i) for i in np.unravel_index(first, batch))
        others = f" (and {count - 1} more)" if count > 1 else ""
        cause = f"problem {index[0] if len(index) == 1 else index}{others}: {cause}"
        cause += ". Pass errors='nan' to get the other answers"
    return np.linalg.LinAlgError(cause)


def solve(problem: dict[str, Floats], continuous: bool, want_gain: bool) -> Solutions:
    """Solve a problem given as A, B, Q, R and perhaps N, in that order. Errors name its keys."""
    batch = _matrices.batch_shape(problem)
    A, B, Q, R, *N = (_matrices.stack(values, batch) for values in problem.values())
    try:
        found = _kernels.solve_all(A, B, Q, R, N[0] if N else None, continuous, want_gain)
    except ValueError as error:
        name, colon, rule = str(error).partition(":")
        names = dict(zip("ABQRN", problem, strict=False))
        raise ValueError(names.get(name, name) + colon + rule) from None
    assert found is not None
    X, gain = (part.reshape(batch + part.shape[-2:]) for part in found[:2])
    return Solutions(X, gain, found[2])
