"""What the learners with a table of action values share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from fastrl._base import checks
from fastrl._core import tabular
from fastrl.schedules import as_schedule
from fastrl.tabular._base import Options, TabularLearner, is_function, read_only, shaped

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

    from fastrl.envs import Environment
    from fastrl.tabular._base import LearningRate, Rate


class Optimism(NamedTuple):
    """The exploration function f(u, n) = `value` if n < `visits` else u (Russell and Norvig)."""

    value: float
    visits: int = 1


class ActiveOptions(Options, total=False):
    """What every active learner takes."""

    epsilon: Rate | None
    temperature: Rate | None
    exploration: Optimism | Callable[..., float] | None


class ActiveLearner(TabularLearner):
    """A learner of action values. It takes `TabularLearner`'s arguments, and these to explore.

    Args:
        epsilon: The chance of any allowed action instead of a best one, as a number or a schedule.
            It is 0.1 if none of these three is given, and otherwise 0.
        temperature: A number or a schedule. Actions are drawn with weights exp(q / temperature).
        exploration: `Optimism`, or a plain function f(value, visits, step) that is compiled, and
            may take `params` last. It replaces each value both for acting and inside the target.
    """

    def __init__(
        self,
        env: Any,
        settings: dict[str, Any],
        *,
        discount: float,
        learning_rate: LearningRate | None = None,
        epsilon: Rate | None = None,
        temperature: Rate | None = None,
        exploration: Optimism | Callable[..., float] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if epsilon is None:
            epsilon = 0.1 if temperature is None and exploration is None else 0
        epsilon = as_schedule("epsilon", epsilon, 1, visits=True)
        temperature = 0 if temperature is None else temperature
        temperature = as_schedule("temperature", temperature, visits=True)
        optimism = Optimism(0, 0)
        if exploration is not None and not is_function(exploration):
            exploration = optimism = _check_optimism(exploration)
        self._exploration = tabular.Exploration(epsilon._core, temperature._core, *optimism)
        exploring = {"epsilon": epsilon, "temperature": temperature, "exploration": exploration}
        super().__init__(
            env, settings | exploring, discount=discount, learning_rate=learning_rate, **options
        )

    def _table_shape(self) -> tuple[int, ...]:
        return self._observations.n, self._actions.n

    def _fill_table(self, env: Environment, initial: ArrayLike) -> None:
        values = checks.floats("initial", self._by_state(env, "initial", initial))
        checks.require("initial", values, values < np.inf, "must be finite or -inf")
        if values.ndim:
            values = shaped("initial", values, self._observations.counts, self._actions.n)
        if values.any():  # Zeros take no memory until they are written.
            self._table[...] = values
        if (allowed := env._allowed()) is not None:
            self._table[..., ~allowed] = -np.inf
        if np.isinf(values).any() and (self._table.max(axis=-1) == -np.inf).any():
            raise ValueError("initial: must leave an action that is not -inf in every state")

    @property
    def q(self) -> NDArray[np.float64]:
        """The live table, (S, A). It has -inf where a state's last mask forbade an action."""
        return self._table.view()

    @property
    def visits(self) -> NDArray[np.int64]:
        """How often each action was taken in each state, (S, A)."""
        return read_only(self._visits)

    @property
    def values(self) -> NDArray[np.float64]:
        """The best of `q` in each state, (S,)."""
        return self.q.max(axis=1)

    @property
    def policy(self) -> NDArray[np.int64]:
        """The first best action in each state, (S,)."""
        return self.q.argmax(axis=1)


def _check_optimism(optimism: Any) -> Optimism:
    if not isinstance(optimism, tuple | list) or len(optimism) != 2:
        raise TypeError(
            "exploration: must be an Optimism or a plain function f(value, visits, step),"
            f" not {type(optimism).__name__}"
        )
    value, visits = optimism
    return Optimism(
        checks.number("exploration.value", value), checks.integer("exploration.visits", visits, 0)
    )
