"""State representations from robotic priors (Jonschkowski and Brock, 2015)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from fastrl import _core
from fastrl._base import checks
from fastrl._base.interrupts import ctrl_c_held
from fastrl._base.progress import progress_bar
from fastrl.deep import _networks
from fastrl.deep._agent import DivergenceError
from fastrl.deep._perceptron import finite_float32

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import ArrayLike, NDArray

_WEIGHTS = {"temporal": 1.0, "causality": 1.0, "proportionality": 5.0, "repeatability": 5.0}


def prior_losses(
    state: torch.Tensor, action: torch.Tensor, reward: torch.Tensor, next_state: torch.Tensor
) -> dict[str, torch.Tensor]:
    """The four losses by name, for states of shape (B, size), and actions and rewards of (B,).

    With D = next_state - state and k = exp(-|state_i - state_j|^2), each is a mean, over the
    transitions or over the pairs i, j that share an action, and is 0 if there are none:

        temporal          |D|^2
        causality         k, over the pairs whose rewards differ
        proportionality   (|D_i| - |D_j|)^2
        repeatability     k |D_i - D_j|^2
    """
    if state.ndim != 2 or next_state.shape != state.shape:
        shapes = f"{tuple(state.shape)} and {tuple(next_state.shape)}"
        raise ValueError(f"state, next_state: must both have shape (B, size), not {shapes}")
    for name, values in {"action": action, "reward": reward}.items():
        if values.shape != state.shape[:1]:
            raise ValueError(f"{name}: must have shape ({len(state)},), not {tuple(values.shape)}")

    _core.require_memory(
        len(state) ** 2 * (10.0 + 8 * state.shape[1]), "a batch of this many pairs"
    )
    i, j = (action[:, None] == action).triu(1).nonzero(as_tuple=True)
    change = next_state - state
    distance = torch.linalg.vector_norm(change, dim=1)
    similarity = torch.exp(-_differences(state, i, j).square().sum(1))
    terms = {
        "temporal": change.square().sum(1),
        "causality": similarity[reward[i] != reward[j]],
        "proportionality": _differences(distance, i, j).square(),
        "repeatability": similarity * _differences(change, i, j).square().sum(1),
    }
    return {name: term.sum() / max(len(term), 1) for name, term in terms.items()}


def _differences(rows: torch.Tensor, i: torch.Tensor, j: torch.Tensor) -> torch.Tensor:
    return rows.index_select(0, i) - rows.index_select(0, j)


@torch.inference_mode(False)
def fit_priors(
    obs: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_obs: ArrayLike,
    *,
    size: int = 2,
    network: nn.Module | None = None,
    weights: Mapping[str, float] | None = None,
    l1: float = 1e-3,
    updates: int = 1000,
    batch_size: int = 256,
    learning_rate: float = 3e-3,
    seed: Any = None,
    progress: bool = False,
) -> nn.Sequential:
    """Learn a module from a batch of observations to states, by Adam on the `prior_losses`.

    The arrays hold N transitions in any order, with integer actions. Observations are centred, and
    scaled by one number to unit variance, and then go through `network`, which is trained in place.
    The default is a linear map to `size` numbers. `weights` replaces some of the losses' weights,
    which are 1, 1, 5 and 5, and `l1` is that of the parameters' absolute sum.
    """
    obs, next_obs = _observations("obs", obs), _observations("next_obs", next_obs)
    action, reward = checks.integers("action", action), checks.finite("reward", reward)
    for name, values in {"action": action, "reward": reward, "next_obs": next_obs}.items():
        if values.shape != (shape := obs.shape if values is next_obs else obs.shape[:1]):
            raise ValueError(f"{name}: must have shape {shape}, not {values.shape}")
    if len(np.unique(np.stack([action, reward], 1), axis=0)) == len(np.unique(action)):
        raise ValueError("reward: never differs after one action, so nothing keeps states apart")
    if unknown := set(weights or ()) - set(_WEIGHTS):
        raise ValueError(f"weights: has {unknown.pop()!r}, but the losses are {list(_WEIGHTS)}")
    weights = {
        name: checks.number(name, w, 0) for name, w in {**_WEIGHTS, **(weights or {})}.items()
    }
    size, updates = checks.integer("size", size, 1), checks.integer("updates", updates, 0)
    batch_size = min(checks.integer("batch_size", batch_size, 2), len(obs))
    l1, learning_rate = (
        checks.number("l1", l1, 0),
        checks.number("learning_rate", learning_rate, 0),
    )

    rng, torch_random = (
        np.random.default_rng(checks.random_state(seed)),
        _networks.random_state(seed),
    )
    if network is None:
        _core.require_memory(16.0 * obs[0].size * size, "size: a network of this size")
        network = _networks.built_from(
            torch_random,
            lambda: nn.Sequential(nn.Flatten(), nn.Linear(obs[0].size, size, bias=False)),
        )
    elif not isinstance(network, nn.Module):
        raise TypeError(f"network: must be a torch.nn.Module, not {type(network).__name__}")
    optimizer = torch.optim.Adam(network.parameters(), learning_rate)
    device = next(network.parameters()).device
    encoder = _networks.in_training(nn.Sequential(_Standardize(obs), network).to(device))

    with torch.enable_grad(), progress_bar(progress, "update", updates) as show:
        for done in range(updates):
            rows = rng.choice(len(obs), batch_size, replace=False)
            x, a, r, y = (
                torch.tensor(v[rows], device=device) for v in (obs, action, reward, next_obs)
            )
            with ctrl_c_held(), _networks.drawing_from(torch_random, device, network):
                losses = prior_losses(encoder(x).float(), a, r, encoder(y).float())
            loss: torch.Tensor = sum(weights[name] * losses[name] for name in weights)
            loss = loss + l1 * sum(parameter.abs().sum() for parameter in network.parameters())
            if not math.isfinite(loss.item()):
                raise DivergenceError(f"the loss is {loss.item()} after {done} updates")
            _networks.set_gradients(loss, network.parameters())
            optimizer.step()
            torch.clear_autocast_cache()  # It holds casts of the old weights.
            if show:
                show(done + 1, loss=loss.item())
    return encoder.eval()


class _Standardize(nn.Module):  # type: ignore[misc]
    def __init__(self, obs: NDArray[Any]) -> None:
        super().__init__()
        mean = obs.mean(0, dtype=np.float64)
        deviation = math.sqrt(sum(np.square(row - mean).mean() for row in obs) / len(obs))
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("deviation", torch.tensor(deviation or 1.0))

    def forward(self, obs: Any) -> torch.Tensor:
        obs = torch.as_tensor(obs, dtype=torch.float32, device=self.mean.device)
        return (obs - self.mean) / self.deviation


def _observations(name: str, value: Any) -> NDArray[Any]:
    values = checks.array(name, value)
    if values.ndim < 2 or len(values) < 2 or not values.size:
        raise ValueError(f"{name}: must hold two or more vectors or images, not {values.shape}")
    return values if values.dtype == np.uint8 else finite_float32(name, values)
