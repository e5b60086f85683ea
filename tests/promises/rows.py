"""What a row of the table is, and how what it gives is compared."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse

import fastrl

REFUSALS = ValueError, TypeError, IndexError
PROMISED = *REFUSALS, fastrl.ConvergenceError, np.linalg.LinAlgError, fastrl.control.InfeasibleError
PROMISED += (fastrl.deep.DivergenceError,)

# Addresses, sizes of allocations, times, and what an object only refers to.
_UNCOMPARED = {"core", "handle", "nbytes", "history", "env", "mdp", "unwrapped", "np_random_seed"}


@dataclass(frozen=True, eq=False)
class Row:
    """One call. The traits that are strings list names of its arguments."""

    name: str
    arguments: dict  # "self" for a method, "*" for positional ones. A partial is made afresh.
    then: Callable | None = None  # Uses the result, or a method's object if there is none.
    large: Callable | None = None  # Arguments for milliseconds of work, or given True, seconds.
    writes: str = ""  # Arrays that are written in place.
    stores: str = ""  # Arrays that may hold NaN.
    work: str = ""  # Counts for which a huge value is only a long job.
    fixed: str = ""  # Arguments to leave as they are.
    per_step: bool = False  # It is called millions of times.
    compiles: bool = False  # Each call that succeeds runs Numba.
    slow: bool = False  # The first call does.

    @property
    def function(self):
        return operator.attrgetter(self.name)(fastrl)

    def build(self, /, **changes):
        """Arguments that no other call has."""
        return {key: _fresh(value) for key, value in (self.arguments | changes).items()}

    def bind(self, arguments):
        keywords = {key: value for key, value in arguments.items() if key not in ("self", "*")}
        leading = [arguments["self"]] if "self" in arguments else arguments.get("*", ())
        return functools.partial(self.function, *leading, **keywords)

    def finish(self, arguments, result):
        """All that can be seen of a call that has returned."""
        after = self.then and self.then(arguments["self"] if result is None else result)
        written = [arguments.get(key) for key in ["self", *self.writes.split()]]
        return contents([result, written, after])

    def run(self, arguments):
        return self.finish(arguments, self.bind(arguments)())


def each(rows):
    """Runs a test on each of the rows."""
    marked = [pytest.param(r, marks=[pytest.mark.slow] * (r.slow or r.compiles)) for r in rows]
    return pytest.mark.parametrize("row", marked, ids=lambda row: row.name)


def some_or_the_rest(quick, whole=1.0):
    """Gives a test `sample(cases)`: a seeded share of them, and in the slow run, up to `whole`."""

    def between(low, high):
        def sample(cases):
            rng = np.random.default_rng(0)
            return [case for case in cases if low <= rng.random() < high]

        return sample

    slow = pytest.param(between(quick, whole), id="more", marks=pytest.mark.slow)
    return pytest.mark.parametrize("sample", [pytest.param(between(0, quick), id="some"), slow])


def _fresh(value):
    if isinstance(value, functools.partial):
        return value()
    small = isinstance(value, np.ndarray) and value.size < 10**6  # Others may be untouched pages.
    return copy.deepcopy(value) if small or isinstance(value, dict) else value


def contents(value, place=""):
    """Every array and number that the public attributes of `value` lead to, by its place."""
    if scipy.sparse.issparse(value):
        value = value.data, value.indices, value.indptr
    if isinstance(value, np.ndarray | np.generic | int | float | str):
        return {place: np.array(value)}
    if isinstance(value, Mapping):
        parts = value
    elif isinstance(value, tuple | list):
        parts = dict(enumerate(value))
    elif type(value).__module__.startswith("fastrl"):
        names = [name for name in dir(value) if name[0] != "_" and name not in _UNCOMPARED]
        parts = {name: _attribute(value, name) for name in names}
        if isinstance(value, fastrl.ReplayBuffer) and len(value):
            parts["stored"] = value.get(value.ids, n_step=1)
    else:
        parts = {}
    found = {}
    for key, part in parts.items():
        if not callable(part) or isinstance(part, fastrl.schedules.Schedule):
            found |= contents(part, f"{place}.{key}")
    return found


def _attribute(value, name):
    try:
        return getattr(value, name)
    except PROMISED as error:
        return type(error).__name__


def difference(found, expected, rtol=0.0):
    """The first place where two results of `contents` differ, if any."""
    for place in [*expected, *found.keys() - expected.keys()]:
        one, other = found.get(place), expected.get(place)
        if one is None or other is None or one.shape != other.shape:
            return place or "the value"
        if one.tobytes() != other.tobytes() and not (
            one.dtype.kind in "biufc" and np.allclose(one, other, rtol, rtol)
        ):
            return place or "the value"
    return None
