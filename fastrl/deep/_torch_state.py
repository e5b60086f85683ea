"""Adam over a user's modules, and their state as arrays that any machine can load."""

import contextlib
import copy
import io
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from fastrl._learning import State, part_of, prefixed

_MOMENTS = "exp_avg", "exp_avg_sq"


class Adam:
    """PyTorch's Adam, on whichever of a module's parameters have a gradient at each step."""

    def __init__(self, module: nn.Module, epsilon: float) -> None:
        self.parameters = [
            p for p in module.parameters() if p.is_floating_point() or p.is_complex()
        ]
        self._fused = all(map(_can_fuse, self.parameters))
        self._optimizer = torch.optim.Adam(self.parameters, eps=epsilon, fused=self._fused)

    def step(self, learning_rate: float) -> None:
        """Take a step. The moments are allocated first, so a failure there moves nothing."""
        states = self._optimizer.state
        for parameter in self.parameters:
            state = states.get(parameter)
            if parameter.grad is not None and not (state and _alike(state["exp_avg"], parameter)):
                states[parameter] = self._state_like(parameter, state or {})
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        torch.clear_autocast_cache()  # It holds casts of the old weights.

    def get_state(self) -> State:
        saved: State = {}
        for index, parameter in enumerate(self.parameters):
            saved |= prefixed(f"moments.{index}", _arrays(self._optimizer.state.get(parameter, {})))
        return saved

    def set_state(self, saved: State) -> None:
        trained = 0  # The first release's files, under "adam", count only unfrozen parameters.
        for index, parameter in enumerate(self.parameters):
            state = part_of(f"moments.{index}", saved)
            if parameter.requires_grad:
                state, trained = state or part_of(f"adam.{trained}", saved), trained + 1
            if not state:
                continue
            if state["step"].shape or any(state[k].shape != parameter.shape for k in _MOMENTS):
                raise ValueError(f"Adam's saved state does not fit parameter {index}")
            self._optimizer.state[parameter] = self._state_like(parameter, state)

    def _state_like(self, parameter: torch.Tensor, values: Mapping[str, Any]) -> dict[str, Any]:
        """Moments in the parameter's own layout, as the fused kernel walks all in memory order."""
        state = {name: torch.zeros_like(parameter) for name in _MOMENTS}
        device = parameter.device if self._fused else "cpu"
        state["step"] = torch.zeros((), dtype=torch.float32, device=device)
        for name in state.keys() & values.keys():
            state[name].copy_(torch.as_tensor(values[name]))
        return state


def _can_fuse(parameter: torch.Tensor) -> bool:
    """Whether it is real, and has no gaps in memory."""
    return nn.parameter.is_lazy(parameter) or (
        parameter.is_floating_point() and _alike(torch.empty_like(parameter), parameter)
    )


def _alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.stride() == other.stride() and one.dtype == other.dtype


@torch.no_grad()  # Or a scripted module's copy would pass its gradients back to the original.
def copy_of(module: nn.Module) -> nn.Module:
    twin = copy.deepcopy(module, {id(t): t.detach().clone() for t in _computed_tensors(module)})
    originals = dict(module.named_parameters(remove_duplicate=False))
    for name, parameter in twin.named_parameters():
        parameter.requires_grad = originals[name].requires_grad  # A scripted copy loses that too.
    return twin


def _computed_tensors(module: nn.Module) -> list[torch.Tensor]:
    """Results that a pass left on the module, as weight norm does, which deepcopy refuses."""
    values = (value for part in module.modules() for value in vars(part).values())
    return [value for value in values if torch.is_tensor(value) and not value.is_leaf]


def portable(modules: dict[str, nn.Module], device: torch.device) -> dict[str, Any]:
    """What to pickle for modules on `device`, so that they copy, and open on any machine."""
    together = nn.ModuleDict(modules)
    if device.type != "cpu" or _computed_tensors(together):
        modules = dict(copy_of(together).cpu())
    return {
        name: _Script(module) if isinstance(module, torch.jit.ScriptModule) else module
        for name, module in modules.items()
    }


class _Script:
    """Pickles in place of a scripted or traced module, which cannot."""

    def __init__(self, module: torch.jit.ScriptModule) -> None:
        self._saved = module.save_to_buffer()

    def __reduce__(self) -> Any:
        return torch.jit.load, (io.BytesIO(self._saved),)


def get_modules(modules: nn.ModuleDict) -> State:
    """Copies of the parameters and buffers."""
    return {_plain(name): array for name, array in _arrays(modules.state_dict()).items()}


def matched(modules: nn.ModuleDict, saved: State) -> dict[str, torch.Tensor]:
    """A result of `get_modules`, as `modules.load_state_dict` takes it. Raises if it won't fit."""
    parts = "network.", "target.", "auxiliary."
    theirs = {_plain(name): array for name, array in saved.items() if name.startswith(parts)}
    tensors = modules.state_dict()
    for name, ours in tensors.items():
        array = theirs.pop(_plain(name), None)
        if array is None or array.shape != ours.shape:
            raise ValueError(f"the saved modules differ from these at {_plain(name)}")
        tensors[name] = torch.as_tensor(array, device="cpu")
    if theirs:
        raise ValueError(f"the saved modules differ from these at {min(theirs)}")
    return tensors


@contextlib.contextmanager
def buffers_restored_on_failure(module: nn.Module) -> Iterator[None]:
    """Surrounds a pass in training mode, which moves buffers such as batch norm's statistics."""
    before = {name: b.clone() for name, b in module.named_buffers() if not nn.parameter.is_lazy(b)}
    try:
        yield
    except BaseException:
        for name, buffer in module.named_buffers():
            buffer.data = before.get(name, buffer.data)
        raise


def _plain(name: str) -> str:
    """The name without the level that `torch.compile` adds."""
    return name.replace("._orig_mod.", ".")


def _arrays(tensors: Mapping[str, Any]) -> State:
    return {name: _array(name, tensor) for name, tensor in tensors.items()}


def _array(name: str, tensor: Any) -> NDArray[Any]:
    if not torch.is_tensor(tensor):
        raise TypeError(f"{name}: a checkpoint holds only tensors, not {type(tensor).__name__}")
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()  # Exact, and NumPy has no bfloat16.
    return tensor.numpy(force=True).copy()
