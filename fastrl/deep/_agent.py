"""The base of both DQNs, which runs csrc/deep/dqn/q_learner.h over any kind of network."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._base import checks, memory
from fastrl._base.arrays import Flags, Float32s
from fastrl._core import deep
from fastrl._learning import NEVER, State
from fastrl._learning.policy import Policy, export
from fastrl.deep._logs import Log
from fastrl.deep._observations import Observations
from fastrl.deep._off_policy import OffPolicy
from fastrl.deep._options import check_q_options
from fastrl.envs import Batch, Discrete, Environment
from fastrl.nn import Convolutions, Perceptron

if TYPE_CHECKING:
    import torch


class Agent(OffPolicy):
    """Deep Q-learning, whatever the network. A subclass ends its constructor with `_attach`."""

    _learner: deep.QLearner
    _remedy = "a larger target_every"

    def __init__(
        self,
        env: Environment,
        copies: int,
        given: dict[str, Any],
        *,
        keep_shape: bool = False,
        frame_stack: int | None = None,
        white: float = 1,
        convolutions: Convolutions | None = None,
    ) -> None:
        if not isinstance(env.actions, Discrete):
            raise TypeError(f"env: Q-learning needs discrete actions, not {env.actions}")
        settings: dict[str, Any] = check_q_options(given) | {"num_envs": copies}
        precise = settings["scale_observations"]
        seen = Observations(env, keep_shape=keep_shape, precise=precise, convolutions=convolutions)
        self._actions = env.actions.n
        self._every_action = mask = memory.zeros("env: a mask of its actions", self._actions, bool)
        layout = {
            "observation_space": {"x": np.zeros(seen.shape, seen.dtype), "mask": mask},
            "action_space": np.zeros((), np.int64),
            "frame_stack": frame_stack,
        }
        task = env._in_bytes() if seen.dtype == np.uint8 else env
        super().__init__(env, task, settings, given["seed"], seen, layout, white)
        mask[:] = True  # Only now, as the buffer refuses a vast number of actions.

    def _attach(self, network: deep.QNetwork) -> None:
        self._start(deep.QLearner(network, self._scaling.kernel, self._collector, self._options))

    @abstractmethod
    def to_torch(self) -> torch.nn.Module:
        """Copy the network as a PyTorch module that computes `q_values`."""

    @abstractmethod
    def _as_perceptron(self) -> Perceptron:
        """The network, or an equal one."""

    @abstractmethod
    def _outputs(self, obs: NDArray[Any]) -> Float32s:
        """The network's outputs, (B, actions), for observations that are not scaled yet."""

    def q_values(self, obs: Any) -> Float32s:
        """Estimate the value of each action.

        Args:
            obs: One observation, or an array of vectors or images with any leading axes.

        Returns:
            The values in float32, (actions,) or (..., actions).

        Example:
            >>> DQN("CliffWalking", discount=0.9).q_values(36).shape
            (4,)
        """
        inputs, leading = self._observations.from_user(obs)
        return self._finite_values(inputs).reshape(*leading, self._actions)

    def act(self, obs: Any, greedy: bool = False, *, mask: ArrayLike | None = None) -> Any:
        """Choose an epsilon-greedy action.

        Args:
            obs: One observation, as the environment gives it.
            greedy: Whether to take the best action, with ties going to the first. That draws no
                random number and changes nothing.
            mask: The allowed actions. The default is `obs["action_mask"]`, or else all.

        Returns:
            The action, as the environment takes it.

        Example:
            >>> DQN("CliffWalking", discount=0.9).act(36, mask=[False, True, False, False])
            1
        """
        mask = self.env._mask_in(obs) if mask is None else mask
        allowed = self._every_action if mask is None else self.env.encode_mask(mask)
        inputs, leading = self._observations.from_user(obs)
        if len(inputs) != 1:
            raise ValueError(f"obs: must be one observation, not an array of {leading}")
        with self._reading():
            try:
                action = self._learner.choose(self._outputs(inputs)[0], allowed, bool(greedy))
            except deep.Diverged as error:
                raise self._divergence(str(error)) from None
        return self.env.decode_action(action)

    def export(self) -> Policy:
        """Copy the greedy policy, with its scaling of observations.

        Returns:
            A `Policy`, which needs no environment.

        Raises:
            TypeError: A PyTorch network is not a perceptron. Use `to_torch` for that.

        Example:
            >>> agent = DQN("CliffWalking", discount=0.9).learn(100)
            >>> agent.export()(36) == agent.act(36, greedy=True)
            True
        """
        with self._reading():
            return export(self.env, self._scaling.for_entries(), self._as_perceptron())

    def _greedy_actions(self, batch: Batch) -> ArrayLike:
        return self._best_allowed(self._observations.from_copies(batch.observation), batch.mask)

    def _best_allowed(self, inputs: NDArray[Any], masks: Flags) -> ArrayLike:
        return np.where(masks, self._finite_values(inputs), -np.inf).argmax(1)

    def _fits(self, env: Environment) -> bool:
        return self._observations.match(env) and env.actions == self.env.actions

    def _finite_values(self, inputs: NDArray[Any]) -> Float32s:
        with self._reading():
            values = self._outputs(inputs) * self._scaling.kernel.value
        if not np.isfinite(values).all():
            raise self._divergence("an action's value is not finite")
        return values

    def _as_stored(self, log: Log) -> tuple[Any, NDArray[Any], Any]:
        # A step's mask must be the last one's `next_mask`, or the buffer would see a new episode.
        mask = np.roll(log.next_mask, 1, axis=0)
        mask[np.arange(len(mask)), log.action] = True
        return {"x": log.obs, "mask": mask}, log.action, {"x": log.next_obs, "mask": log.next_mask}

    def _advance(self, steps: int, episodes: int) -> None:
        self._learner.target_is_behind = True  # The user may have set weights since the last call.
        super()._advance(steps, episodes)

    def _figures(self) -> dict[str, Any]:
        epsilon = self._options.epsilon
        time = self.steps if epsilon.clock == "steps" else self.episodes
        exploring = self.steps <= self._options.learning_starts
        return super()._figures() | {"epsilon": 1.0 if exploring else epsilon._core.at(time)}

    def _get_state(self) -> State:
        state = super()._get_state()
        return state | {"streaks": np.r_[self._learner.target_age, state["streaks"]]}

    def _set_state(self, saved: State) -> None:
        super()._set_state(saved)
        if "streaks" in saved:
            self._learner.target_age = checks.integer("streaks", saved["streaks"][0], 0, NEVER)
