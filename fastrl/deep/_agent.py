"""The base of both agents, which runs csrc/deep/dqn/q_learner.h over any kind of network."""

from __future__ import annotations

import contextlib
import types
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._base import archive, checks, memory
from fastrl._base.arrays import Flags, Float32s
from fastrl._base.interrupts import ctrl_c_held
from fastrl._base.suspension import holding, suspendable
from fastrl._core import deep
from fastrl._learning import NEVER, State, checkpoints, part_of, prefixed
from fastrl._learning.policy import Policy, export
from fastrl.deep._base import DeepLearner, DivergenceError
from fastrl.deep._observations import Observations
from fastrl.deep._options import check_options
from fastrl.deep._scaling import SWITCHES, Scaling
from fastrl.envs import Batch, Discrete, Environment
from fastrl.nn import Perceptron
from fastrl.replay import PrioritizedReplayBuffer, ReplayBuffer, checkpoints as buffer_files

if TYPE_CHECKING:
    import torch


class Agent(DeepLearner):
    """Deep Q-learning, whatever the network. A subclass ends its constructor with `_attach`.

    What changes or saves the agent holds `_lock`. What runs the network holds `_network_lock`,
    which other threads may take while a user's code calls another agent: see _base/suspension.py.
    """

    _history_every = 1000

    def __init__(
        self,
        env: Environment,
        copies: int,
        given: dict[str, Any],
        *,
        keep_shape: bool = False,
        frame_stack: int | None = None,
        white: float = 1,
    ) -> None:
        if not isinstance(env.actions, Discrete):
            raise TypeError(f"env: Q-learning needs discrete actions, not {env.actions}")
        settings = check_options(given) | {"num_envs": copies}
        self._options = o = types.SimpleNamespace(**settings)
        self._observations = seen = Observations(
            env, keep_shape=keep_shape, precise=o.scale_observations
        )
        self._scaling = Scaling(seen, [getattr(o, name) for name in SWITCHES], white)
        self._actions = actions = env.actions.n

        seeds = np.random.SeedSequence(checks.random_state(given["seed"])).spawn(4)
        self._network_seed, self._exploration_seed = seeds[0], seeds[3]
        self._every_action = every_action = memory.zeros(
            "env: a mask of its actions", actions, bool
        )
        layout: dict[str, Any] = {
            "observation_space": {"x": np.zeros(seen.shape, seen.dtype), "mask": every_action},
            "action_space": np.zeros((), np.int64),
            "frame_stack": frame_stack,
            "resets": "inferred",  # The steps that a user adds may be unrelated.
        }
        layout |= {"n_step": o.n_step, "discount": o.discount, "seed": seeds[2]}
        if copies > 1:  # A vector environment's idle copies then leave no transition.
            layout |= {"num_envs": copies, "autoreset_mode": "next_step"}
        self._buffer = (
            PrioritizedReplayBuffer(o.capacity, alpha=o.alpha, **layout)
            if o.prioritized
            else ReplayBuffer(o.capacity, **layout)
        )
        every_action[:] = True  # Only now, as the buffer refuses a vast number of actions.
        self._last_own_id = 0  # The buffer's `next_id` when the loop last stopped, or was saved.
        self._diverged = False
        super().__init__(Batch(env, copies, seed=seeds[1], time_limit=o.time_limit), settings, 1)
        self._loop = deep.Loop(self._collector, self._scaling.kernel, o)

    def _attach(self, network: deep.QNetwork) -> None:
        self._learner = deep.QLearner(network, self._scaling.kernel, self._collector, self._options)
        self._learner.random[:] = checks.random_state(self._exploration_seed)

    @abstractmethod
    def to_torch(self) -> torch.nn.Module:
        """Copy the network as a PyTorch module that computes `q_values`."""

    @abstractmethod
    def _as_perceptron(self) -> Perceptron:
        """The network, or an equal one."""

    @abstractmethod
    def _outputs(self, obs: NDArray[Any]) -> Float32s:
        """The network's outputs, (B, actions), for observations that are not scaled yet."""

    @abstractmethod
    def _weights_are_finite(self) -> bool:
        """False after a step that overflowed, which only the next use of the network would show."""

    @abstractmethod
    def _get_networks(self) -> State:
        """Copies of the weights and of the optimiser's state."""

    @abstractmethod
    def _set_networks(self, saved: State) -> None:
        """The inverse of `_get_networks`."""

    @property
    def updates(self) -> int:
        """How many gradient steps it has taken."""
        return self._learner.updates

    @property
    def loss(self) -> float:
        """The loss of the last of them, in the network's units, or NaN before the first."""
        return self._learner.loss

    @property
    def buffer(self) -> ReplayBuffer:
        """The replay buffer. Its observations are {"x": entries, "mask": allowed actions}."""
        return self._buffer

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

    def update(self) -> float:
        """Take one gradient step now, on a batch from the buffer.

        The target network is copied after `target_every` calls, unless `learn` copies it sooner.
        To a schedule by steps, each call since the last step counts as one more.

        Returns:
            The loss.

        Raises:
            ValueError: The buffer is empty, or a schedule is by episodes and none has begun.
            DivergenceError: Learning has diverged.

        Example:
            >>> agent = DQN("CliffWalking", discount=0.9, seed=0).learn(100)  # Fills the buffer.
            >>> agent.update() > 0, agent.updates
            (True, 1)
        """
        for name in ("learning_rate", "beta")[: 1 + self._options.prioritized]:
            if not self.steps and getattr(self._options, name).clock == "episodes":
                raise ValueError(f"{name}: is scheduled by episodes, but update() plays none")
        with holding(self._lock), self._learning(runs_python=False) as ctrl_c:
            self._loop.update(self._learner, self._buffer._storage, ctrl_c is not None)
            return self.loss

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

    def _reading(self) -> contextlib.AbstractContextManager[Any]:
        """Surrounds every call of `_outputs` from outside the loop."""
        return holding(self._network_lock)

    def _finite_values(self, inputs: NDArray[Any]) -> Float32s:
        with self._reading():
            values = self._outputs(inputs) * self._scaling.kernel.value
        if not np.isfinite(values).all():
            raise self._divergence("an action's value is not finite")
        return values

    def _advance(self, steps: int, episodes: int) -> None:
        batch, buffer = self._batch, self._buffer
        if self.env._vector and buffer.next_id != self._last_own_id:
            # The buffer knows an idle copy only by the row before it, and a user has added others.
            batch.truncated[...] = True
        with self._learning(runs_python=not self.env.compiled) as ctrl_c, self._stepping(batch):
            try:
                self._loop.learn(self._learner, buffer._storage, steps, episodes, ctrl_c)
            finally:
                self._last_own_id = buffer.next_id

    @contextlib.contextmanager
    def _learning(self, *, runs_python: bool) -> Iterator[Callable[[], None] | None]:
        """Surrounds every call that updates the network. Yields what delivers a held Ctrl-C."""
        self._diverged = False
        try:
            if runs_python:
                with holding(suspendable(self._network_lock)), ctrl_c_held() as deliver:
                    yield deliver
            else:
                with holding(self._network_lock):
                    yield None
        except (deep.Diverged, deep.Runaway) as error:
            self._diverged = isinstance(error, deep.Diverged)
            raise self._divergence(str(error)) from None

    def _divergence(self, cause: str) -> DivergenceError:
        return DivergenceError(
            f"learning has diverged: {cause} after {self.steps} steps and {self.updates} updates."
            " Load a checkpoint with a lower learning_rate or a larger target_every"
        )

    def _reached(self, goal: list[int]) -> bool:
        return super()._reached(goal) and not (self._loop.steps_due or self._loop.updates_due)

    def _figures(self) -> dict[str, Any]:
        figures, (updates, losses, values) = super()._figures(), self._learner.totals.tolist()
        if self.updates:
            figures["loss"] = losses / updates if updates else self.loss
        if updates:
            figures["value"] = values / updates
        epsilon = self._options.epsilon
        time = self.steps if epsilon.clock == "steps" else self.episodes
        exploring = self.steps <= self._options.learning_starts
        return figures | {"epsilon": 1.0 if exploring else epsilon._core.at(time)}

    def _add_row(self, logger: Any) -> None:
        super()._add_row(logger)
        self._learner.totals[:] = 0

    def _get_state(self) -> State:
        loop, learner = self._loop, self._learner
        with self._reading():  # Setting weights changes both.
            networks = self._get_networks() | prefixed("scaling", self._scaling.get_state())
        return networks | {
            "random": learner.random.copy(),
            "progress": np.array([learner.updates, loop.updates_due, self._buffer.next_id]),
            "steps_due": np.array(loop.steps_due),
            "loss": np.array(learner.loss),
            "totals": learner.totals.copy(),
            "streaks": np.array([learner.target_age, learner.limit.overruns]),
            "offline": np.array([loop.idle_updates, loop.first_unclipped]),
            "value_scale": np.array(learner.limit.scale),
        }

    def _set_state(self, saved: State) -> None:
        def counts(name: str) -> list[int]:
            return [checks.integer(name, count, 0, NEVER) for count in saved[name]]

        loop, learner = self._loop, self._learner
        learner.updates, loop.updates_due, self._last_own_id = counts("progress")
        learner.loss, loop.first_unclipped = float(saved["loss"]), self._last_own_id
        if "streaks" in saved:  # Earlier releases saved less.
            loop.idle_updates, loop.first_unclipped = counts("offline")
            learner.target_age, learner.limit.overruns = counts("streaks")
            learner.limit.scale = checks.number("value_scale", saved["value_scale"].item(), 0)
        if "totals" in saved:
            learner.totals[:] = saved["totals"]
            most = min(self.num_envs, self.steps)
            loop.steps_due = checks.integer("steps_due", saved["steps_due"].item(), 0, most)
        self._scaling.set_state(part_of("scaling", saved))
        self._settings |= zip(SWITCHES, self._scaling.switches, strict=True)
        learner.random[:] = saved["random"]
        if not learner.random.any():
            raise ValueError("its random state is all zeros")
        self._set_networks(saved)

    # The buffer may fill most of the memory, so it streams to and from the file beside the state.

    def save(self, path: archive.StrPath) -> None:
        """Write a checkpoint, with the buffer, whole or not at all.

        Args:
            path: The file to write or replace.

        Raises:
            DivergenceError: A loss, a gradient or a weight is not finite, so nothing is written.

        Example:
            >>> DQN("CliffWalking", discount=0.9).learn(100).save("agent.npz")
        """
        with holding(self._lock), buffer_files.contents(self._buffer) as buffer:
            if self._diverged or not self._weights_are_finite():
                raise DivergenceError(f"learning has diverged, so {path} is left as it was")
            checkpoints.write(path, self._kinds()[0], self._settings, self._snapshot(), buffer)

    @classmethod
    def load(cls, path: archive.StrPath, env: Any, **given: Any) -> Self:
        """Carry on from a checkpoint: exactly, on a compiled `env`, and else with a new episode.

        Args:
            path: What `save` wrote.
            env: The environment, which no checkpoint holds.
            **given: Options in place of the saved ones, except those of the buffer, of scaling
                and of the network's shape. Modules and functions are needed again.

        Returns:
            The agent as it was saved, with its buffer.

        Raises:
            ValueError: The file is damaged, or is for other spaces or another buffer.

        Example:
            >>> DQN("CliffWalking", discount=0.9).learn(100).save("agent.npz")
            >>> len(DQN.load("agent.npz", "CliffWalking", learning_rate=1e-4).buffer)
            100
        """
        # The buffer comes first, so that a damaged file leaves the caller's modules as they were.
        with archive.load(path, cls._kinds(), checkpoints.FORMAT) as saved:
            settings = saved.settings["plain"]
            given = cls._local_settings(settings) | given
            kind: Any = PrioritizedReplayBuffer if settings["prioritized"] else ReplayBuffer
            buffer = kind.__new__(kind)
            buffer_files.restore(buffer, saved)
        for name in given.keys() & SWITCHES:
            if given[name] != (kept := settings.get(name, False)):
                raise ValueError(f"{name}: is {kept} in {path}, so cannot be {given[name]}")
        agent = super().load(path, env, **given)
        try:
            agent._adopt(buffer)
        except ValueError as error:
            raise ValueError(f"{path}: does not fit this agent ({error})") from None
        return agent

    @classmethod
    def _local_settings(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        """Replacements for the saved settings that this machine cannot honour."""
        return {}

    def __reduce__(self) -> Any:
        with holding(self._lock):
            *recipe, attributes = super().__reduce__()
            return *recipe, (*self._buffer.__reduce__()[:2], attributes or {})

    def __setstate__(self, state: Any) -> None:
        rebuild_buffer, arguments, *attributes = state
        vars(self).update(*attributes)
        self._adopt(rebuild_buffer(*arguments))

    def _adopt(self, buffer: ReplayBuffer) -> None:
        """Take a saved buffer in place of the new, empty one, whose layout the kernels rely on."""
        if buffer.next_id != self._last_own_id:
            raise ValueError("its buffer is from another step than its network")
        ours, theirs = (
            vars(b._options) | {"num_envs": b._options.num_envs or 1}
            for b in (self._buffer, buffer)
        )
        del ours["resets"]  # A buffer of format 1 does not name its own, and infers them too.
        for name, value in ours.items():
            if theirs[name] != value:
                raise ValueError(
                    f"{name}: is {theirs[name]} in the saved buffer, so cannot be {value}"
                )
        if _layout(buffer) != _layout(self._buffer):
            raise ValueError("env: its spaces differ from those of the saved buffer")
        # The entries keep the precision that they were saved in.
        self._buffer, self._observations.dtype = buffer, buffer.columns[0].dtype
        self._scaling.kernel.set_entry_bytes(self._observations.dtype.itemsize)


def _layout(buffer: ReplayBuffer) -> list[Any]:
    """A buffer's columns, with float32 and float64 alike."""
    return [(c.name, c.shape, c.dtype.str.replace("f8", "f4")) for c in buffer.columns]
