"""Active learners that count a model, and plan in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from fastrl._base import checks
from fastrl._core import tabular
from fastrl.tabular._active import ActiveLearner, ActiveOptions
from fastrl.tabular._base import refuse_learning_rate
from fastrl.tabular._counting import Counts

if TYPE_CHECKING:
    from fastrl.planning import MDP
    from fastrl.tabular._base import LearningRate

# As in csrc/tabular/methods.h.
_NEVER_SOLVE, _SOLVE_AS_NEEDED = -1, 0
_PLANNING_STEPS_BETWEEN_SOLVES = 5


class _ModelBased(ActiveLearner):
    @property
    def model(self) -> MDP:
        """What it has counted so far, as `estimate_mdp` gives it with unvisited="forbid"."""
        with self._lock:
            counts = Counts.of_kernel(self._kernel.save())
        return counts.to_mdp(self._observations.n, self._actions.n, "forbid")


class DynaQ(_ModelBased):
    """Q-learning, and after each step `planning_steps` more on remembered ones (Sutton, 1990).

    Each takes any pair tried so far, and draws its outcome by the counts, so a random environment
    is modelled as random. `ActiveLearner` has the other options.
    """

    def __init__(
        self,
        env: Any,
        *,
        discount: float,
        learning_rate: LearningRate = 0.1,
        planning_steps: int = 10,
        **options: Unpack[ActiveOptions],
    ) -> None:
        self._planning_steps = checks.integer("planning_steps", planning_steps, 0, 2**62)
        settings = {"planning_steps": self._planning_steps}
        super().__init__(env, settings, discount=discount, learning_rate=learning_rate, **options)

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        return tabular.dyna_q(setup, self._exploration, self._planning_steps)


class PrioritizedSweeping(_ModelBased):
    """Keeps q[s, a] = the counted mean of r + discount * max q[s'] (Moore and Atkeson, 1993).

    After each step the state just left, and then the states whose values have moved most, pass that
    on to the pairs that lead to them. `ActiveLearner` has the other options; there is no learning
    rate.

    Args:
        planning_steps: How many states follow the one just left.
        threshold: A move waits while it is under this fraction of the state's own reward per step,
            which is (1 - discount) times its value.
    """

    def __init__(
        self,
        env: Any,
        *,
        discount: float,
        planning_steps: int = 10,
        threshold: float = 1e-6,
        **options: Unpack[ActiveOptions],
    ) -> None:
        refuse_learning_rate(options)
        self._planning_steps = checks.integer("planning_steps", planning_steps, 1, 2**62)
        self._threshold = checks.number("threshold", threshold, 0)
        settings = {"planning_steps": self._planning_steps, "threshold": self._threshold}
        super().__init__(env, settings, discount=discount, **options)

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        plan = self._planning_steps, self._threshold, _NEVER_SOLVE
        return tabular.sweeping(setup, self._exploration, *plan)


class ActiveADP(_ModelBased):
    """Adaptive dynamic programming: count a model, solve it, and act on the solution.

    An untried pair keeps its initial value. `ActiveLearner` has the other options; there is no
    learning rate.

    Args:
        solve_every: The steps between solves. By default it solves at each count of steps with two
            significant digits, such as 99, 340 or 10,000, and after each of the first 1,000 new
            outcomes. In between it does prioritised sweeping.
        threshold: A solve ends when no value would move by this fraction of the state's own reward
            per step, which is (1 - discount) times its value.
    """

    def __init__(
        self,
        env: Any,
        *,
        discount: float,
        solve_every: int | None = None,
        threshold: float = 1e-6,
        **options: Unpack[ActiveOptions],
    ) -> None:
        refuse_learning_rate(options)
        self._every = None if solve_every is None else checks.integer("solve_every", solve_every, 1)
        self._threshold = checks.number("threshold", threshold, 0)
        settings = {"solve_every": self._every, "threshold": self._threshold}
        super().__init__(env, settings, discount=discount, **options)

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        plan = _PLANNING_STEPS_BETWEEN_SOLVES, self._threshold, self._every or _SOLVE_AS_NEEDED
        return tabular.sweeping(setup, self._exploration, *plan)
