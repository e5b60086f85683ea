"""The Python side of the contract in csrc/envs/environment.h."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl._base.sealed import Sealed
from fastrl.envs._masks import read_mask
from fastrl.envs._spaces import Box, Discrete, SpaceLike, as_space

if TYPE_CHECKING:
    import gymnasium
    from numpy.typing import NDArray

    from fastrl.envs._codecs import ActionCodec, Codec


class Environment(Sealed):
    """A task for any learner. `make` and the `from_` functions return its subclasses.

    It holds no running episode, so learners and threads can share one. Built directly, it has
    spaces but no dynamics, which is enough for a learner that you drive with `act` and `observe`.
    """

    observations: Discrete | Box
    actions: Discrete | Box
    time_limit: int | None
    compiled = False  # Whether all of a running episode is in a Batch, and so can be saved.
    endless = False  # Whether it is known never to terminate.
    # Only a space that was given as Gymnasium's has a codec.
    _observation_codec: Codec | None = None
    _action_codec: ActionCodec | None = None

    def __init__(
        self,
        observations: SpaceLike | gymnasium.Space[Any],
        actions: SpaceLike | gymnasium.Space[Any],
        *,
        time_limit: int | None = None,
    ) -> None:
        if _is_gymnasium_space(observations):
            from fastrl.envs._codecs import Codec

            self._observation_codec = Codec("observation", observations)
            observations = self._observation_codec.space
        if _is_gymnasium_space(actions):
            from fastrl.envs._codecs import ActionCodec

            self._action_codec = ActionCodec(actions)
            actions = self._action_codec.space
        self.observations = as_space("observations", observations)
        self.actions = as_space("actions", actions)
        self.time_limit = check_time_limit(time_limit)
        self._blank_state: NDArray[Any] = np.zeros(1, np.int64)

    def to_gymnasium(self) -> gymnasium.Env[Any, Any]:
        """A new `gymnasium.Env` that runs this environment, with its time limit."""
        from fastrl.envs._to_gymnasium import GymnasiumView, MasklessView

        env = self._for_policies(True, amounts=True)  # An integer Box may be too wide to list.
        return (GymnasiumView if isinstance(env.actions, Discrete) else MasklessView)(env)

    def encode_observation(self, obs: Any, name: str = "obs") -> NDArray[Any]:
        """An observation as the flat entries that kernels see."""
        return (self._observation_codec or self.observations).encode(name, obs)

    def encode_action(self, action: Any) -> NDArray[Any]:
        """An action as flat entries."""
        return (self._action_codec or self.actions).encode("action", action)

    def decode_action(self, action: Any) -> Any:
        """A kernel's action, which is one index or a vector, as the environment takes it."""
        if isinstance(self.actions, Box):
            action = self.actions.encode("action", action)
        else:
            action = checks.integer("action", action, 0, self.actions.n - 1)
        if self._action_codec and not self._action_codec.plain_index:
            return self._action_codec.decode(action)
        if isinstance(self.actions, Box) or self.actions.size == 1:
            return action
        return tuple(int(i) for i in np.unravel_index(action, self.actions.counts))

    def encode_mask(self, mask: Any, name: str = "mask") -> NDArray[np.bool_]:
        """Read a mask.

        Args:
            mask: A flag per action. For actions with several axes, also a flag per value of each
                axis, as a tuple of arrays or end to end, or whatever the space's `sample` takes.
            name: What errors call it.

        Returns:
            A flag per action, (actions.n,).

        Raises:
            ValueError: It fits neither form, or it fits both with different meanings.
        """
        if not isinstance(self.actions, Discrete):
            codec = self._action_codec
            advice = (
                ", as an integer Box is with discrete_boxes=True" if codec and codec.amounts else ""
            )
            raise ValueError(f"{name}: is for actions that are wholly discrete{advice}")
        if self._action_codec:
            mask = self._action_codec.axis_masks(name, mask)
        return read_mask(name, mask, self.actions)

    def _mask_in(self, obs: Any) -> Any:
        """The mask that an observation holds, or None."""
        return None

    def _for_policies(self, scaled: bool, *, amounts: bool) -> Environment:
        """The same task, with the actions that a policy's outputs stand for. See `Rollouts`."""
        codec = self._action_codec
        return self._with_actions(codec.for_policies(scaled, amounts)) if codec else self

    def _with_actions(self, codec: ActionCodec) -> Environment:
        if codec is self._action_codec:
            return self
        twin = object.__new__(type(self))  # Unlike a copy, it shares what has been compiled.
        vars(twin).update(vars(self), actions=codec.space, _action_codec=codec)
        return twin

    def _table(self) -> _core.envs.Environment:
        """The C function table, under the parameters as they are now."""
        raise TypeError("env: has spaces but no dynamics, so use `act` and `observe`")

    def _plain_indices(self) -> tuple[bool, bool]:
        """Whether an observation, and whether an action, is an integer that needs no encoding."""
        sides = (self.observations, self._observation_codec), (self.actions, self._action_codec)
        observation, action = (
            isinstance(space, Discrete) and space.size == 1 and (not codec or codec.plain_index)
            for space, codec in sides
        )
        return observation, action

    def _allowed(self) -> NDArray[np.bool_] | None:
        """Every state's mask, (S, A), if it is known beforehand."""
        return None

    def _masks_at(self, states: NDArray[Any]) -> NDArray[np.bool_]:
        """The masks of a compiled environment that has some, with a row for each state."""
        raise NotImplementedError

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
            checks.integer("actions", actions.n) if isinstance(actions, Discrete) else 0,
            masked,
            self._observation_codec.first.tolist() if self._observation_codec else (),
        )

    def __repr__(self) -> str:
        return (
            f"<Environment observations={self.observations} actions={self.actions}"
            f" time_limit={self.time_limit}>"
        )


def _is_gymnasium_space(space: object) -> bool:
    module = sys.modules.get("gymnasium")  # Whoever has one of its spaces has imported it.
    return module is not None and isinstance(space, module.Space)


def check_time_limit(time_limit: int | None) -> int | None:
    return None if time_limit is None else checks.integer("time_limit", time_limit, 1)
