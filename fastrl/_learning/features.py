"""The first stage of an exported policy: from an observation's numbers to a network's input.

csrc/learning/policy.h runs it. `xp` is a graph that records it as calls of NumPy's functions.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl import _core
from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._learning.checkpoints import State
from fastrl._learning.layout import Layout
from fastrl.envs import Discrete, Environment
from fastrl.nn import Convolutions
from fastrl.nn.internal import kernel_of


class Features:
    """Makes entries as `Environment.encode_observation` does, for the kernel `inputs`."""

    @staticmethod
    def state_of(env: Environment, inputs: _core.nn.Inputs) -> State:
        edges = getattr(env, "edges", [])  # Those of a grid from `discretize`.
        padded = np.full((len(edges), max(map(len, edges), default=0) + 1), np.inf)
        for row, given in zip(padded, edges, strict=True):
            row[: len(given)] = given
        return {
            "discrete": np.array(isinstance(getattr(env, "inner", env).observations, Discrete)),
            "edges": padded,
            **{name: np.array(getattr(inputs, name)) for name in ("counts", "centre", "scale")},
            "limit": np.array(inputs.limit),
        }

    def __init__(
        self, layout: Layout, state: Mapping[str, NDArray[Any]], convolutions: Convolutions | None
    ) -> None:
        # In a discrete space every entry counts from 0. In any other, categories are one-hot.
        discrete = checks.flags("discrete", state["discrete"]).item()
        first = checks.finite("low", np.where(discrete | (layout.counts > 0), layout.low, 0))
        self._first = first if first.any() else None
        self._categories = layout.counts if layout.counts.any() and not discrete else None
        entries = layout.size if discrete else int(np.maximum(layout.counts, 1).sum())

        self.edges = edges = checks.floats("edges", state["edges"])
        if edges.ndim != 2 or len(edges) not in (0, entries) or np.isnan(edges).any():
            raise ValueError(f"edges: must be none, or a row for each of {entries} entries")
        self._counts = counts = checks.integers("counts", state["counts"])
        centre, scale = (checks.finite(name, state[name]) for name in ("centre", "scale"))
        if not counts.shape == centre.shape == scale.shape == (entries,):
            raise ValueError(f"counts, centre, scale: must each have {entries} entries")
        checks.require("counts", counts, (counts >= 0) & (counts < 2**31), "must be a count")
        limit = checks.floats("limit", state["limit"])
        checks.require("limit", limit, limit > 0, "must be above 0")
        if convolutions and (counts.any() or math.prod(convolutions.shape) != entries):
            raise ValueError(f"convolutions: must be for an image of {entries} pixels")
        self.inputs = inputs = _core.nn.Inputs(counts.tolist(), kernel_of(convolutions))
        inputs.centre[:], inputs.scale[:], inputs.limit = centre, scale, limit.item()
        # The kernel checks each category's range as it reads it, before any grid.
        ranges = counts if discrete and not len(edges) else layout.counts
        self._numbers = np.column_stack([first, ranges])

    def for_kernel(self) -> tuple[Floats, bool, Floats, _core.nn.Inputs]:
        """The first arguments of `_core.policy.Policy`."""
        return self._numbers, self._categories is not None, self.edges, self.inputs

    def entries(self, xp: Any, x: Any) -> Any:
        if self._first is not None:
            x = xp.subtract(x, self._first)
        if self._categories is not None:
            x = _one_hot(xp, x, self._categories)
        if len(self.edges):
            columns = xp.take(x, np.arange(len(self.edges))[:, None], axis=1)
            x = xp.sum(xp.where(xp.greater_equal(columns, self.edges), 1.0, 0.0), axis=2)
        return x

    def record_inputs(self, xp: Any, entries: Any) -> Any:
        """What the kernel `inputs` does, for a graph."""
        inputs, quantities = self.inputs, self._counts == 0
        x = xp.subtract(entries, np.where(quantities, inputs.centre, 0))
        x = xp.multiply(x, np.where(quantities, inputs.scale, 1))
        limits = np.where(quantities, inputs.limit, np.inf)
        x = xp.minimum(xp.maximum(x, -limits), limits)
        return x if quantities.all() else _one_hot(xp, x, self._counts)


def _one_hot(xp: Any, x: Any, counts: NDArray[np.int64]) -> Any:
    """Widen each column that has a count to that many. Those with 0 stay as they are."""
    widths = np.maximum(counts, 1)
    source = np.arange(len(counts)).repeat(widths)
    level = np.arange(len(source), dtype=float) - (widths.cumsum() - widths)[source]
    x = xp.take(x, source, axis=1)
    return xp.where(counts[source] > 0, xp.where(xp.equal(x, level), 1.0, 0.0), x)
