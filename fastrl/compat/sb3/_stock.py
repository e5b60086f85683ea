"""Tells whether an object still does just what Stable-Baselines3 or PyTorch wrote."""

import inspect
from typing import Any

import torch
from torch.nn.modules import module as torch_module
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

# The methods of a model and of its parts that the kernels stand in for.
REPLACED = {
    *("collect_rollouts", "predict", "train"),
    *("__call__", "forward", "forward_actor", "forward_critic", "q1_forward", "_predict"),
    *("obs_to_tensor", "extract_features", "set_training_mode", "evaluate_actions"),
    *("predict_values", "get_distribution", "_get_action_dist_from_latent"),
    *("action_log_prob", "get_action_dist_params"),
    *("proba_distribution", "actions_from_params", "log_prob_from_params", "get_actions"),
    *("sample", "mode", "log_prob", "entropy"),
    *("get", "_get_samples"),
    *("step", "zero_grad"),
}
_AUTHORS = "fastrl", "stable_baselines3", "torch"

_MODULE_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_HOOKS = (
    *_MODULE_HOOKS,
    "_post_accumulate_grad_hooks",
    "_optimizer_step_pre_hooks",
    "_optimizer_step_post_hooks",
)
GLOBAL_HOOKS = [getattr(torch_module, f"_global{name}") for name in _MODULE_HOOKS]
GLOBAL_HOOKS += [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]


class Unsupported(Exception):
    """The kernels cannot run this model. The message is the reason that its user sees."""


def require(holds: Any, reason: str) -> None:
    if not holds:
        raise Unsupported(reason)


def is_original(method: Any, package: str = "stable_baselines3") -> bool:
    """It goes by where the code was written, since a wrapper may copy a function's `__module__`."""
    return getattr(method, "__globals__", {}).get("__name__", "").startswith(f"{package}.")


def _is_overridden(owner: Any, name: str) -> bool:
    """Whether an object or a class has this method from anyone but that class's authors."""
    package = owner.__module__.partition(".")[0] if isinstance(owner, type) else ""
    layers = vars(owner)[name], inspect.unwrap(vars(owner)[name])
    return package not in _AUTHORS or not all(is_original(each, package) for each in layers)


def require_stock(part: Any, kind: type) -> None:
    """Refuse all but a `kind` that has no hook, and whose replaced methods are the original's."""
    name = type(part).__name__
    require(isinstance(part, kind), f"it has a {name} in place of a {kind.__name__}")
    for owner in part, *type(part).__mro__:
        for method in sorted(REPLACED & vars(owner).keys()):
            overridden = hasattr(kind, method) and _is_overridden(owner, method)
            require(not overridden, f"{name}.{method} is overridden")
    require(not any(hooks_of(part)), f"a {name} has a hook")


def require_one_of(part: Any, kinds: Any, role: str) -> None:
    """As `require_stock`, but no subclass will do, since PyTorch's own compute other things."""
    require(type(part) in kinds, f"{role} is {type(part).__name__}")
    require_stock(part, type(part))


def require_plain(tensor: Any) -> None:
    """Refuse a tensor whose memory the kernels cannot use."""
    require(type(tensor) in (torch.Tensor, torch.nn.Parameter), "a layer lacks a plain tensor")
    require(tensor.is_cpu, f"its device is {tensor.device}")
    require(tensor.dtype == torch.float32, f"a tensor is {tensor.dtype}")
    require(tensor.layout == torch.strided and tensor.is_contiguous(), "a tensor is not contiguous")
    require(not any(hooks_of(tensor)), "a parameter has a hook")


def hooks_of(part: Any) -> list[dict[int, Any]]:
    attributes = vars(part)
    if isinstance(part, torch.Tensor):
        attributes = {name: getattr(part, name, None) for name in _HOOKS}
    return [hooks for name in _HOOKS if (hooks := attributes.get(name)) is not None]
