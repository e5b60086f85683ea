"""The agent for any PyTorch network."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch
from torch import nn

from fastrl import _checks
from fastrl._core import deep
from fastrl.deep import _networks
from fastrl.deep._agent import Agent
from fastrl.envs import as_environment
from fastrl.envs._from_gymnasium import GymnasiumEnvironment
from fastrl.replay import Batch, PrioritizedReplayBuffer

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from fastrl._learner import State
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
        device: Where the networks run.
    """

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
            frame_stack = _checks.integer("frame_stack", frame_stack, 1)
        depth = frame_stack or _stack_depth(env)
        super().__init__(
            env, {"discount": discount, **options}, seed, as_given=True, frame_stack=depth
        )
        try:
            self._device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:  # The latter, from a build without CUDA.
            raise ValueError(f"device: {device!r} cannot be used here ({error})") from None
        self._settings |= {"network": network, "auxiliary": auxiliary}
        self._settings |= {"frame_stack": frame_stack, "device": str(self._device)}

        seen = self._observations
        self._torch_random = _networks.random_state(self._network_seed)
        with _networks.drawing_from(self._torch_random):
            if network is None:
                network = _networks.default(seen.input_shape, seen.dtype, self._actions)
            self._network = network.to(self._device).eval()
            with _networks.blame_network(shape := (2, *seen.input_shape)):
                self._values(np.zeros(shape, np.float32))  # Builds lazy layers too.
        self._target = copy.deepcopy(self._network).requires_grad_(False)
        self._auxiliary = auxiliary
        self._trained = nn.ModuleDict({"network": self._network})
        if isinstance(auxiliary, nn.Module):
            self._trained["auxiliary"] = auxiliary.to(self._device)
        self._parameters = [p for p in self._trained.parameters() if p.requires_grad]
        if not self._parameters:
            raise ValueError("network: has no parameter that requires a gradient")
        self._optimizer = torch.optim.Adam(
            self._parameters, eps=self._options.adam_epsilon, fused=True
        )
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
        with self._lock:
            return copy.deepcopy(self._network)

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
        with torch.no_grad():
            values = self._network(torch.tensor(inputs, device=self._device).float())
        shape = tuple(values.shape) if torch.is_tensor(values) else type(values).__name__
        if shape != (expected := (len(inputs), self._actions)):
            raise ValueError(f"network: must give a value per action, {expected}, not {shape}")
        return values.float().contiguous().cpu().numpy()

    # The compiled loop calls these three.

    def _evaluate(self, entries: NDArray[np.uint8]) -> Floats:
        seen = self._observations
        with _networks.drawing_from(self._torch_random):
            return self._values(seen.inputs(entries.view(seen.dtype).reshape(1, *seen.shape)))

    def _copy_to_target(self) -> None:
        self._target.load_state_dict(self._network.state_dict())

    @torch.enable_grad()
    def _update(self, learning_rate: float, beta: float) -> float:
        buffer, options = self._buffer, self._options
        if isinstance(buffer, PrioritizedReplayBuffer):
            drawn = buffer.sample(options.batch_size, beta=beta)
        else:
            drawn = buffer.sample(options.batch_size)
        if (strays := drawn.action[(drawn.action < 0) | (drawn.action >= self._actions)]).size:
            raise IndexError(
                f"buffer: holds the action {strays[0]}, out of range for {self._actions}"
            )
        batch = self.tensors(drawn)
        with _networks.drawing_from(self._torch_random):
            loss, errors = self._loss(batch)
        if not math.isfinite(value := loss.item()):
            raise deep.Diverged(f"the loss is {value}")

        self._optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters, options.max_gradient_norm or math.inf)
        if not norm.isfinite():
            raise deep.Diverged(f"the gradient's norm is {norm.item()}")

        if isinstance(buffer, PrioritizedReplayBuffer):
            buffer.update_priorities(drawn.ids, errors.cpu().numpy())
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        return value

    def _loss(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The whole loss, and each transition's error."""
        options, targets = self._options, self._targets(batch)
        measure = nn.functional.huber_loss if options.loss == "huber" else nn.functional.mse_loss
        try:
            values = self._network.train()(batch.obs).gather(1, batch.action[:, None])[:, 0]
            losses = measure(values, targets, reduction="none")
            loss = (losses * batch.weights if options.prioritized else losses).mean()
            if self._auxiliary is not None:
                loss = loss + _scalar_loss(self._auxiliary(self, batch))
        finally:
            self._network.eval()
        return loss, values.detach() - targets

    @torch.no_grad()
    def _targets(self, batch: Batch) -> torch.Tensor:
        values = self._target(batch.next_obs)
        ranking = self._network(batch.next_obs) if self._options.double else values
        best = ranking.masked_fill(~batch.next_allowed, -math.inf).argmax(1, keepdim=True)
        ahead = batch.discount * values.gather(1, best)[:, 0]
        return batch.reward + torch.where(batch.discount == 0, 0, ahead)

    def _weights_are_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self._parameters)

    def _tensors_by_name(self) -> dict[str, torch.Tensor]:
        return self._trained.state_dict() | self._target.state_dict(prefix="target.")

    def _get_networks(self) -> State:
        tensors = self._tensors_by_name() | {"torch_random": self._torch_random}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": tensor for name, tensor in moments.items()}
        return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}

    def _set_networks(self, saved: State) -> None:
        ours = self._tensors_by_name()
        theirs = [name for name in saved if name.startswith(("network.", "target.", "auxiliary."))]
        for name in sorted({*ours, *theirs}):
            if name not in ours or name not in saved or saved[name].shape != ours[name].shape:
                raise ValueError(f"the saved modules differ from these at {name}")

        optimizer = self._optimizer.state_dict()
        for index, parameter in enumerate(self._parameters):
            if f"adam.{index}.step" in saved:
                shapes = {"step": (), "exp_avg": parameter.shape, "exp_avg_sq": parameter.shape}
                optimizer["state"][index] = {
                    name: torch.tensor(saved[f"adam.{index}.{name}"].reshape(shape))
                    for name, shape in shapes.items()
                }
        try:
            generator = torch.Generator().set_state(torch.tensor(saved["torch_random"]))
        except RuntimeError as error:
            raise ValueError(f"torch_random: {error}") from None
        self._torch_random = generator.get_state()
        self._optimizer.load_state_dict(optimizer)
        for name, tensor in ours.items():
            tensor.copy_(torch.tensor(saved[name]))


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
