"""The last stage of a policy: from a network's outputs to the numbers of an action."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks, memory
from fastrl._base.arrays import Flags, Floats
from fastrl._learning.checkpoints import State
from fastrl._learning.layout import Layout
from fastrl.envs import Discrete, Environment
from fastrl.envs.internal import factored

_NO_BOUND = 1e18  # From here up, as with the largest float32, a bound stands for the lack of one.
_LEAST_WHOLE_UNIT = 16  # With less, the usual noise would seldom move a rounded amount at all.
_LARGEST_WHOLE = np.nextafter(2.0**63, 0)  # The largest float that int64 holds.


def output_map(task: Environment, scaled: bool, free_unit: Floats | float = 1) -> Floats:
    """Return rows of centre, unit, low and high, for clip(centre + unit * output, low, high).

    There is one for each entry of a vector action, except the choices of a `factored` task. If
    `scaled`, outputs from -1 to 1 span the bounds, and else they are in the action's own units.
    `free_unit` stands in for the half-width of an amount that lacks a bound.
    """
    actions = task.actions
    if isinstance(actions, Discrete):
        return np.zeros((0, 4))
    choices = len(task._choices)
    low, high = actions.low[choices:], actions.high[choices:]
    centre, unit = np.zeros(len(low)), np.ones(len(low))
    if scaled:
        bounded = has_bounds(low, high)
        centre, unit = centre.clip(low, high), unit * free_unit
        centre[bounded] = (high[bounded] + low[bounded]) / 2
        unit[bounded] = (high[bounded] - low[bounded]) / 2
        if codec := task._action_codec:
            rounded = codec.starts[codec.whole & (codec.counts == 0)] - choices
            rounded = rounded[rounded >= 0]
            unit[rounded] = np.maximum(unit[rounded], _LEAST_WHOLE_UNIT)
    return np.column_stack([centre, unit, low, high])


def has_bounds(low: Floats, high: Floats) -> Flags:
    return (low > -_NO_BOUND) & (high < _NO_BOUND)


class Head:
    """Each number of an action is a `choice` or an amount.

    The outputs are the scores of each choice's values, end to end, or if `joint`, of their
    combinations in row-major order. Then comes one for each amount, with its row of `output_map`.
    If `squashed`, that applies to its tanh.
    With `raw`, a choice is its first positive score, if any, and integers round towards zero.
    """

    @staticmethod
    def state_of(task: Environment, axes: Floats, squashed: bool) -> tuple[State, Any]:
        """The state for a learner's task, and the order in which to take its network's outputs."""
        actions, codec, choices = task.actions, task._action_codec, len(task._choices)
        order: Any = slice(None)
        discrete = isinstance(actions, Discrete)
        if discrete or not codec:
            choice = np.full(actions.size, discrete)
        elif choices:
            choice = codec.starts < choices
        else:  # In policy search, the scores of a choice lie among the amounts.
            choice = codec.counts > 0
            scores = choice.repeat(np.maximum(codec.counts, 1))
            axes, order = axes[~scores], np.argsort(~scores, kind="stable")
        joint, raw = discrete and not choices, not discrete and bool(codec and codec.raw)
        state = {"choice": choice, "joint": joint, "raw": raw, "squashed": squashed, "axes": axes}
        return {name: np.array(value) for name, value in state.items()}, order

    def __init__(self, layout: Layout, state: Mapping[str, NDArray[Any]]) -> None:
        self._layout, choice = layout, checks.flags("choice", state["choice"])
        self._joint, self._raw = (checks.flags(key, state[key]).item() for key in ("joint", "raw"))
        self._squashed = checks.flags("squashed", state.get("squashed", False)).item()
        axes = checks.floats("axes", state["axes"])
        if choice.shape != (layout.size,) or axes.shape != ((~choice).sum(), 4):
            raise ValueError(f"choice, axes: do not fit an action of {layout.size} numbers")

        self._first = checks.integers("low", layout.low[choice])
        self._radices = checks.integers("high", layout.high[choice]) - self._first + 1
        self.counts = [math.prod(self._radices.tolist())] if self._joint else self._radices.tolist()
        self.scores, widest = sum(self.counts), max(self.counts, default=0)
        memory.require("choice: this many values", 32 * len(self.counts) * widest)
        self._strides = np.cumprod(self._radices[::-1])[::-1] // self._radices if self._joint else 1
        # A shorter choice repeats its last score, which cannot win as it comes later.
        ends = np.cumsum(self.counts, dtype=np.int64)[:, None]
        self._columns = np.minimum(ends - np.c_[self.counts] + np.arange(widest), ends - 1)

        self._amounts = self.scores + np.arange(len(axes))
        self._centre, self._unit = checks.finite("axes", axes[:, :2].T)
        self._whole = layout.whole[~choice]
        reach = np.where(self._whole, _LARGEST_WHOLE, np.inf)
        self._low = np.max([axes[:, 2], layout.low[~choice], -reach], axis=0)
        self._high = np.min([axes[:, 3], layout.high[~choice], reach], axis=0)
        checks.require("axes", self._high, self._low <= self._high, "must have low <= high")
        self._rounds = bool(self._whole.any())
        self._places = np.argsort(~choice, kind="stable").argsort()
        self.outputs = self.scores + len(axes)
        self._choice, self.switches = choice, (self._joint, self._raw, self._squashed)

    def numbers(self) -> Floats:
        """A row for each number of an action: an ActionNumber of csrc/learning/policy.h."""
        choice, rows = self._choice, np.zeros((self._layout.size, 6))
        rows[choice, :2] = np.c_[self._radices, self._first]
        rounding = np.where(self._whole, 2 + self._raw, self._layout.single[~choice])
        rows[~choice, 1:] = np.c_[self._centre, self._unit, self._low, self._high, rounding]
        return rows

    def actions(self, xp: Any, outputs: Any, flags: Any) -> Any:
        """The greedy actions' numbers. `xp` is a graph that records NumPy's functions."""
        if self.scores == self.outputs:
            return self._choose(xp, outputs, flags)
        if not self.scores:
            return self._scale(xp, outputs)
        parts = [self._choose(xp, outputs, flags), self._scale(xp, outputs)]
        return xp.take(xp.concatenate(parts, axis=1), self._places, axis=1)

    def _choose(self, xp: Any, outputs: Any, flags: Any) -> Any:
        scores = xp.take(outputs, self._columns, axis=1)
        if self._raw:
            scores = xp.where(xp.greater(scores, 0.0), 1.0, scores)
        if flags is not None:
            scores = xp.where(xp.take(flags, self._columns, axis=1), scores, -np.inf)
        values = xp.argmax(scores, axis=2)
        if len(self._radices) > len(self.counts):
            values = xp.remainder(xp.floor_divide(values, self._strides), self._radices)
        return xp.astype(xp.add(values, self._first), self._layout.dtype)

    def _scale(self, xp: Any, outputs: Any) -> Any:
        x = xp.take(outputs, self._amounts, axis=1)
        x = xp.add(xp.multiply(xp.tanh(x) if self._squashed else x, self._unit), self._centre)
        x = xp.minimum(xp.maximum(x, self._low), self._high)
        if self._rounds:
            x = xp.where(self._whole, xp.trunc(x) if self._raw else xp.rint(x), x)
        return xp.astype(x, self._layout.dtype)

    def flags(self, mask: Any, rows: int, batched: bool) -> Flags:
        """Read a mask, or a batch of them, as a flag for each score, (rows, scores)."""
        if not self.scores:
            raise ValueError("mask: is for choices, and this policy's actions have none")
        shape = (rows, self.scores) if batched else (self.scores,)
        if len(self._radices) == 1 and getattr(mask, "shape", None) == shape:
            flags = checks.flags("mask", mask).reshape(rows, self.scores)
        else:
            masks = masks_of_batch(mask, rows) if batched else [mask]
            flags = np.array([self._task.encode_mask(one) for one in masks], bool)
            if flags.size != rows * self.scores:
                raise ValueError("mask: is for choices, and this policy takes some as amounts")
            flags = flags.reshape(rows, self.scores)
        return checks.clean(flags, np.bool_)

    @functools.cached_property
    def _task(self) -> Environment:
        env = Environment(1, self._layout.space())
        return env if self._joint else factored(env)[0]


def masks_of_batch(masks: Any, rows: int, *, part: bool = False) -> list[Any]:
    """The masks of a batch: the items of a sequence, or the rows of nested tuples and dicts."""
    if masks is None:
        return [None] * rows
    if isinstance(masks, dict) and masks:
        columns = (masks_of_batch(item, rows, part=True) for item in masks.values())
        return [dict(zip(masks, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(masks, tuple) and (part or any(getattr(x, "ndim", 0) != 1 for x in masks)):
        return list(zip(*(masks_of_batch(item, rows, part=True) for item in masks), strict=True))
    sequence = isinstance(masks, tuple | list) or getattr(masks, "ndim", 0) > 0
    if not sequence or len(masks) != rows or any(map(np.isscalar, masks)):
        raise ValueError(f"mask: must hold a mask for each of the {rows} observations")
    return list(masks)
