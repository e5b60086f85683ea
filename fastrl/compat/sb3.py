"""A replay buffer for Stable-Baselines3's `replay_buffer_class=`, and a prioritized DQN."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

from fastrl import replay
from fastrl._base import checks
from fastrl._base.sealed import Sealed
from fastrl._core.replay import flag_bits

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import NDArray

__all__ = ["PrioritizedDQN", "PrioritizedReplayBuffer", "PrioritizedSamples", "ReplayBuffer"]

_COPIED_AT_ONCE = 1024


class ReplayBuffer(Sealed, buffers.ReplayBuffer):  # type: ignore[misc]
    """Stands in for Stable-Baselines3's ReplayBuffer, DictReplayBuffer and NStepReplayBuffer.

    Args:
        optimize_memory_usage: Changes nothing, as large observations are always stored once.
        n_steps, gamma: For n-step returns. A model does not pass its own on, so give both.
        frame_stack: How many frames an observation stacks, so that each is stored once. An image
            counts as a stack of its colour or grey frames. A wrong number only costs memory.
        stack_axis: The axis that they are joined on. By default the first of an image that has its
            channels there, and otherwise the last.
        resets: As in `fastrl.ReplayBuffer`, for n-step returns over observations that you alter.
        seed: By default drawn from NumPy's global generator, which a model's `seed` sets.
    """

    buffer_size: int
    observation_space: Any
    action_space: Any
    obs_shape: Any
    action_dim: int
    n_envs: int

    _assignable = "device", "handle_timeout_termination", "optimize_memory_usage"
    _buffer: Any = None
    _resets: str | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
        frame_stack: int | None = None,
        stack_axis: int | None = None,
        resets: str | None = None,
        seed: int | None = None,
    ) -> None:
        n_envs = checks.integer("n_envs", n_envs, 1)
        steps = max(checks.integer("buffer_size", buffer_size, 1) // n_envs, 1)
        # The class in between only allocates arrays.
        buffers.BaseBuffer.__init__(self, steps, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self._n_steps = checks.integer("n_steps", n_steps, 1)
        self._gamma = None if gamma is None else checks.number("gamma", gamma, 0, 1)
        if self._n_steps > 1 and gamma is None:
            raise ValueError("n_steps: above 1 needs the model's gamma in replay_buffer_kwargs too")

        self._is_dict = isinstance(observation_space, spaces.Dict)
        parts = self.observation_space.spaces.values() if self._is_dict else [observation_space]
        self._has_scalars = any(isinstance(part, spaces.Discrete) for part in parts)
        depth, axis = _guess_stack(parts)
        self._stack = frame_stack or depth, axis if stack_axis is None else stack_axis
        self._resets = resets
        self._seeds = np.random.SeedSequence(
            np.random.randint(2**31, size=4) if seed is None else seed  # noqa: NPY002
        )
        self.reset()

    @property
    def n_steps(self) -> int:
        """The most steps whose rewards a sample sums."""
        return self._n_steps

    @property
    def gamma(self) -> float | None:
        """The discount in that sum."""
        return self._gamma

    @property
    def pos(self) -> int:
        """The row that the next step goes into."""
        return self._steps() % self.buffer_size

    @pos.setter
    def pos(self, value: int) -> None:
        _require_unchanged("pos", self.pos, value)

    @property
    def full(self) -> bool:
        """Whether every row has been written."""
        return self._steps() >= self.buffer_size

    @full.setter
    def full(self, value: bool) -> None:
        _require_unchanged("full", self.full, value)

    def _steps(self) -> int:
        return 0 if self._buffer is None else self._buffer.next_id // self.n_envs

    def reset(self) -> None:
        """Forget every transition."""
        space, shape = self.observation_space, self.obs_shape
        if self._is_dict:
            obs: Any = {key: np.empty(shape[key], space[key].dtype) for key in shape}
        else:
            obs = np.empty(shape, space.dtype)
        self._buffer = self._allocate(
            self.buffer_size * self.n_envs,
            observation_space=obs,
            action_space=np.empty(self.action_dim, self._maybe_cast_dtype(self.action_space.dtype)),
            num_envs=self.n_envs,
            autoreset_mode="all_real",
            n_step=self._n_steps,
            discount=self._gamma,
            frame_stack=self._stack[0],
            stack_axis=self._stack[1],
            resets=self._resets,
            seed=self._seeds.spawn(1)[0],
        )

    def _allocate(self, capacity: int, **options: Any) -> Any:
        return replay.ReplayBuffer(capacity, **options)

    @property
    def nbytes(self) -> int:
        """The memory that the contents take now."""
        return self._buffer.nbytes

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: NDArray[Any],
        reward: NDArray[Any],
        done: NDArray[Any],
        infos: list[dict[str, Any]],
    ) -> None:
        """Store one step of every environment. Each argument has an axis of `n_envs` first."""
        if self._has_scalars:
            obs, next_obs = _each(_scalars_as_rows, obs), _each(_scalars_as_rows, next_obs)
        # The original broadcasts these two, and scripts with one environment pass plain numbers.
        reward, terminated = np.array(reward, ndmin=1, copy=None), np.array(done, bool, ndmin=1)
        truncated = np.zeros(self.n_envs, bool)
        if self.handle_timeout_termination:
            for env, info in enumerate(infos):
                if info.get("TimeLimit.truncated"):
                    terminated[env], truncated[env] = False, True
        action = action.reshape(self.n_envs, self.action_dim)
        self._buffer.add(obs, action, reward, next_obs, terminated, truncated)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """Uniform draws as tensors on `device`, normalised if `env` is a VecNormalize."""
        return self._samples(self._buffer.sample(batch_size), env)

    def _get_samples(self, batch_inds: NDArray[Any], env: Any = None) -> Any:
        envs = np.random.randint(self.n_envs, size=len(batch_inds))  # noqa: NPY002
        return self._samples(self._buffer.get(self._ids(batch_inds * self.n_envs + envs)), env)

    def _ids(self, slots: NDArray[Any]) -> NDArray[Any]:
        newest = self._buffer.next_id - 1
        return newest - (newest - slots) % self._buffer.capacity

    def _samples(self, batch: replay.Batch, env: Any) -> Any:
        kind = DictReplayBufferSamples if self._is_dict else ReplayBufferSamples
        *tensors, discounts = self._tensors(batch, env)
        if discounts is None:
            return kind(*tensors)
        if "discounts" not in kind._fields:
            raise ValueError("n_steps: above 1 needs Stable-Baselines3 2.7, or PrioritizedDQN")
        return kind(*tensors, discounts)

    def _tensors(self, batch: replay.Batch, env: Any) -> tuple[Any, ...]:
        obs, next_obs, reward = batch.obs, batch.next_obs, batch.reward
        if env is not None:
            obs, next_obs = env.normalize_obs(obs), env.normalize_obs(next_obs)
            reward = self._normalized_returns(batch, env)
        tensor = torch.from_numpy if str(self.device) == "cpu" else self._on_device
        return (
            _each(tensor, obs),
            tensor(batch.action),
            _each(tensor, next_obs),
            tensor(batch.terminated.astype(np.float32)[:, None]),
            tensor(reward[:, None]),
            tensor(batch.discount[:, None]) if self._n_steps > 1 else None,
        )

    def _on_device(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def _normalized_returns(self, batch: replay.Batch, env: Any) -> NDArray[np.float32]:
        if self._gamma is None or self._n_steps == 1 or not env.norm_reward:
            return self._normalize_reward(batch.reward, env)
        # VecNormalize clips each reward, so the sum has to come after it.
        rewards = self._buffer.get(batch.ids, length=self._n_steps, n_step=1).reward
        powers = self._gamma ** np.arange(self._n_steps)
        return (env.normalize_reward(rewards) @ powers).astype(np.float32)

    @property
    def observations(self) -> Any:
        """A read-only copy, (size(), n_envs, ...), as are the original's other five arrays."""
        return self._copy_of("obs")

    @property
    def next_observations(self) -> Any:
        return self._copy_of("next_obs")

    @property
    def actions(self) -> Any:
        return self._copy_of("action")

    @property
    def rewards(self) -> Any:
        return self._by_step(self._buffer._storage.row_views()[1].copy().view(np.float32)[:, 0])

    @property
    def timeouts(self) -> Any:
        return self._flagged(flag_bits["truncated"])

    @property
    def dones(self) -> Any:
        dones = self._flagged(flag_bits["terminated"] | flag_bits["truncated"])
        # With this option a second `learn` marks its reset here. `add` finds resets by itself.
        return dones.copy() if self.optimize_memory_usage else dones

    def _flagged(self, bits: int) -> NDArray[np.float32]:
        flags = self._buffer._storage.row_views()[0][:, 0]
        return self._by_step((flags & bits != 0).astype(np.float32))

    def _copy_of(self, name: str) -> Any:
        ids, field = self._ids(np.arange(len(self._buffer))), attrgetter(name)
        pieces = np.array_split(ids, 1 + len(ids) // _COPIED_AT_ONCE)
        parts = [field(self._buffer.get(piece, n_step=1)) for piece in pieces]
        if isinstance(parts[0], dict):
            return {k: self._by_step(np.concatenate([p[k] for p in parts])) for k in parts[0]}
        return self._by_step(np.concatenate(parts))

    def _by_step(self, rows: NDArray[Any]) -> NDArray[Any]:
        rows.setflags(write=False)
        return rows.reshape(self.size(), self.n_envs, *rows.shape[1:])


class PrioritizedSamples(NamedTuple):
    """The original's samples, their importance `weights` (B, 1), and `ids` (B,) to update."""

    observations: Any
    actions: torch.Tensor
    next_observations: Any
    dones: torch.Tensor
    rewards: torch.Tensor
    discounts: torch.Tensor | None
    weights: torch.Tensor
    ids: NDArray[np.int64]


class PrioritizedReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` that draws in proportion to (|error| + epsilon) ** alpha."""

    def __init__(self, *args: Any, alpha: float = 0.6, epsilon: float = 1e-6, **rest: Any) -> None:
        self._priority = {"alpha": alpha, "epsilon": epsilon}
        super().__init__(*args, **rest)

    @property
    def alpha(self) -> float:
        """The exponent of the priorities."""
        return self._priority["alpha"]

    @property
    def epsilon(self) -> float:
        """What is added to each |error|."""
        return self._priority["epsilon"]

    def _allocate(self, capacity: int, **options: Any) -> Any:
        return replay.PrioritizedReplayBuffer(capacity, **self._priority, **options)

    def sample(self, batch_size: int, env: Any = None, *, beta: float = 0.4) -> PrioritizedSamples:
        """Draws by priority, with weights (size * probability) ** -beta over their largest."""
        batch = self._buffer.sample(batch_size, beta=beta)
        weights = self._on_device(batch.weights[:, None])
        return PrioritizedSamples._make((*self._tensors(batch, env), weights, batch.ids))

    def update_priorities(self, ids: NDArray[np.int64], errors: Any) -> None:
        """Record the TD `errors`, (B,) or (B, 1), as an array or a tensor on any device."""
        self._buffer.update_priorities(ids, torch.as_tensor(errors).detach().cpu())


class PrioritizedDQN(DQN):  # type: ignore[misc]
    """Stable-Baselines3's DQN, with all its arguments, on prioritized replay (Schaul, 2016).

    Transitions are drawn in proportion to (|TD error| + 1e-6) ** alpha. The exponent of their
    importance weights rises from `beta` to 1 over a call of `learn`. The buffer fixes `alpha` and
    `n_steps`, and with n-step returns `gamma`, so assigning another value raises AttributeError.
    """

    replay_buffer_class: Any
    replay_buffer_kwargs: dict[str, Any]
    n_steps = 1

    def __init__(
        self,
        *args: Any,
        alpha: float = 0.6,
        beta: float = 0.4,
        n_steps: int | None = None,
        _init_setup_model: bool = True,
        **rest: Any,
    ) -> None:
        self.alpha = checks.number("alpha", alpha, 0)
        self.beta = beta
        super().__init__(*args, _init_setup_model=False, **rest)
        self.n_steps = self.n_steps if n_steps is None else n_steps  # DQN takes it only from 2.7.
        if _init_setup_model:
            self._setup_model()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "beta":
            value = checks.number("beta", value, 0, 1)
        buffer = vars(self).get("replay_buffer")
        if isinstance(buffer, PrioritizedReplayBuffer):
            fixed = name in ("alpha", "n_steps") or (name == "gamma" and buffer.n_steps > 1)
            if fixed and value != getattr(buffer, name):
                raise AttributeError(
                    f"{name}: is fixed at {getattr(buffer, name)} by the replay buffer: build"
                    f" another model, or load this one with {name}={value!r}"
                )
        super().__setattr__(name, value)

    def _setup_model(self) -> None:
        self.replay_buffer_class = self.replay_buffer_class or PrioritizedReplayBuffer
        _require_priorities("replay_buffer_class", self.replay_buffer_class)
        # The base class drops n_steps for a buffer that is not its own, with a warning.
        given = {"n_steps": self.n_steps, "replay_buffer_kwargs": self.replay_buffer_kwargs}
        ours = {"alpha": self.alpha, "n_steps": self.n_steps, "gamma": self.gamma}
        self.__dict__.update(n_steps=1, replay_buffer_kwargs=ours | self.replay_buffer_kwargs)
        try:
            super()._setup_model()
        finally:
            self.__dict__.update(given)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Descend the weighted Huber loss, and give each transition its new TD error."""
        _require_priorities("replay_buffer", type(self.replay_buffer))
        if self.replay_buffer.n_steps > 1 and self.replay_buffer.gamma != self.gamma:
            raise ValueError(
                f"gamma: is {self.gamma}, but the replay buffer sums its returns with"
                f" {self.replay_buffer.gamma}: assign that to the model, or use another buffer"
            )
        optimizer, losses = self.policy.optimizer, []
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimizer)
        beta = 1 - (1 - self.beta) * max(self._current_progress_remaining, 0)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, self._vec_normalize_env, beta=beta)
            values = self.q_net(batch.observations).gather(1, batch.actions.long())
            with torch.no_grad():
                discounts = self.gamma if batch.discounts is None else batch.discounts
                onward = self.q_net_target(batch.next_observations).amax(1, keepdim=True)
                targets = batch.rewards + (1 - batch.dones) * discounts * onward
                self.replay_buffer.update_priorities(batch.ids, targets - values)
            huber = torch.nn.functional.smooth_l1_loss(values, targets, reduction="none")
            loss = (batch.weights * huber).mean()
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            optimizer.step()
            losses.append(loss.item())

        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))
        self.logger.record("train/beta", beta)


def _require_priorities(name: str, kind: type) -> None:
    if not issubclass(kind, PrioritizedReplayBuffer):
        raise TypeError(f"{name}: must be a PrioritizedReplayBuffer, not a {kind.__name__}")


def _require_unchanged(name: str, value: Any, assigned: Any) -> None:
    if assigned != value:
        raise AttributeError(f"{name}: follows from the stored steps; reset() forgets them")


def _each(function: Callable[[Any], Any], obs: Any) -> Any:
    if isinstance(obs, dict):
        return {key: function(part) for key, part in obs.items()}
    return function(obs)


def _scalars_as_rows(values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(-1, 1) if values.ndim < 2 else values


def _guess_stack(parts: Iterable[Any]) -> tuple[int, int]:
    """The frames in the first image, taken as colour if they can be, and the axis of channels."""
    for part in filter(is_image_space, parts):
        axis = 0 if np.argmin(part.shape) == 0 else -1
        channels = part.shape[axis]
        return channels if channels % 3 else channels // 3, axis
    return 1, -1
