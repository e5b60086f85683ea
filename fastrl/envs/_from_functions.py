"""An environment from a user's own functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _checks, _core
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Box, Discrete, SpaceLike

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def from_functions(
    reset: Callable[..., None],
    step: Callable[..., tuple[float, bool]],
    *,
    observations: SpaceLike,
    actions: SpaceLike,
    state: ArrayLike | None = None,
    observe: Callable[..., Any] | None = None,
    mask: Callable[..., Any] | None = None,
    params: Any = None,
    time_limit: int | None = None,
) -> FunctionEnvironment:
    """Compile plain Python functions, with Numba and with bounds checks, into an environment.

        reset(state, rng, params)                                writes the first state
        step(state, action, rng, params) -> (reward, terminated)    writes the next one
        observe(state, params) -> a number, tuple or array       by default, the state itself
        mask(state, params) -> a flag per action                 by default, all are allowed

    `state` is an int64 or float64 array that holds all that changes. Each `reset` finds it equal to
    the `state` given here, by default zeros with an entry per entry of the observation. `rng` is a
    seeded `numpy.random.Generator`. A function may leave `params` out, and a change to `env.params`
    takes effect without a new compilation.

    `observations` is a count, a tuple of counts or a `Box`, and `actions` a count or a `Box`.
    """
    env = FunctionEnvironment(
        reset, step, observations=observations, actions=actions, state=state, observe=observe,
        mask=mask, params=params, time_limit=time_limit,
    )  # fmt: skip
    env._table()  # A function that does not compile is refused here, not at its first use.
    return env


class FunctionEnvironment(Environment):
    """`builtin` names an environment whose functions are fastrl's own, and so safe to cache."""

    compiled = True

    def __init__(
        self,
        reset: Callable[..., None],
        step: Callable[..., tuple[float, bool]],
        *,
        observations: SpaceLike,
        actions: SpaceLike,
        state: ArrayLike | None = None,
        observe: Callable[..., Any] | None = None,
        mask: Callable[..., Any] | None = None,
        params: Any = None,
        time_limit: int | None = None,
        builtin: str | None = None,
    ) -> None:
        super().__init__(observations, actions, time_limit=time_limit)
        if isinstance(self.actions, Discrete) and self.actions.size > 1:
            raise ValueError(f"actions: must be one count or a Box, not {self.actions}")
        if isinstance(self.actions, Box) and mask is not None:
            raise ValueError("mask: is for discrete actions")
        self.params = params
        self._blank_state = self._check_state(state, observed=observe is None)
        optional = {"observe": observe, "mask": mask}
        self._functions: dict[str, Any] = {"reset": reset, "step": step}
        self._functions |= {name: f for name, f in optional.items() if f is not None}
        self._builtin = builtin
        self._callbacks: dict[Any, list[Any]] = {}

    def _check_state(self, state: ArrayLike | None, *, observed: bool) -> NDArray[Any]:
        size, discrete = self.observations.size, isinstance(self.observations, Discrete)
        if state is None:
            _core.require_memory(8.0 * size, "observations: the state")
            return np.zeros(size, np.int64 if discrete else np.float64)
        blank = np.atleast_1d(_checks.array("state", state))
        if not blank.size or (observed and blank.size != size):
            raise ValueError(
                f"state: has {blank.size} entries and the observation {size}, so give `observe`"
            )
        whole = discrete if observed else blank.dtype.kind != "f"
        return (_checks.integers if whole else _checks.floats)("state", blank).copy()

    def _table(self) -> _core.envs.Environment:
        from fastrl._user_functions import Failure, Params
        from fastrl.envs._lanes import compile_callbacks

        params = Params(self.params)
        if params.type not in self._callbacks:
            self._callbacks[params.type] = compile_callbacks(self, params.type)
        reset, step = self._callbacks[params.type]
        layout = self._layout(masked="mask" in self._functions)
        keep = params, reset, step
        return _core.envs.compiled(
            layout, reset.address, step.address, params.address, Failure(), keep
        )

    def __getstate__(self) -> dict[str, Any]:
        from fastrl._user_functions import portable

        functions = {
            name: f if self._builtin else portable(f) for name, f in self._functions.items()
        }
        return vars(self) | {"_functions": functions, "_callbacks": {}}
