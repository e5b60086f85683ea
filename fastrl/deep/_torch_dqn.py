"""The agent for any PyTorch network."""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch
from torch import nn

from fastrl._base import checks
from fastrl._core import deep
from fastrl._learning import checkpoints
from fastrl.deep import _networks, _torch_state
from fastrl.deep._agent import Agent
from fastrl.deep._turns import lending, waiting_for
from fastrl.envs import as_environment
from fastrl.envs.for_learners import GymnasiumEnvironment
from fastrl.replay import Batch, PrioritizedReplayBuffer

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from numpy.typing import NDArray

    from fastrl._learning import State
    from fastrl.deep._agent import Floats
    from fastrl.deep._options import Keywords


class TorchDQN(Agent):
    """`DQN`, with its options and its loop, over any `torch.nn.Module`.

    Args:
        network: From a float32 batch of observations, in their own shape and scale, to a value per
            action. It is moved to `device` and trained in place. The default is `nature_cnn` for
            images, and two hidden layers of 64 for vectors.
        auxiliary: `auxiliary(agent, batch)` returns a loss to add to each update's, for a batch as
            `tensors` gives it. If it is a module, its parameters are trained and saved too.
        frame_stack: How many frames an observation stacks on its first axis, so that each is stored
            once. The default is that of Gymnasium's FrameStackObservation, if `env` has one.
        device: Where the networks run. A checkpoint or a pickle that names a device which the
            machine lacks opens on the CPU.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        env: Any,
        network: nn.Module | None = None,
        *,
        discount: float,
        auxiliary: Callable[[TorchDQN, Batch], torch.Tensor] | None = None,
        frame_stack: int | None = None,
        device: str | torch.device = "cpu",
        seed: Any = None,
        **options: Unpack[Keywords],
    ) -> None:
        if not (network is None or isinstance(network, nn.Module)):
            raise TypeError(f"network: must be a torch.nn.Module, not {type(network).__name__}")
        if not (auxiliary is None or callable(auxiliary)):
            raise TypeError(f"auxiliary: must be callable, not {type(auxiliary).__name__}")
        env = as_environment(env)
        if frame_stack is not None:
            frame_stack = checks.integer("frame_stack", frame_stack, 1)
        depth = frame_stack or _stack_depth(env)
        super().__init__(
            env, {"discount": discount, **options}, seed, as_given=True, frame_stack=depth
        )
        self._device = _usable(device)
        self._settings |= {"network": network, "auxiliary": auxiliary}
        self._settings |= {"frame_stack": frame_stack, "device": str(self._device)}

        seen = self._observations
        self._torch_random = _networks.random_state(self._network_seed)
        if network is None:
            network = _networks.default(
                seen.input_shape, seen.dtype, self._actions, self._torch_random
            )
        with _networks.drawing_from(self._torch_random, self._device, network):
            self._network = network.to(self._device).eval()
            with _networks.blame_network(shape := (2, *seen.input_shape)):
                self._values(np.zeros(shape, np.float32))  # Builds lazy layers too.
        self._target = _torch_state.copy_of(self._network)
        for parameter in self._target.parameters():
            parameter.requires_grad = False
        self._auxiliary = auxiliary
        self._trained = nn.ModuleDict({"network": self._network})
        if isinstance(auxiliary, nn.Module):
            self._trained["auxiliary"] = auxiliary.to(self._device)
        if not any(parameter.requires_grad for parameter in self._trained.parameters()):
            raise ValueError("network: has no parameter that requires a gradient")
        self._saved_modules = nn.ModuleDict({**self._trained, "target": self._target})
        self._adam = _torch_state.Adam(self._trained, self._options.adam_epsilon)
        self._unused: tuple[int, Batch] | None = None  # A failed update's batch, by the next id.
        self._q = deep.PythonQFunction(self, math.prod(seen.shape) * seen.dtype.itemsize)

    @property
    def network(self) -> nn.Module:
        """The network that acts and learns. It is in training mode only during an update."""
        return self._network

    @property
    def target_network(self) -> nn.Module:
        """Its copy, which gives the targets."""
        return self._target

    def to_torch(self) -> nn.Module:
        """A copy of the network."""
        with self._reading():
            return _torch_state.copy_of(self._network)

    def tensors(self, batch: Batch) -> Batch:
        """A batch from `buffer` on the device, with `obs` and `next_obs` as the network takes them.

        `allowed` and `next_allowed` are their masks of actions.
        """
        fields = dict(vars(batch))
        for prefix in "", "next_":
            parts = fields[f"{prefix}obs"]
            fields[f"{prefix}obs"] = self._observations.inputs(parts["x"])
            fields[f"{prefix}allowed"] = parts["mask"]
        result = Batch(**fields).to_torch(self._device)
        result.obs, result.next_obs = result.obs.float(), result.next_obs.float()
        return result

    def _values(self, inputs: NDArray[Any]) -> Floats:
        values = _networks.predict(self._network, torch.tensor(inputs, device=self._device).float())
        shape = tuple(values.shape) if torch.is_tensor(values) else type(values).__name__
        if shape != (expected := (len(inputs), self._actions)):
            raise ValueError(f"network: must give a value per action, {expected}, not {shape}")
        return values.float().contiguous().numpy(force=True)

    def _reading(self) -> contextlib.AbstractContextManager[Any]:
        return waiting_for(lending(self._network_lock))

    @contextlib.contextmanager
    def _learning(self, *, runs_python: bool) -> Iterator[Callable[[], None] | None]:
        with super()._learning(runs_python=True) as deliver, torch.inference_mode(False):
            yield deliver

    # The compiled loop calls these three. One that fails can be called again to the same effect.

    def _evaluate(self, entries: NDArray[np.uint8]) -> Floats:
        seen, random = self._observations, self._torch_random.clone()
        with _networks.drawing_from(random, self._device, self._network):
            values = self._values(seen.inputs(entries.view(seen.dtype).reshape(1, *seen.shape)))
        self._torch_random = random
        return values

    def _copy_to_target(self) -> None:
        self._target.load_state_dict(self._network.state_dict())

    def _update(self, learning_rate: float, beta: float) -> float:
        drawn, random = self._draw(beta), self._torch_random.clone()
        batch, parameters = self.tensors(drawn), self._adam.parameters
        called = self._network, self._target, self._auxiliary
        with _torch_state.buffers_restored_on_failure(self._trained):
            with _networks.drawing_from(random, self._device, *called):
                targets = self._targets(batch)
                loss, values = self._loss(batch, targets)
            if not math.isfinite(result := loss.item()):
                raise deep.Diverged(f"the loss is {result}")

            _networks.set_gradients(loss, parameters)
            norm = nn.utils.clip_grad_norm_(parameters, self._options.max_gradient_norm or math.inf)
            if not math.isfinite(norm := norm.item()):
                raise deep.Diverged(f"the gradient's norm is {norm}")

            if isinstance(self._buffer, PrioritizedReplayBuffer):
                self._buffer.update_priorities(drawn.ids, (values - targets).cpu().numpy())
            self._note(drawn, values)
            self._adam.step(learning_rate)
        self._torch_random, self._unused = random, None
        return result

    def _draw(self, beta: float) -> Batch:
        buffer, size = self._buffer, self._options.batch_size
        if self._unused is None or self._unused[0] != buffer.next_id:
            if isinstance(buffer, PrioritizedReplayBuffer):
                self._unused = buffer.next_id, buffer.sample(size, beta=beta)
            else:
                self._unused = buffer.next_id, buffer.sample(size)
        drawn = self._unused[1]
        if (strays := drawn.action[(drawn.action < 0) | (drawn.action >= self._actions)]).size:
            raise IndexError(
                f"buffer: holds the action {strays[0]}, out of range for {self._actions}"
            )
        return drawn

    def _targets(self, batch: Batch) -> torch.Tensor:
        values = ranking = _networks.predict(self._target, batch.next_obs).detach()
        if self._options.double:
            ranking = _networks.predict(self._network, batch.next_obs)
        best = ranking.masked_fill(~batch.next_allowed, -math.inf).argmax(1, keepdim=True)
        ahead = batch.discount * values.gather(1, best)[:, 0]
        return batch.reward + torch.where(batch.discount == 0, 0, ahead)

    def _loss(self, batch: Batch, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The whole loss, and the values of the actions taken, both in at least float32."""
        options = self._options
        measure = nn.functional.huber_loss if options.loss == "huber" else nn.functional.mse_loss
        try:
            values = _networks.in_training(self._network)(batch.obs)
            values = values.gather(1, batch.action[:, None])[:, 0].to(targets.dtype)
            losses = measure(values, targets, reduction="none")
            loss = (losses * batch.weights if options.prioritized else losses).mean()
            if self._auxiliary is not None:
                loss = loss + _scalar_loss(self._auxiliary(self, batch))
        finally:
            self._network.eval()
        return loss, values.detach()

    def _note(self, drawn: Batch, values: torch.Tensor) -> None:
        """Show an update to the loop's watch for runaway values."""
        obs = drawn.obs["x"]
        largest = 1 if self._observations.counts else max(float(obs.max()), -float(obs.min()))
        self._loop.limit.note(
            values.float().cpu().numpy(), drawn.reward, drawn.discount, largest, self.updates + 1
        )

    def _weights_are_finite(self) -> bool:
        return all(p.isfinite().all() for p in self._adam.parameters if p.requires_grad)

    def _get_networks(self) -> State:
        state = _torch_state.get_modules(self._saved_modules) | self._adam.get_state()
        return state | {"torch_random": self._torch_random.numpy().copy()}

    @torch.inference_mode(False)
    def _set_networks(self, saved: State) -> None:
        # The caller's modules change last, once all else has proved sound.
        tensors = _torch_state.matched(self._saved_modules, saved)
        try:
            generator = torch.Generator().set_state(torch.from_numpy(saved["torch_random"]))
        except RuntimeError as error:
            raise ValueError(f"torch_random: {error}") from None
        self._torch_random = generator.get_state()
        self._adam.set_state(saved)
        self._saved_modules.load_state_dict(tensors)

    @classmethod
    def _local_settings(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        for device in saved["device"], torch.device(saved["device"]).type:
            with contextlib.suppress(ValueError):
                return {"device": _usable(device)}
        return {"device": "cpu"}

    def __reduce__(self) -> Any:
        _, (env, settings, *rest), state = super().__reduce__()
        modules = {name: value for name, value in settings.items() if isinstance(value, nn.Module)}
        settings = settings | _torch_state.portable(modules, self._device)
        return _unpickle, (type(self), env, settings, *rest), state


def _unpickle(cls: type[TorchDQN], env: Any, settings: dict[str, Any], *rest: Any) -> Any:
    return checkpoints.unpickle(cls, env, settings | cls._local_settings(settings), *rest)


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:  # The latter, from a build without CUDA.
        raise ValueError(f"device: {device!r} cannot be used here ({error})") from None


def _scalar_loss(loss: Any) -> torch.Tensor:
    if not torch.is_tensor(loss) or loss.ndim:
        found = f"shape {tuple(loss.shape)}" if torch.is_tensor(loss) else type(loss).__name__
        raise TypeError(f"auxiliary: must return a tensor of shape (), not {found}")
    return loss


def _stack_depth(env: Any) -> int | None:
    if not isinstance(env, GymnasiumEnvironment) or not env.env.has_wrapper_attr("stack_size"):
        return None
    depth = env.env.get_wrapper_attr("stack_size")
    return depth if (env.env.observation_space.shape or ())[:1] == (depth,) else None
