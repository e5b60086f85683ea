import numpy as np
import pytest


@pytest.fixture
def plant():
    """plant(seed, n, m, batch) is (A, B, Q, R, N): slightly unstable, with definite weights."""

    def draw(seed, n, m, batch=()):
        rng = np.random.default_rng(seed)
        A = rng.normal(size=(*batch, n, n))
        A *= 1.05 / np.abs(np.linalg.eigvals(A)).max(-1)[..., None, None]
        root = rng.normal(size=(*batch, n + m, n + m))
        W = root @ root.mT / (n + m) + np.eye(n + m)
        parts = A, rng.normal(size=(*batch, n, m)), W[..., :n, :n], W[..., n:, n:], W[..., :n, n:]
        return tuple(np.ascontiguousarray(part) for part in parts)

    return draw
