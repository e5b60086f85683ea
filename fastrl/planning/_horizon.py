"""Problems that end after a known number of steps. csrc/planning/sweeps.h solves them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks, memory
from fastrl._base.arrays import Floats
from fastrl._base.progress import progress_bar
from fastrl._core.planning import solve_finite_horizon
from fastrl.planning._accuracy import ROUNDOFF
from fastrl.planning._frames import frame_of, names_of
from fastrl.planning._models.base import state_values
from fastrl.planning._models.mdp import MDP, require_mdp


@dataclass(frozen=True, eq=False)
class HorizonSolution:
    """The best plan for T steps in an MDP with S states.

    Attributes:
        values: Row t holds the values before step t, (T + 1, S).
        policy: Row t holds the actions for step t, (T, S).
        error_bound: A proven bound on the rounding error of every value.
        method: Always "backward_induction".
        mdp: The model of step 0, whose order the states are in. None in an old pickle.
        actions: If the steps' models differ, the action that each number in `policy` stands for.
    """

    values: Floats
    policy: NDArray[np.int64]
    error_bound: float
    method: str = "backward_induction"
    mdp: MDP | None = field(default=None, repr=False)
    actions: Sequence[Any] | None = field(default=None, repr=False)

    def to_frame(self) -> Any:
        """Tabulate the plan with pandas, under the names of the states and actions.

        Returns:
            A data frame with a row for each step and state, and the columns "value" and "action".

        Example:
            >>> plan = finite_horizon(fastrl.envs.forest(), discount=1, horizon=2)
            >>> plan.to_frame().loc[1].action.tolist()
            [0, 1, 0]
        """
        import pandas as pd

        frames = {}
        for step, policy in enumerate(self.policy):
            if self.actions is None:
                frames[step] = frame_of(self.mdp, {"value": self.values[step], "action": policy})
            else:
                frames[step] = frame_of(self.mdp, {"value": self.values[step]})
                frames[step]["action"] = names_of(self.actions, policy)
        return pd.concat(frames, names=["step"])


def finite_horizon(
    mdp: MDP | Sequence[MDP] | Callable[[int], MDP],
    *,
    discount: float,
    horizon: int | None = None,
    final_values: Any = None,
    every_step: bool = True,
    progress: bool = False,
) -> HorizonSolution:
    """Plan for a given number of steps by backward induction: V[t] = bellman(V[t + 1]).

    Args:
        mdp: The model, with S states. Or a list with one for each step, or a function from the step
            to its model, which is called once for each. All have the same states, and are matched
            by their names if they have any.
        discount: From 0 to 1.
        horizon: The number of steps, T. A list gives it by its length.
        final_values: V[T], (S,). By default, zeros.
        every_step: If false, the result has row 0 alone, and memory does not grow with `horizon`.
        progress: Whether to show a bar.

    Returns:
        The values (T + 1, S) and the actions (T, S), with a proven `error_bound`.

    Example:
        >>> finite_horizon(fastrl.envs.forest(), discount=1, horizon=2).policy.tolist()
        [[0, 0, 0], [0, 1, 0]]
        >>> seasons = [fastrl.envs.forest(fire=fire) for fire in (0.9, 0.1)]
        >>> finite_horizon(seasons, discount=1).policy.tolist()
        [[0, 1, 0], [0, 1, 0]]
    """
    if isinstance(mdp, Sequence):
        if horizon is not None and checks.integer("horizon", horizon) != len(mdp):
            raise ValueError(f"horizon: is {horizon}, but there are models for {len(mdp)} steps")
        horizon, mdp = len(mdp), mdp.__getitem__
    elif not callable(mdp) and np.iterable(mdp):
        raise TypeError(f"mdp: must be an MDP, a list or a function, not {type(mdp).__name__}")
    horizon = checks.integer("horizon", horizon, 1)
    discount, kept = checks.number("discount", discount, 0, 1), horizon if every_step else 1
    first = require_mdp(mdp(0) if callable(mdp) else mdp)

    # One allocation for the values and the actions, so that its size is checked as a whole.
    both = memory.zeros("horizon: a plan for every step", (2 * kept + 1, first.num_states))
    values, policy = both[: kept + 1], both[kept + 1 :].view(np.int64)
    if final_values is not None:
        final_values = state_values("final_values", first, final_values)
        values[horizon % len(values)] = checks.finite("final_values", final_values)
    with progress_bar(progress, " steps", horizon) as move_bar:
        if callable(mdp):
            bound, actions = _step_by_step(mdp, first, discount, horizon, values, policy, move_bar)
        else:
            bound = solve_finite_horizon(first._model, discount, horizon, values, policy, move_bar)
            actions = None
    values = values if every_step else values[:1]
    return HorizonSolution(values, policy, bound, mdp=first, actions=actions)


def _step_by_step(
    model_at: Callable[[int], MDP],
    first: MDP,
    discount: float,
    horizon: int,
    values: Floats,
    policy: NDArray[np.int64],
    move_bar: Callable[[int], object] | None,
) -> tuple[float, tuple[Any, ...]]:
    """As `solve_finite_horizon`, for a model that changes. Also returns all steps' actions."""
    numbers = {action: i for i, action in enumerate(first.actions)}
    both, own_policy = np.empty((2, first.num_states)), np.empty((1, first.num_states), np.int64)
    error = bound = 0.0
    for step in reversed(range(horizon)):
        try:
            mdp = require_mdp(model_at(step)) if step else first
            order = _positions_in(first, mdp)
            both[1] = values[(step + 1) % len(values)][order]
            rounding = solve_finite_horizon(mdp._model, discount, 1, both, own_policy, None)
        except Exception as failure:
            failure.add_note(f"mdp: this came from the model of step {step}")
            raise
        values[step % len(values)][order] = both[0]
        if mdp._names[1] == first._names[1]:
            actions = own_policy[0]
            numbers.update((i, i) for i in range(len(numbers), mdp.num_actions))
        else:
            shared = [numbers.setdefault(action, len(numbers)) for action in mdp.actions]
            actions = np.take(shared, own_policy[0])
        if step < len(policy):
            policy[step][order] = actions
        error = (discount * error + rounding) * (1 + 4 * ROUNDOFF)
        bound = max(bound, error)
        if move_bar:
            move_bar(horizon - step)
    return bound, tuple(numbers)


def _positions_in(first: MDP, mdp: MDP) -> Any:
    """An index that takes arrays over the states of `first` into the order of those of `mdp`."""
    same_grid = mdp.shape == first.shape or 1 in (len(mdp.shape), len(first.shape))
    if same_grid and mdp.num_states == first.num_states and mdp._names[0] == first._names[0]:
        return slice(None)
    position = {state: i for i, state in enumerate(first.states)}
    for state in position.keys() ^ set(mdp.states):
        raise ValueError(
            f"mdp: every step must have the states of step 0, but only one has {state!r}; give "
            "each model them all, as terminal states where they cannot occur"
        )
    return [position[state] for state in mdp.states]
