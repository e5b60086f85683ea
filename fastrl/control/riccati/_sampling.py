"""From continuous to discrete time."""

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base import checks
from fastrl.control import _matrices
from fastrl.control._matrices import Floats


def zero_order_hold(A: ArrayLike, B: ArrayLike, dt: ArrayLike) -> tuple[Floats, Floats]:
    """The A and B of dx/dt = Ax + Bu when it is sampled every `dt`, and u is held in between.

    They are the top blocks of exp([[A, B], [0, 0]] dt). A is (..., n, n), B is (..., n, m) and dt
    is (...). Leading axes broadcast.
    """
    import scipy.linalg

    A, B = _matrices.plant(A, B)
    dt = checks.finite("dt", dt)
    checks.require("dt", dt, dt > 0, "must be positive")
    dt = dt[..., None, None]
    batch, (n, m) = _matrices.batch_shape({"A": A, "B": B, "dt": dt}), B.shape[-2:]
    _matrices.require_room(batch, n + m, n + m)

    # An input in large units would make the exponential square, and round, more than A calls for.
    _, exponents = np.frexp(np.abs(B * dt).max(-2, keepdims=True, initial=0))
    rates = np.zeros((*batch, n + m, n + m))
    rates[..., :n, :n], rates[..., :n, n:] = A * dt, np.ldexp(B * dt, -exponents)
    with np.errstate(all="ignore"):
        step = scipy.linalg.expm(rates)
        held = step[..., :n, :n].copy(), np.ldexp(step[..., :n, n:], exponents)
    if not all(np.isfinite(part).all() for part in held):
        raise ValueError("dt: is so long that the state overflows within one step")
    return held
