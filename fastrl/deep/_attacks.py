"""The fast gradient sign method on a policy (Huang and others, 2017), and its random control."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fastrl import _core
from fastrl._base import checks
from fastrl._base.progress import progress_bar
from fastrl.deep._agent import Agent
from fastrl.deep._networks import blame_network
from fastrl.deep._perceptron import finite_float32
from fastrl.deep._torch_state import copy_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from fastrl.deep._agent import Floats

_MAX_SIZE = 1e30  # Times any count of entries, it is still far from overflow.


@dataclass(frozen=True)
class RobustnessCurve:
    """The returns of a greedy policy whose every observation is distorted."""

    sizes: NDArray[np.float64]
    """(sizes,)"""
    attacked: NDArray[np.float64]
    """(sizes, episodes), under `fgsm`."""
    noisy: NDArray[np.float64]
    """(sizes, episodes), under a change of the same norm in a random direction."""


@torch.inference_mode(False)
def fgsm(
    network: torch.nn.Module,
    obs: ArrayLike,
    size: float,
    *,
    norm: float = math.inf,
    low: ArrayLike = -math.inf,
    high: ArrayLike = math.inf,
    mask: ArrayLike | None = None,
) -> Floats:
    """A batch of observations, each moved up the gradient of its greedy action's cross-entropy.

    `network` gives action values or logits, (B, actions), of which `mask` may allow only some. For
    d entries, a change is within `size` in the max norm, `size * sqrt(d)` in the 2-norm, or
    `size * d` in the 1-norm, and does not carry an entry beyond `low` or `high`. The network is
    attacked as it is in evaluation mode.
    """
    if not isinstance(network, torch.nn.Module):
        found = type(network).__name__
        raise TypeError(f"network: must be a torch.nn.Module, as from to_torch(), not {found}")
    obs = finite_float32("obs", obs)
    if obs.ndim < 2 or not obs.size:
        raise ValueError(f"obs: must be a batch of vectors or images, not of shape {obs.shape}")
    size, norm = checks.number("size", size, 0, _MAX_SIZE), _check_norm(norm)
    low, high = _bound("low", low, obs), _bound("high", high, obs)
    if (low > high).any():
        raise ValueError("low: must not be above high")
    allowed = None if mask is None else checks.flags("mask", mask)
    if any(module.training for module in network.modules()):
        network = copy_of(network).eval()
    return _move(obs, _gradient(network, obs, allowed), size, norm, low, high)


@torch.inference_mode(False)
def robustness_curve(
    agent: Agent,
    sizes: ArrayLike,
    *,
    norm: float = math.inf,
    episodes: int = 10,
    env: Any = None,
    time_limit: int | None = None,
    seed: Any = 0,
    progress: bool = False,
) -> RobustnessCurve:
    """`agent.evaluate` under `fgsm` and under noise, from the same starts at each of `sizes`.

    Sizes are in the observations' own units, and the bounds are those of their space.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"agent: must be a DQN or a TorchDQN, not {type(agent).__name__}")
    if (bounds := agent._observations.bounds) is None:
        raise TypeError("agent: its observations are discrete, so no small change to one exists")
    sizes, norm = checks.finite("sizes", sizes).flatten(), _check_norm(norm)
    checks.require(
        "sizes", sizes, (sizes >= 0) & (sizes <= _MAX_SIZE), f"must be from 0 to {_MAX_SIZE}"
    )
    network, seed = agent.to_torch(), np.random.SeedSequence(checks.random_state(seed))
    rng = np.random.default_rng(seed)

    def distort(size: float, attack: bool, obs: Floats, mask: NDArray[np.bool_]) -> Floats:
        direction = _gradient(network, obs, mask) if attack else rng.normal(size=obs.shape)
        return _move(obs, direction, size, norm, *bounds)

    episodes = checks.integer("episodes", episodes, 1)
    _core.require_memory(16.0 * len(sizes) * episodes, "episodes: a result of this size")
    returns = np.zeros((2, len(sizes), episodes))
    with progress_bar(progress, "size", len(sizes)) as show:
        for i, size in enumerate(sizes):
            for results, attack in zip(returns, (True, False), strict=True):
                view = functools.partial(distort, size, attack)
                results[i] = agent._play(episodes, env, time_limit, seed, view)
            if show:
                show(i + 1)
    return RobustnessCurve(sizes, *returns)


def _gradient(network: torch.nn.Module, obs: Floats, mask: Any) -> NDArray[Any]:
    """A positive multiple of the cross-entropy's gradient.

    That is (1 - p) times the gradient of logsumexp(the other values) - the greedy value. The factor
    is left out because it rounds to 0 once the policy is sure.
    """
    like = next(network.parameters(), torch.zeros(()))
    with torch.enable_grad():
        x = torch.tensor(obs, device=like.device, dtype=like.dtype, requires_grad=True)
        with blame_network(obs.shape):
            values = network(x)
        if not values.requires_grad:
            raise ValueError("network: its values have no gradient")
        if values.ndim != 2 or len(values) != len(x) or not values.isfinite().all():
            raise ValueError("network: must give a finite value per observation and action")
        forbidden = torch.zeros_like(values, dtype=torch.bool)
        if mask is not None:
            if mask.shape not in (values.shape, values.shape[1:]) or not mask.any(-1).all():
                raise ValueError(f"mask: must have shape {tuple(values.shape)} and allow an action")
            forbidden |= torch.tensor(~mask, device=like.device)
        greedy = values.masked_fill(forbidden, -math.inf).argmax(1, keepdim=True)
        rivals = values.detach().masked_fill(forbidden.scatter(1, greedy, True), -math.inf)
        shares = rivals.softmax(1).nan_to_num(0)  # An action may have no rival.
        margins = (shares * (values - values.gather(1, greedy))).sum()
        return torch.autograd.grad(margins, x)[0].cpu().double().numpy()


def _move(
    obs: Floats, direction: NDArray[Any], size: float, norm: float, low: Any, high: Any
) -> Floats:
    """Moves each observation as far along its direction as the norm's budget allows."""
    x, slope = obs.reshape(len(obs), -1).astype(np.float64), direction.reshape(len(obs), -1)
    room = np.maximum(np.where(slope > 0, high - x, x - low), 0)
    entries = x.shape[1]
    if norm == 2:
        length = np.linalg.norm(slope, axis=1, keepdims=True)
        change = size * math.sqrt(entries) * np.abs(slope) / np.where(length, length, 1)
    elif norm == 1:  # The steepest entries go to their bounds first.
        order = np.argsort(-np.abs(slope), axis=1, kind="stable")
        capacity = np.minimum(np.take_along_axis(room, order, 1), size * entries)
        change = np.empty_like(x)
        np.put_along_axis(change, order, size * entries - (capacity.cumsum(1) - capacity), 1)
    else:
        change = np.full_like(x, size)
    return finite_float32("size", x + np.sign(slope) * change.clip(0, room)).reshape(obs.shape)


def _check_norm(norm: Any) -> float:
    if np.ndim(norm) or norm not in (1, 2, math.inf):
        raise ValueError(f"norm: must be 1, 2 or math.inf, not {norm!r}")
    return float(norm)


def _bound(name: str, value: ArrayLike, obs: Floats) -> NDArray[np.float64]:
    bound = checks.floats(name, value)
    checks.require(name, bound, ~np.isnan(bound), "must be a number")
    if bound.shape not in ((), obs.shape[1:]):
        raise ValueError(
            f"{name}: must be one number or of shape {obs.shape[1:]}, not {bound.shape}"
        )
    return bound.ravel()
