"""Active learners that keep no model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from fastrl._core import tabular
from fastrl.tabular._active import ActiveLearner, ActiveOptions
from fastrl.tabular._base import check_traces, read_only

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from fastrl.tabular._base import LearningRate


class _TemporalDifference(ActiveLearner):
    _TARGET: ClassVar[int]  # A Target of csrc/tabular/methods.h.

    def __init__(
        self,
        env: Any,
        *,
        discount: float,
        learning_rate: LearningRate = 0.1,
        trace_decay: float = 0.0,
        trace: str = "replacing",
        **options: Unpack[ActiveOptions],
    ) -> None:
        self._traces = check_traces(trace_decay, trace)
        settings = {"trace_decay": self._traces[0], "trace": trace}
        super().__init__(env, settings, discount=discount, learning_rate=learning_rate, **options)

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        return tabular.temporal_difference(setup, self._exploration, self._TARGET, *self._traces)


class QLearning(_TemporalDifference):
    """q[s, a] += learning_rate * (r + discount * max q[s'] - q[s, a]) (Watkins, 1989).

    `trace_decay` is lambda, for "replacing" or "accumulating" traces, which an exploratory action
    cuts. `ActiveLearner` has the other options.
    """

    _TARGET = 0


class SARSA(_TemporalDifference):
    """q[s, a] += learning_rate * (r + discount * q[s', a'] - q[s, a]), for the next action a'.

    It learns the values of the policy that it follows, exploration included. `trace_decay` is
    lambda, for "replacing" or "accumulating" traces. `ActiveLearner` has the other options.
    """

    _TARGET = 1


class ExpectedSARSA(_TemporalDifference):
    """SARSA, with the mean of q[s', a'] under its own policy in place of one draw."""

    _TARGET = 2


class DoubleQLearning(ActiveLearner):
    """Two tables, one drawn each step to learn from r + discount * other[s', argmax own[s']].

    That removes the upward bias of a maximum over noisy values (van Hasselt, 2010). It acts on
    their mean. `ActiveLearner` has the options.
    """

    def __init__(
        self,
        env: Any,
        *,
        discount: float,
        learning_rate: LearningRate = 0.1,
        **options: Unpack[ActiveOptions],
    ) -> None:
        super().__init__(env, {}, discount=discount, learning_rate=learning_rate, **options)

    def _table_shape(self) -> tuple[int, ...]:
        return 2, *super()._table_shape()

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        return tabular.double_q(setup, self._exploration)

    @property
    def tables(self) -> NDArray[np.float64]:
        """Both live tables, (2, S, A)."""
        return self._table.view()

    @property
    def q(self) -> NDArray[np.float64]:
        """The mean of `tables`, (S, A)."""
        return read_only(self._table[0] / 2 + self._table[1] / 2)

    @property
    def visits(self) -> NDArray[np.int64]:
        """How often each action was taken in each state, (S, A)."""
        return read_only(self._visits.sum(axis=0))
