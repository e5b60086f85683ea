"""Calls a user's PyTorch module: seeded, in the right mode, and under any autocast."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from fastrl._base import checks
from fastrl._base.operating_system import register_at_fork
from fastrl._base.suspension import suspendable
from fastrl.deep.layers import Pixels, Rescale

# Modules draw from PyTorch's one generator, so threads take turns to put their own state in it.
_generator_lock = threading.RLock()
register_at_fork(
    before=_generator_lock.acquire,
    after_in_parent=_generator_lock.release,
    after_in_child=_generator_lock.release,
)

# Layers that draw no random number. A subclass might, so only these very types count.
_DETERMINISTIC = {
    getattr(nn, name)
    for name in """
        Sequential Identity Flatten Unflatten Linear Conv1d Conv2d Conv3d
        ReLU LeakyReLU PReLU ELU SELU GELU SiLU Mish Softplus Tanh Sigmoid Softmax
        BatchNorm1d BatchNorm2d BatchNorm3d LayerNorm GroupNorm RMSNorm
        MaxPool1d MaxPool2d AvgPool1d AvgPool2d AdaptiveAvgPool1d AdaptiveAvgPool2d
    """.split()  # noqa: SIM905
}


@contextlib.contextmanager
def blame_network(shape: tuple[int, ...]) -> Iterator[None]:
    """Surrounds a module's first call, where PyTorch's errors name neither it nor its input."""
    try:
        yield
    except RuntimeError as error:
        raise ValueError(f"network: fails on a float32 batch of shape {shape} ({error})") from error


def random_state(seed: Any) -> torch.Tensor:
    """A state for `drawing_from`."""
    return torch.Generator().manual_seed(int(checks.random_state(seed)[0])).get_state()


def drawing_from(
    state: torch.Tensor, device: torch.device, *called: Any
) -> contextlib.AbstractContextManager[None]:
    """PyTorch's draws advance `state` inside the block, in place of the global generators.

    That disturbs other threads' draws, so it is skipped if none of what is `called` can draw.
    """
    if _any_hooks(vars(nn.modules.module), "_global") or any(map(_may_draw, called)):
        return suspendable(_Generators(state, device))
    return contextlib.nullcontext()


def _may_draw(code: Any) -> bool:
    if type(code) not in _DETERMINISTIC and type(code) not in (Pixels, Rescale):
        return code is not None
    own = vars(code)
    return "forward" in own or _any_hooks(own) or any(map(_may_draw, code.children()))


def _any_hooks(namespace: dict[str, Any], prefix: str = "") -> bool:
    return bool(namespace[f"{prefix}_forward_hooks"] or namespace[f"{prefix}_forward_pre_hooks"])


class _Generators:
    """A lock on PyTorch's global generators, which have our own `state` while it is held."""

    def __init__(self, state: torch.Tensor, device: torch.device) -> None:
        self._state, self._device = state, device

    def __enter__(self) -> None:
        with contextlib.ExitStack() as undo:
            undo.enter_context(_generator_lock)
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_rng_state(self._state)
            if (device := self._device).type != "cpu":
                # Seeded from the CPU's, so that a checkpoint holds nothing that needs the device.
                module, seed = getattr(torch, device.type), torch.randint(2**62, (), device="cpu")
                undo.callback(module.set_rng_state, module.get_rng_state(device), device)
                seeded = torch.Generator(device).manual_seed(int(seed))
                module.set_rng_state(seeded.get_state(), device)
            self._undo = undo.pop_all()

    def __exit__(self, *_: object) -> None:
        with self._undo:
            self._state.copy_(torch.get_rng_state())


def in_training(network: nn.Module) -> nn.Module:
    """Set training mode, but not on a frozen part, whose batch norm must keep its statistics."""
    network.train()
    if not all(parameter.requires_grad for parameter in network.parameters()):
        for part in network.modules():
            if {parameter.requires_grad for parameter in part.parameters()} == {False}:
                part.eval()
    return network


def predict(network: nn.Module, inputs: torch.Tensor) -> Any:
    """The output in evaluation mode, with no gradient."""
    training = [part for part in network.modules() if part.training] if network.training else []
    try:
        with torch.no_grad():
            return (network.eval() if training else network)(inputs)
    finally:
        torch.clear_autocast_cache()  # A later pass would reuse casts that carry no gradient.
        for part in training:
            part.training = True


def set_gradients(loss: torch.Tensor, parameters: Iterable[torch.Tensor]) -> None:
    """Backpropagate afresh, and outside any autocast, which is only for forward passes."""
    for parameter in parameters:
        parameter.grad = None
    device = loss.device.type
    casting = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    with torch.autocast(device, enabled=False) if casting else contextlib.nullcontext():
        loss.backward()
