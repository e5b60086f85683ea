"""Learners of the values of a fixed policy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from fastrl import planning
from fastrl._base import checks
from fastrl._core import tabular
from fastrl.schedules import power
from fastrl.tabular._base import (
    Options,
    TabularLearner,
    check_traces,
    read_only,
    refuse_learning_rate,
    shaped,
)
from fastrl.tabular._counting import Counts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from fastrl.envs import Environment
    from fastrl.tabular._base import LearningRate

_AVERAGE = power(visits=1)


class PassiveLearner(TabularLearner):
    """Follows `policy`, and learns its values. It takes `TabularLearner`'s other arguments.

    `policy` is an action for each state, (S,), or the chance of each action, (S, A).
    """

    def __init__(
        self, env: Any, policy: ArrayLike, settings: dict[str, Any], **options: Any
    ) -> None:
        self._policy: Any = policy  # It is read once the environment is known.
        super().__init__(env, settings, **options)
        self._settings["policy"] = self._policy

    def _table_shape(self) -> tuple[int, ...]:
        return (self._observations.n,)

    def _fill_table(self, env: Environment, initial: ArrayLike) -> None:
        self._policy = self._by_state(env, "policy", self._policy)
        values = checks.finite("initial", self._by_state(env, "initial", initial))
        if values.ndim or values:
            counts = self._observations.counts
            self._table[:] = shaped("initial", values, counts) if values.ndim else values

    def _kernel_policy(self) -> tabular.Policy:
        counts, actions = self._observations.counts, self._actions.n
        if self._policy.size == self._observations.n:
            chosen = checks.integers("policy", self._policy).ravel().copy()
            valid = (chosen >= 0) & (chosen < actions)
            if actions > 1 or self._policy.shape != (len(chosen), 1):
                checks.require("policy", chosen, valid, f"must be from 0 to {actions - 1}")
                self._policy = chosen
                return tabular.Policy(chosen, np.zeros(0))
        chances = shaped("policy", checks.finite("policy", self._policy), counts, actions)
        checks.require("policy", chances, chances >= 0, "must be at least 0")
        sums = chances.sum(axis=1)
        checks.require("policy", sums, abs(sums - 1) <= 1e-5, "each row must sum to 1")
        self._policy = chances.copy()
        return tabular.Policy(np.zeros(0, np.int64), chances / sums[:, None])

    @property
    def policy(self) -> NDArray[Any]:
        """The policy that it follows, (S,) or (S, A)."""
        return read_only(self._policy)

    @property
    def values(self) -> NDArray[np.float64]:
        """The live table of each state's value, (S,)."""
        return self._table.view()

    @property
    def visits(self) -> NDArray[np.int64]:
        """How many samples each value has had, (S,)."""
        return read_only(self._visits)


class TD(PassiveLearner):
    """TD(lambda): values[s] += learning_rate * (r + discount * values[s'] - values[s]).

    `trace_decay` is lambda, for "replacing" or "accumulating" traces. `PassiveLearner` has the
    other options.
    """

    def __init__(
        self,
        env: Any,
        policy: ArrayLike,
        *,
        discount: float,
        learning_rate: LearningRate = 0.1,
        trace_decay: float = 0.0,
        trace: str = "replacing",
        **options: Unpack[Options],
    ) -> None:
        self._traces = check_traces(trace_decay, trace)
        settings = {"trace_decay": self._traces[0], "trace": trace}
        super().__init__(
            env, policy, settings, discount=discount, learning_rate=learning_rate, **options
        )

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        return tabular.passive_td(setup, self._kernel_policy(), *self._traces)


class MonteCarlo(PassiveLearner):
    """Direct utility estimation: values[s] is the mean of the returns that followed s.

    With `first_visit`, a state counts once an episode. A truncated episode's returns end on the
    present value of the state where it stopped. `PassiveLearner` has the other options.
    """

    def __init__(
        self,
        env: Any,
        policy: ArrayLike,
        *,
        discount: float,
        learning_rate: LearningRate = _AVERAGE,
        first_visit: bool = True,
        **options: Unpack[Options],
    ) -> None:
        self._first_visit = bool(first_visit)
        settings = {"first_visit": self._first_visit}
        super().__init__(
            env, policy, settings, discount=discount, learning_rate=learning_rate, **options
        )
        if self._never_ends():
            raise ValueError("time_limit: is needed, as no episode of this env ends by itself")

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        return tabular.monte_carlo(setup, self._kernel_policy(), self._first_visit)


class PassiveADP(PassiveLearner):
    """Adaptive dynamic programming: counts the chain that the policy makes, and evaluates that.

    A state that it has never left keeps its initial value. `PassiveLearner` has the options.
    """

    def __init__(
        self, env: Any, policy: ArrayLike, *, discount: float, **options: Unpack[Options]
    ) -> None:
        refuse_learning_rate(options)
        super().__init__(env, policy, {}, discount=discount, **options)
        self._evaluated: tuple[int, NDArray[np.float64]] | None = None

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        return tabular.passive_counting(setup, self._kernel_policy())

    @property
    def model(self) -> planning.MDP:
        """The chain counted so far, as an MDP with one action."""
        with self._lock:
            counts = Counts.of_kernel(self._kernel.save())
        return counts.to_mdp(self._observations.n, 1, self._table[:, None])

    @property
    def values(self) -> NDArray[np.float64]:
        """What `fastrl.evaluate_policy` gives for `model`, (S,)."""
        with self._lock:
            if self._evaluated is None or self._evaluated[0] != self.steps:
                only_action = np.zeros(self._observations.n, np.int64)
                solution = planning.evaluate_policy(self.model, only_action, discount=self.discount)
                self._evaluated = self.steps, read_only(solution.values)
            return self._evaluated[1]
