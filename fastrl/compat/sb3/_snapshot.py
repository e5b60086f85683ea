"""Notices when a script changes what a model's engine was built from.

New numbers in a tensor need no notice, as the kernels read PyTorch's own memory.
"""

import re
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

import torch

from fastrl._core.borrowed import hold
from fastrl.compat.sb3._stock import GLOBAL_HOOKS, REPLACED, hooks_of

# The attributes of a model that an engine is built from. It reads the others whenever it runs.
_PARTS = {"policy", "actor", "critic", "actor_target", "critic_target", "q_net", "q_net_target"}
_PARTS |= {"ent_coef_optimizer", "log_ent_coef", "rollout_buffer", "use_sde"}
_CHANGING = "training", "lr"  # These change at every update.
_CONTAINERS = "_modules", "_parameters", "q_networks", "param_groups", "params", "state"
_ONLY_TRAINING = re.compile("^critic|_target")

_autograd = attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


class Snapshot:
    """Which objects a model is made of, and where its tensors lie."""

    def __init__(self, model: Any, acting: bool) -> None:
        """With `acting`, it leaves out what only training uses, and is quicker to compare."""
        named = model.policy.named_modules()
        modules = [part for name, part in named if not (acting and _ONLY_TRAINING.search(name))]
        attributes = _values(map(vars, [] if acting else [model, *modules]))
        optimizers = [value for value in attributes if isinstance(value, torch.optim.Optimizer)]
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        states = [state for optimizer in optimizers for state in optimizer.state.values()]

        self._trained = [parameter for group in groups for parameter in group["params"]]
        own = [parameter for module in modules for parameter in module.parameters(recurse=False)]
        self._parameters = list({*own, *self._trained})
        moments = [value for value in _values(states) if isinstance(value, torch.Tensor)]
        self._placed = self._parameters + moments

        # Methods may also be patched on classes, and on objects whose other attributes change.
        owners = [type(model), *{*map(type, modules + optimizers)}]
        owners += [vars(module).get("action_dist") for module in modules]
        owners += [] if acting else [vars(model).get("rollout_buffer")]
        methods = [(owner, name) for owner in owners for name in REPLACED if hasattr(owner, name)]
        self._owners, self._methods = zip(*methods, strict=True)
        self._description = self._describe()

        dicts = [*map(vars, modules), *map(vars, optimizers), *groups]
        inner = [
            each[name]
            for each in dicts
            for name in _CONTAINERS
            if isinstance(each.get(name), dict | list)
        ]
        hooks = [
            each for part in (*modules, *optimizers, *self._trained) for each in hooks_of(part)
        ]
        self._containers = [*dicts, *inner, *states, *hooks, *GLOBAL_HOOKS]
        self._values = list(_values(self._containers))
        # The model's dict is not kept, or its replay buffer would be freed only as part of a cycle.
        self._parts = [value if name in _PARTS else ... for name, value in vars(model).items()]

    def describes(self, model: Any) -> bool:
        return (
            hold([vars(model)], self._parts)
            and hold(self._containers, self._values)
            and self._describe() == self._description
        )

    def _describe(self) -> list[Any]:
        return [
            *map(torch.Tensor.data_ptr, self._placed),
            *map(torch.Tensor.numel, self._parameters),
            *map(torch.Tensor.is_contiguous, self._parameters),
            *map(_autograd, self._trained),
            *map(getattr, self._owners, self._methods),
        ]


def _values(containers: Iterable[Any]) -> Iterator[Any]:
    """All that some dicts and lists hold, with an Ellipsis for what may change."""
    for container in containers:
        if isinstance(container, list):
            yield from container
        else:
            for key, value in dict.items(container):  # In the order that `hold` sees.
                yield ... if isinstance(key, str) and key in _CHANGING else value
