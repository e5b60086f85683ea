"""The textbook form of each kernel in NumPy: the tests' oracle and the benchmarks' baseline."""

from fastrl.reference.updates import q_update

__all__ = ["q_update"]
