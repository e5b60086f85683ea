"""The Python side of the contract in csrc/envs/environment.h."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _checks, _core
from fastrl.envs._spaces import Box, Discrete, SpaceLike, as_space

if TYPE_CHECKING:
    import gymnasium
    from numpy.typing import NDArray


class Environment:
    """A task for any learner. `make` and the `from_` functions return its subclasses.

    It holds no running episode, so learners and threads can share one. Built directly, it has
    spaces but no dynamics, which is enough for a learner that you drive with `act` and `observe`.
    """

    compiled = False  # Whether all of a running episode is in a Batch, and so can be saved.
    endless = False  # Whether it is known never to terminate.

    def __init__(
        self, observations: SpaceLike, actions: SpaceLike, *, time_limit: int | None = None
    ) -> None:
        self.observations = as_space("observations", observations)
        self.actions = as_space("actions", actions)
        self.time_limit = check_time_limit(time_limit)
        self._blank_state: NDArray[Any] = np.zeros(1, np.int64)

    def to_gymnasium(self) -> gymnasium.Env[Any, Any]:
        """A new `gymnasium.Env` that runs this environment, with its time limit."""
        from fastrl.envs._to_gymnasium import GymnasiumView

        return GymnasiumView(self)

    def encode_observation(self, obs: Any, name: str = "obs") -> NDArray[Any]:
        """An observation as the flat entries that kernels see."""
        return self.observations.encode(name, obs)

    def encode_action(self, action: Any) -> NDArray[Any]:
        """An action as flat entries."""
        return self.actions.encode("action", action)

    def decode_action(self, action: Any) -> Any:
        """A kernel's action, which is one index or a vector, as the environment takes it."""
        if isinstance(self.actions, Box):
            return self.actions.encode("action", action)
        action = _checks.integer("action", action, 0, self.actions.n - 1)
        if self.actions.size == 1:
            return action
        return tuple(int(i) for i in np.unravel_index(action, self.actions.counts))

    def encode_mask(self, mask: Any, name: str = "mask") -> NDArray[np.bool_]:
        """A flag per action."""
        flags = _checks.flags(name, mask).ravel()
        if not isinstance(self.actions, Discrete) or len(flags) != self.actions.n:
            raise ValueError(f"{name}: must have a flag per action, not {len(flags)} flags")
        return flags

    def _table(self) -> _core.envs.Environment:
        """The C function table, under the parameters as they are now."""
        raise TypeError("env: has spaces but no dynamics, so use `act` and `observe`")

    def _plain_indices(self) -> tuple[bool, bool]:
        """Whether an observation, and whether an action, is an integer that needs no encoding."""
        observations, actions = self.observations, self.actions
        return (
            isinstance(observations, Discrete) and observations.size == 1,
            isinstance(actions, Discrete) and actions.size == 1,
        )

    def _allowed(self) -> NDArray[np.bool_] | None:
        """Every state's mask, (S, A), if it is known beforehand."""
        return None

    def _bookmark(self) -> object:
        """Something that stops comparing equal if others use a running episode's outside state."""
        return None

    def _layout(self, *, masked: bool) -> _core.envs.Layout:
        observations, actions = self.observations, self.actions
        return _core.envs.Layout(
            self._blank_state.size,
            observations.size,
            observations.counts if isinstance(observations, Discrete) else (),
            actions.size if isinstance(actions, Box) else 1,
            _checks.integer("actions", actions.n) if isinstance(actions, Discrete) else 0,
            masked,
        )

    def __repr__(self) -> str:
        return (
            f"<Environment observations={self.observations} actions={self.actions}"
            f" time_limit={self.time_limit}>"
        )


def check_time_limit(time_limit: int | None) -> int | None:
    return None if time_limit is None else _checks.integer("time_limit", time_limit, 1)
