"""The base of both agents, which runs the loop of csrc/deep/loop.h over any kind of network."""

from __future__ import annotations

import contextlib
import math
import types
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastrl import _core, _learning
from fastrl._base import archive, checks, memory
from fastrl._base.interrupts import ctrl_c_held
from fastrl._base.locks import lock_for
from fastrl._core import deep
from fastrl._learning import checkpoints
from fastrl.deep import _evaluation, _saving
from fastrl.deep._locking import holding, suspendable
from fastrl.deep._observations import Observations
from fastrl.deep._options import check_options
from fastrl.envs import Batch, Discrete, as_environment
from fastrl.replay import PrioritizedReplayBuffer, ReplayBuffer, checkpoints as buffer_files

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    import torch
    from numpy.typing import ArrayLike

    from fastrl._base.arrays import Flags, Floats, Indices
    from fastrl._learning import State
    from fastrl.deep._perceptron import Float32s


class DivergenceError(FloatingPointError):
    """Learning stopped, as a number was not finite or values ran far beyond the rewards."""


class Agent(_learning.Learner):
    """Deep Q-learning, whatever the network. A subclass sets `_q` to the kernel's view of it.

    What changes or saves the agent holds `_lock`. What runs the network holds `_network_lock`,
    which other threads may take while a user's code calls another agent: see _locking.py.
    """

    _q: deep.QFunction

    def __init__(
        self,
        env: Any,
        given: dict[str, Any],
        *,
        keep_shape: bool = False,
        frame_stack: int | None = None,
    ) -> None:
        env = as_environment(env)
        if not isinstance(env.actions, Discrete):
            raise TypeError(f"env: Q-learning needs discrete actions, not {env.actions}")
        settings = check_options(given)
        self._options = o = types.SimpleNamespace(**settings)
        self._observations = seen = Observations(env, keep_shape=keep_shape)
        self._actions = actions = env.actions.n

        seeds = np.random.SeedSequence(checks.random_state(given["seed"])).spawn(4)
        self._network_seed = seeds[0]
        self._every_action = memory.zeros("env: a mask of its actions", actions, bool)
        layout: dict[str, Any] = {
            "observation_space": {
                "x": np.zeros(seen.shape, seen.dtype),
                "mask": self._every_action,
            },
            "action_space": np.zeros((), np.int64),
            "frame_stack": frame_stack,
            "resets": "inferred",  # An episode that is given up sets no flag.
        }
        layout |= {"n_step": o.n_step, "discount": o.discount, "seed": seeds[2]}
        self._buffer = (
            PrioritizedReplayBuffer(o.capacity, alpha=o.alpha, **layout)
            if o.prioritized
            else ReplayBuffer(o.capacity, **layout)
        )
        self._every_action[:] = True  # Only now, as the buffer refuses a vast number of actions.
        self._batch = Batch(env, seed=seeds[1], time_limit=o.time_limit)
        self._loop = deep.Loop(
            deep.LoopOptions(
                actions,
                seen.offsets.tolist(),
                seen.dtype == np.uint8,
                frame_stack is not None,
                o.reward_clip or math.inf,
                o.learning_starts,
                o.train_every,
                o.gradient_steps,
                o.target_every,
                o.epsilon._core,
                o.learning_rate._core,
                o.beta._core,
            )
        )
        self._loop.random[:] = checks.random_state(seeds[3])
        self._diverged = False
        self._network_lock = lock_for(self, "_network_lock")
        super().__init__(env, settings, self._loop.episodes)

    @abstractmethod
    def to_torch(self) -> torch.nn.Module:
        """Copy the network as a PyTorch module."""

    @abstractmethod
    def _values(self, inputs: Float32s) -> Float32s:
        """The action values, (B, actions), for a batch of the network's inputs."""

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
        return self._loop.updates

    @property
    def loss(self) -> float:
        """The loss of the last of them, or NaN before the first."""
        return self._loop.loss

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
                action = self._loop.choose(self._values(inputs)[0], allowed, bool(greedy))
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
        with holding(self._lock), self._learning(runs_python=False):
            self._loop.update(self._q, self._storage())
            return self.loss

    def evaluate(
        self, episodes: int = 10, *, env: Any = None, time_limit: int | None = None, seed: Any = 0
    ) -> Floats:
        """Run the greedy policy.

        Learning is not affected, except that an episode that it had begun in the same Gymnasium
        environment is given up.

        Args:
            episodes: How many.
            env: An environment with the same spaces. By default, the agent's own.
            time_limit: The most steps in an episode. Gymnasium's own limit still applies.
            seed: For the episodes. The same one gives the same starts.

        Returns:
            The undiscounted returns, (episodes,).

        Example:
            >>> DQN("CliffWalking", discount=0.9).evaluate(3, time_limit=20).shape
            (3,)
        """
        return self._play(episodes, env, time_limit, seed, lambda inputs, _: inputs)

    def _play(
        self,
        episodes: int,
        env: Any,
        time_limit: int | None,
        seed: Any,
        distort: Callable[[Float32s, Flags], Float32s],
    ) -> Floats:
        """`evaluate`, where the network sees `distort(inputs, masks)`."""
        if env is None:
            env, time_limit = self.env, self._batch.time_limit if time_limit is None else time_limit
        env = as_environment(env)
        if not self._observations.match(env) or env.actions != self.env.actions:
            raise ValueError("env: its spaces differ from those that the agent learned in")
        is_own = not env.compiled and env.to_gymnasium().unwrapped is self._own_gymnasium()

        def greedy(batch: Batch) -> Indices:
            inputs = distort(self._observations.from_copies(batch.observation), batch.mask)
            return np.where(batch.mask, self._finite_values(inputs), -np.inf).argmax(1)

        with holding(self._lock):
            if is_own:  # Learning then starts a new episode, from its own seed and not from `seed`.
                self._batch.state[...], self._batch.truncated[...] = 0, True
            return _evaluation.play(env, greedy, episodes, time_limit, seed)

    def _reading(self) -> contextlib.AbstractContextManager[Any]:
        """Surrounds every call of `_values` from outside the loop."""
        return holding(self._network_lock)

    def _finite_values(self, inputs: Float32s) -> Float32s:
        with self._reading():
            values = self._values(inputs)
        if not np.isfinite(values).all():
            raise self._divergence("an action's value is not finite")
        return values

    def _own_gymnasium(self) -> Any:
        return None if self.env.compiled else self.env.to_gymnasium().unwrapped

    def _advance(self, steps: int, episodes: int) -> None:
        batch = self._batch
        with self._learning(runs_python=not self.env.compiled) as ctrl_c, self._stepping(batch):
            self._loop.learn(self._q, self._storage(), batch.core, steps, episodes, ctrl_c)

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
            " Load a checkpoint with a lower learning_rate or a larger target_every, or scale the"
            " rewards and observations"
        )

    def _storage(self) -> _core.replay.Storage:
        assert self._buffer._storage is not None
        return self._buffer._storage

    def _reached(self, goal: list[int]) -> bool:
        return super()._reached(goal) and not self._loop.updates_due

    def _never_ends(self) -> bool:
        return self.env.endless and not self._batch.time_limit

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | ({"loss": self.loss} if self.updates else {})

    def _get_state(self) -> State:
        running = _learning.prefixed("env", self._batch.get_state())
        return _saving.loop_state(self._loop, self._buffer.next_id) | running | self._get_networks()

    def _set_state(self, saved: State) -> None:
        self._saved_next_id = _saving.restore_loop(self._loop, saved)
        # The network may go on to another form of the same task, with a new episode.
        running = _learning.part_of("env", saved)
        if running["state"].shape == self._batch.state.shape:
            self._batch.set_state(running)
        else:
            self._batch.seed(int(running["random"][0, 0]))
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
        contents = buffer_files.contents(self._buffer)
        with holding(self._lock), contents as (buffer_settings, buffer_arrays):
            if self._diverged or not self._weights_are_finite():
                raise DivergenceError(f"learning has diverged, so {path} is left as it was")
            settings, arrays = checkpoints.split_settings(self._settings)
            arrays |= _learning.prefixed("state", self._snapshot())
            settings |= buffer_settings
            archive.save(
                path, self._kinds()[0], checkpoints.FORMAT, settings, arrays | buffer_arrays
            )

    @classmethod
    def load(cls, path: archive.StrPath, env: Any, **given: Any) -> Self:
        """Carry on from a checkpoint: exactly, on a compiled `env`, and else with a new episode.

        Args:
            path: What `save` wrote.
            env: The environment, which no checkpoint holds.
            **given: Options in place of the saved ones, except those of the buffer and of the
                network's shape. Modules and functions are needed again.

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
        """Take a saved buffer in place of the new, empty one."""
        if buffer.next_id != self._saved_next_id:
            raise ValueError("its buffer is from another step than its network")
        _saving.require_same_layout(buffer, self._buffer)
        self._buffer = buffer
