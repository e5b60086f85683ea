"""An environment from a user's own functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl.envs._compiled import CompiledEnvironment
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Box, Discrete, SpaceLike

if TYPE_CHECKING:
    import gymnasium
    from numpy.typing import ArrayLike, NDArray


def from_functions(
    reset: Callable[..., None],
    step: Callable[..., tuple[float, bool]],
    *,
    observations: SpaceLike | gymnasium.Space[Any],
    actions: SpaceLike | gymnasium.Space[Any],
    state: ArrayLike | None = None,
    observe: Callable[..., Any] | None = None,
    mask: Callable[..., Any] | None = None,
    params: Any = None,
    time_limit: int | None = None,
) -> FunctionEnvironment:
    """Compile plain Python functions, with Numba and with bounds checks, into an environment.

    Args:
        reset: `reset(state, rng, params)` writes the first state. `rng` is a seeded
            `numpy.random.Generator`. Any function may leave `params` out.
        step: `step(state, action, rng, params)` writes the next state, and returns
            `(reward, terminated)`.
        observations: A count, a tuple of counts, a `Box`, or one of Gymnasium's spaces.
        actions: A count, a `Box`, or one of Gymnasium's spaces. The functions see that space's own
            values, so `start` counts. An action has its shape, and a Tuple's is one flat array.
        state: The int64 or float64 array that each `reset` finds, which holds all that changes. The
            default is zeros, one for each entry of the observation.
        observe: `observe(state, params)` returns a number, tuple or array. By default, the state.
        mask: `mask(state, params)` returns a flag per action. By default, all are allowed.
        params: Numbers and arrays. A change to `env.params` takes effect without compiling.
        time_limit: The steps after which an episode is truncated.

    Returns:
        A compiled environment, for any learner.

    Raises:
        TypeError: A function does not compile, or a space cannot be held in one array.
    """
    env = FunctionEnvironment(
        reset, step, observations=observations, actions=actions, state=state, observe=observe,
        mask=mask, params=params, time_limit=time_limit,
    )  # fmt: skip
    # A function that does not compile is refused here, not at its first use.
    env._for_policies(True, amounts=True)._table()
    return env


class FunctionEnvironment(CompiledEnvironment):
    """`builtin` names an environment whose functions are fastrl's own, and so safe to cache."""

    _assignable = ("params",)
    compiled = True
    _param_names: tuple[str, ...] = ()  # All that a built-in environment's functions read.

    def __init__(
        self,
        reset: Callable[..., None],
        step: Callable[..., tuple[float, bool]],
        *,
        observations: SpaceLike | gymnasium.Space[Any],
        actions: SpaceLike | gymnasium.Space[Any],
        state: ArrayLike | None = None,
        observe: Callable[..., Any] | None = None,
        mask: Callable[..., Any] | None = None,
        params: Any = None,
        time_limit: int | None = None,
        builtin: str | None = None,
    ) -> None:
        super().__init__(observations, actions, time_limit=time_limit)
        for codec in self._observation_codec, self._action_codec:
            if codec:
                codec.require_array()
        if isinstance(self.actions, Discrete) and self.actions.size > 1 and not self._action_codec:
            raise ValueError(
                f"actions: must be one count or a Box, not {self.actions}; for several axes, give"
                " Gymnasium's MultiDiscrete"
            )
        if mask is not None and (isinstance(self.actions, Box) or self.actions.size > 1):
            raise ValueError("mask: is for discrete actions with one axis")
        self.params = params
        self._blank_state = self._check_state(state, observed=observe is None)
        optional = {"observe": observe, "mask": mask}
        self._functions: dict[str, Any] = {"reset": reset, "step": step}
        self._functions |= {name: f for name, f in optional.items() if f is not None}
        self._builtin = builtin
        if builtin:
            self._param_names = tuple(params)
        self._callbacks: dict[Any, list[Any]] = {}

    def _check_state(self, state: ArrayLike | None, *, observed: bool) -> NDArray[Any]:
        size, discrete = self.observations.size, isinstance(self.observations, Discrete)
        if state is None:
            _core.require_memory(8.0 * size, "observations: the state")
            shape = self._observation_codec.given.shape if self._observation_codec else None
            return np.zeros(shape or size, np.int64 if discrete else np.float64)
        blank = np.atleast_1d(checks.array("state", state))
        if not blank.size or (observed and blank.size != size):
            raise ValueError(
                f"state: has {blank.size} entries and the observation {size}, so give `observe`"
            )
        whole = discrete if observed else blank.dtype.kind != "f"
        return (checks.integers if whole else checks.floats)("state", blank).copy()

    def _for_policies(self, scaled: bool, *, amounts: bool) -> Environment:
        # A mask needs its actions to stay choices.
        return self if "mask" in self._functions else super()._for_policies(scaled, amounts=amounts)

    def _table(self, parts: tuple[str, ...] = ("reset", "step")) -> _core.envs.Environment:
        from fastrl._numba import Failure, Params
        from fastrl.envs._lanes import compile_callbacks

        known = self._param_names
        if known and isinstance(self.params, Mapping) and (extra := self.params.keys() - known):
            raise TypeError(f"params: {min(extra)!r} is not one of {', '.join(known)}")
        params, codec = Params(self.params), self._action_codec
        key = params.type, parts, codec and (codec.amounts, codec.raw)
        if key not in self._callbacks:
            self._callbacks[key] = compile_callbacks(self, params.type, parts)
        callbacks = self._callbacks[key]
        reset, step = callbacks[0].address, callbacks[-1].address
        layout = self._layout(masked="mask" in self._functions)
        return _core.envs.compiled(
            layout, reset, step, params.address, Failure(), (params, callbacks)
        )

    def _masks_at(self, states: NDArray[Any]) -> NDArray[np.bool_]:
        batch = _core.envs.Copies(self._table(("report",)), len(states), 1)
        batch.state[:] = states.view(np.int64).ravel()
        try:
            batch.reset(True)
        except _core.envs.BadOutput as error:
            raise ValueError(f"state: as it was written, {error}") from None
        return batch.mask.reshape(len(states), -1)

    def __getstate__(self) -> dict[str, Any]:
        from fastrl._numba import portable

        functions = {
            name: f if self._builtin else portable(f) for name, f in self._functions.items()
        }
        return vars(self) | {"_functions": functions, "_callbacks": {}}
