"""Takes the steps of PyTorch's Adam or RMSprop on the kernels, in the optimiser's own state."""

import math
from typing import Any

import numpy as np
import torch

from fastrl._core import borrowed
from fastrl.compat.sb3._networks import floats
from fastrl.compat.sb3._stock import require, require_one_of, require_plain

_MOMENTS = {torch.optim.Adam: ("exp_avg", "exp_avg_sq"), torch.optim.RMSprop: ("square_avg",)}
_VARIANTS = "weight_decay", "amsgrad", "momentum", "centered", "maximize", "differentiable"


class Optimiser:
    def __init__(self, optimizer: Any, gradients: dict[Any, Any]) -> None:
        """`gradients` has each parameter that the loss depends on, and a tensor for its slopes."""
        require_one_of(optimizer, _MOMENTS, "its optimiser")
        require("step" not in vars(optimizer), "its optimiser has a PyTorch scheduler")
        self._optimizer, self._gradients = optimizer, gradients
        self._moments = _MOMENTS[type(optimizer)]
        self._cores: list[borrowed.Optimiser] = []  # One for each group.

        trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        same = sorted(map(id, trained)) == sorted(map(id, gradients))
        require(same, "its optimiser's parameters are not those of its networks")
        for group in optimizer.param_groups:
            for variant in _VARIANTS:
                require(not group.get(variant), f"its optimiser has {variant}")
        for parameter in trained:
            require_plain(parameter)
            require(parameter.requires_grad, "a parameter is frozen")
            state = optimizer.state.get(parameter)
            for name, shape in self._shapes(parameter).items() if state else ():
                require_plain(state.get(name))
                require(state[name].shape == shape, "its optimiser's state has other shapes")

    def step(self, norm: float, max_norm: float = math.inf) -> None:
        """Step against the gradients, after clipping their `norm` as PyTorch does."""
        if not math.isfinite(norm):
            raise ValueError(
                f"the gradient's norm is {norm}: a reward or an observation is not finite, or"
                " training has diverged"
            )
        for parameter, gradient in self._gradients.items():
            if parameter.grad is not gradient:
                parameter.grad = gradient
        # PyTorch makes its state at the first step, and again whenever a script has emptied it.
        states = self._optimizer.state.values()
        if not self._cores or sum(map(bool, states)) < len(self._gradients):
            self._cores = self._make_cores()
        for group, core in zip(self._optimizer.param_groups, self._cores, strict=True):
            core.step(float(group["lr"]), min(max_norm / (norm + 1e-6), 1))

    def _make_cores(self) -> list[borrowed.Optimiser]:
        cores = []
        for group in self._optimizer.param_groups:
            arrays = [self._arrays(parameter) for parameter in group["params"]]
            is_adam = "betas" in group
            mean_decay, square_decay = map(
                float, group["betas"] if is_adam else (0, group["alpha"])
            )
            cores.append(
                borrowed.Optimiser(arrays, group["eps"], mean_decay, square_decay, is_adam)
            )
        return cores

    def _arrays(self, parameter: Any) -> list[Any]:
        state, shapes = self._optimizer.state[parameter], self._shapes(parameter)
        if not state:
            for name, shape in shapes.items():
                state[name] = parameter.new_zeros(shape)
        steps, *moments = (floats(state[name]) for name in shapes)
        if len(moments) == 1:  # RMSprop's mean is only ever the last gradient, so it is not kept.
            moments.insert(0, np.zeros_like(moments[0]))
        return [floats(parameter), floats(self._gradients[parameter]), *moments, steps]

    def _shapes(self, parameter: Any) -> dict[str, Any]:
        return {"step": (), **dict.fromkeys(self._moments, parameter.shape)}
