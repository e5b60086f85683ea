"""What both agents share: the front of csrc/deep/loop.h, the buffer, and checkpoints."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastrl import _core, _learning
from fastrl._base import archive, checks
from fastrl._base.interrupts import ctrl_c_held
from fastrl._base.locks import lock_for
from fastrl._core import deep
from fastrl._learning import checkpoints
from fastrl.deep._observations import Observations
from fastrl.deep._options import Options
from fastrl.deep._turns import lending, waiting_for
from fastrl.envs import Batch, Discrete, Environment, as_environment
from fastrl.replay import PrioritizedReplayBuffer, ReplayBuffer, _checkpoint

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    import torch
    from numpy.typing import ArrayLike, NDArray

    from fastrl._learning import State

    Floats = NDArray[np.float32]

_EVALUATION_LANES = 256


class DivergenceError(FloatingPointError):
    """Learning stopped, as a number was not finite or values ran far beyond the rewards."""


class Agent(_learning.Learner):
    """Deep Q-learning, whatever the network. A subclass sets `_q` to the kernel's view of it.

    What changes or saves the agent holds `_lock`. What runs the network holds `_network_lock`,
    which is lent to other threads while a user's code consults another agent.
    """

    _q: deep.QFunction

    def __init__(
        self,
        env: Any,
        options: Mapping[str, Any],
        seed: Any,
        *,
        as_given: bool = False,
        frame_stack: int | None = None,
    ) -> None:
        env = as_environment(env)
        if not isinstance(env.actions, Discrete):
            raise TypeError(f"env: Q-learning needs discrete actions, not {env.actions}")
        known = {field.name for field in dataclasses.fields(Options)}
        if unknown := sorted(options.keys() - known):
            raise TypeError(f"{unknown[0]}: is not an option of {type(self).__name__}")
        self._options = o = Options(**options)
        self._observations = seen = Observations(env, as_given=as_given)
        self._actions = actions = env.actions.n
        transition_bytes = 8.0 * (math.prod(seen.input_shape) + min(actions, 2**63))
        _core.require_memory(o.batch_size * transition_bytes, "batch_size: a batch of this size")

        seeds = np.random.SeedSequence(checks.random_state(seed)).spawn(4)
        self._network_seed = seeds[0]
        self._batch = Batch(env, seed=seeds[1], time_limit=o.time_limit)
        self._every_action = np.ones(actions, bool)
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
        super().__init__(env, vars(o), self._loop.episodes)

    @abstractmethod
    def to_torch(self) -> torch.nn.Module:
        """A copy of the network as a PyTorch module."""

    @abstractmethod
    def _values(self, inputs: Floats) -> Floats:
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

    def q_values(self, obs: Any) -> Floats:
        """A value per action: (actions,), or (..., actions) for an array of vectors or images."""
        inputs, leading = self._observations.from_user(obs)
        return self._finite_values(inputs).reshape(*leading, self._actions)

    def act(self, obs: Any, greedy: bool = False, *, mask: ArrayLike | None = None) -> Any:
        """The epsilon-greedy action for one observation, among those that `mask` allows.

        A greedy action draws no random number and changes nothing, and its ties go to the first.
        """
        mask = self.env._mask_in(obs) if mask is None else mask
        allowed = self._every_action if mask is None else self.env.encode_mask(mask)
        inputs, leading = self._observations.from_user(obs)
        if len(inputs) != 1:
            raise ValueError(f"obs: must be one observation, not an array of {leading}")
        with self._reading():
            action = self._choose(self._values(inputs)[0], allowed, bool(greedy))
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
        """
        for name in ("learning_rate", "beta")[: 1 + self._options.prioritized]:
            if not self.steps and getattr(self._options, name).clock == "episodes":
                raise ValueError(f"{name}: is scheduled by episodes, but update() plays none")
        with waiting_for(self._lock), self._learning(runs_python=False):
            self._loop.update(self._q, self._storage())
            return self.loss

    def evaluate(
        self, episodes: int = 10, *, env: Any = None, time_limit: int | None = None, seed: Any = 0
    ) -> NDArray[np.float64]:
        """The returns, (episodes,), of the greedy policy in `env`, or else in its own.

        Learning is not affected, except that an episode that it had begun in the same Gymnasium
        environment is given up. The same `seed` gives the same starts.
        """
        return self._play(episodes, env, time_limit, seed, lambda inputs, _: inputs)

    def _play(
        self,
        episodes: int,
        env: Any,
        time_limit: int | None,
        seed: Any,
        distort: Callable[[Floats, NDArray[np.bool_]], Floats],
    ) -> NDArray[np.float64]:
        """`evaluate`, where the network sees `distort(inputs, masks)`."""
        episodes = checks.integer("episodes", episodes, 1)
        _core.require_memory(8.0 * episodes, "episodes: a result of this size")
        returns = np.zeros(episodes)
        if env is None:
            env, time_limit = self.env, self._batch.time_limit if time_limit is None else time_limit
        env = self._like_own(as_environment(env))
        seeds = np.random.SeedSequence(checks.random_state(seed))
        lanes = _EVALUATION_LANES if env.compiled else 1
        for first in range(0, episodes, lanes):
            totals = returns[first : first + lanes]
            batch = Batch(env, len(totals), seed=seeds.spawn(1)[0], time_limit=time_limit)
            if env.endless and not batch.time_limit:
                raise ValueError("time_limit: is needed, as no episode of this env ever ends")
            running = np.ones(len(totals), bool)
            with waiting_for(self._lock):
                if not env.compiled and env.to_gymnasium().unwrapped is self._own_gymnasium():
                    # Its next episode is a new one, and is seeded by itself, not by this.
                    self._batch.state[...], self._batch.truncated[...] = 0, True
                while running.any():
                    if (batch.terminated | batch.truncated).any():
                        batch.reset(only_ended=True)
                    inputs = distort(self._observations.from_lanes(batch.observation), batch.mask)
                    values = self._finite_values(inputs)
                    batch.step(np.where(batch.mask, values, -np.inf).argmax(1))
                    totals += batch.reward * running
                    running &= ~(batch.terminated | batch.truncated)
        return returns

    def _reading(self) -> contextlib.AbstractContextManager[Any]:
        """Surrounds every call of `_values` from outside the loop."""
        return waiting_for(self._network_lock)

    def _finite_values(self, inputs: Floats) -> Floats:
        with self._reading():
            values = self._values(inputs)
        if not np.isfinite(values).all():
            raise self._divergence("an action's value is not finite")
        return values

    def _own_gymnasium(self) -> Any:
        return None if self.env.compiled else self.env.to_gymnasium().unwrapped

    def _like_own(self, env: Environment) -> Environment:
        theirs, ours = Observations(env, as_given=False), self._observations
        alike = theirs.counts == ours.counts and np.array_equal(theirs.offsets, ours.offsets)
        if not alike or env.actions != self.env.actions:
            raise ValueError("env: its spaces differ from those that the agent learned in")
        return env

    def _choose(self, values: Floats, allowed: NDArray[np.bool_], greedy: bool) -> int:
        try:
            return self._loop.choose(values, allowed, greedy)
        except deep.Diverged as error:
            raise self._divergence(str(error)) from None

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
                with waiting_for(lending(self._network_lock)), ctrl_c_held() as deliver:
                    yield deliver
            else:
                with waiting_for(self._network_lock):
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
        loop = self._loop
        return {
            "random": loop.random.copy(),
            "progress": np.array([loop.updates, loop.updates_due, self._buffer.next_id]),
            "loss": np.array(loop.loss),
            "streaks": np.array([loop.target_age, loop.limit.overruns]),
            "offline": np.array([loop.idle_updates, loop.first_unclipped]),
            "value_scale": np.array(loop.limit.scale),
            **{f"env.{name}": array for name, array in self._batch.get_state().items()},
            **self._get_networks(),
        }

    def _set_state(self, saved: State) -> None:
        loop = self._loop
        counts = [checks.integer("progress", n, 0, _learning.NEVER) for n in saved["progress"]]
        loop.updates, loop.updates_due, self._saved_next_id = counts
        loop.loss = float(saved["loss"])
        loop.first_unclipped = self._saved_next_id
        if "streaks" in saved:  # The first release saved none of these.
            counts = [checks.integer("offline", n, 0, _learning.NEVER) for n in saved["offline"]]
            loop.idle_updates, loop.first_unclipped = counts
            counts = [checks.integer("streaks", n, 0, _learning.NEVER) for n in saved["streaks"]]
            loop.target_age, loop.limit.overruns = counts
            loop.limit.scale = checks.number("value_scale", saved["value_scale"].item(), 0)
        loop.random[:] = saved["random"]
        if not loop.random.any():
            raise ValueError("its random state is all zeros")

        # The network may go on to another form of the same task, with a new episode.
        running = {name[4:]: array for name, array in saved.items() if name.startswith("env.")}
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
        """
        contents = _checkpoint.contents(self._buffer)
        with waiting_for(self._lock), contents as (buffer_settings, buffer_arrays):
            if self._diverged or not self._weights_are_finite():
                raise DivergenceError(f"learning has diverged, so {path} is left as it was")
            settings, arrays = checkpoints.split_settings(self._settings)
            arrays |= {f"state.{name}": array for name, array in self._snapshot().items()}
            settings |= buffer_settings
            archive.save(
                path, self._kinds()[0], checkpoints.FORMAT, settings, arrays | buffer_arrays
            )

    @classmethod
    def load(cls, path: archive.StrPath, env: Any, **given: Any) -> Self:
        """Carry on from a checkpoint: exactly, on a compiled `env`, and else with a new episode.

        Keywords replace saved settings, except those of the buffer and of the network's shape.
        Modules and functions are needed again.
        """
        # The buffer comes first, so that a damaged file leaves the caller's modules as they were.
        with archive.load(path, cls._kinds(), checkpoints.FORMAT) as saved:
            settings = saved.settings["plain"]
            given = cls._local_settings(settings) | given
            kind: Any = PrioritizedReplayBuffer if settings["prioritized"] else ReplayBuffer
            buffer = kind.__new__(kind)
            _checkpoint.restore(buffer, saved)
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
        with waiting_for(self._lock):
            *recipe, attributes = super().__reduce__()
            return *recipe, (*self._buffer.__reduce__()[:2], attributes or {})

    def __setstate__(self, state: Any) -> None:
        rebuild_buffer, arguments, *attributes = state
        vars(self).update(*attributes)
        self._adopt(rebuild_buffer(*arguments))

    def _adopt(self, buffer: ReplayBuffer) -> None:
        """Take a saved buffer in place of the new one, whose layout the kernels rely on."""
        if buffer.next_id != self._saved_next_id:
            raise ValueError("its buffer is from another step than its network")
        for name, ours in vars(self._buffer._options).items():
            # A buffer of format 1 does not name its `resets`, and infers them too.
            if name != "resets" and (theirs := getattr(buffer._options, name)) != ours:
                raise ValueError(f"{name}: is {theirs} in the saved buffer, so cannot be {ours}")
        theirs, ours = (
            [(c.name, c.shape, c.dtype) for c in b.columns] for b in (buffer, self._buffer)
        )
        if theirs != ours:
            raise ValueError("env: its spaces differ from those of the saved buffer")
        self._buffer = buffer
