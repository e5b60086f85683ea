"""Returns, advantages and Q targets, with one convention for the ends of episodes.

Arrays are of one shape, (time,) or (time, environments). Row t describes step t's outcome:
`next_values[t]` is the value of the observation that it led to, the final one if it ended an
episode. Termination makes that value 0. Termination, truncation and the last row all end a trace.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from fastrl._base import checks
from fastrl._core import returns as _kernels

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Floats = NDArray[np.floating[Any]]

_SINGLE, _DOUBLE, _BOOL = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.bool_)


class VTrace(NamedTuple):
    """What `vtrace` returns, each of the shape of `rewards`."""

    targets: Floats
    """For the value function."""
    advantages: Floats
    """For the policy gradient, with the clipped ratio already in them."""


def discounted_returns(
    rewards: ArrayLike,
    next_values: ArrayLike | None = None,
    *,
    terminated: ArrayLike,
    truncated: ArrayLike,
    discount: float,
) -> Floats:
    """Monte Carlo returns, for arrays of shape (time,) or (time, environments).

        G[t] = rewards[t] + discount * G[t + 1]

    At a truncation and in the last row, `next_values[t]` stands for G[t + 1], or 0 without them.
    """
    if next_values is None:
        next_values = np.zeros(checks.array("rewards", rewards).shape, _SINGLE)
    arrays = {"rewards": rewards, "next_values": next_values}
    return _estimate(_kernels.DISCOUNTED, arrays, terminated, truncated, discount)[0]


def n_step_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    *,
    terminated: ArrayLike,
    truncated: ArrayLike,
    discount: float,
    n_step: int,
) -> Floats:
    """n-step returns, for arrays of shape (time,) or (time, environments).

        G[t] = sum(discount**i * rewards[t + i] for i < k) + discount**k * next_values[t + k - 1]

    k is `n_step`, or fewer if the episode or the array ends first. A large n costs no more time.
    """
    arrays = {"rewards": rewards, "next_values": next_values}
    n = checks.integer("n_step", n_step, 1)
    return _estimate(_kernels.N_STEP, arrays, terminated, truncated, discount, n_step=n)[0]


def lambda_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    *,
    terminated: ArrayLike,
    truncated: ArrayLike,
    discount: float,
    trace_decay: float,
) -> Floats:
    """TD(lambda) targets (Sutton, 1988), for arrays of shape (time,) or (time, environments).

        G[t] = rewards[t] + discount * ((1 - trace_decay) * next_values[t] + trace_decay * G[t + 1])

    At a truncation and in the last row, `next_values[t]` stands for G[t + 1].
    """
    arrays = {"rewards": rewards, "next_values": next_values}
    return _estimate(_kernels.LAMBDA, arrays, terminated, truncated, discount, trace_decay)[0]


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    *,
    terminated: ArrayLike,
    truncated: ArrayLike,
    discount: float,
    trace_decay: float,
) -> Floats:
    """Generalised advantage estimates (Schulman and others, 2016). Add `values` for targets.

        error[t] = rewards[t] + discount * next_values[t] - values[t]
        A[t] = error[t] + discount * trace_decay * A[t + 1]

    Arrays are of shape (time,) or (time, environments), and the flags say how step t came out.
    Termination drops `next_values[t]`. Either flag drops A[t + 1].
    """
    arrays = {"rewards": rewards, "values": values, "next_values": next_values}
    return _estimate(_kernels.GAE, arrays, terminated, truncated, discount, trace_decay)[1]


def vtrace(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    ratios: ArrayLike,
    *,
    terminated: ArrayLike,
    truncated: ArrayLike,
    discount: float,
    trace_decay: float = 1.0,
    max_ratio: float = 1.0,
    max_trace_ratio: float = 1.0,
) -> VTrace:
    """V-trace targets and advantages (Espeholt and others, 2018), with shapes and errors as `gae`.

        rho, c = min(ratios[t], max_ratio), min(ratios[t], max_trace_ratio)
        trace = discount * trace_decay * (targets[t + 1] - values[t + 1])
        targets[t] = values[t] + rho * error[t] + c * trace
        advantages[t] = rho * (error[t] + trace)

    `ratios` are the action's probability under the learned policy over that under the acting one.
    """
    arrays = {"rewards": rewards, "values": values, "next_values": next_values, "ratios": ratios}
    limits = _limit("max_ratio", max_ratio), _limit("max_trace_ratio", max_trace_ratio)
    return VTrace(
        *_estimate(_kernels.VTRACE, arrays, terminated, truncated, discount, trace_decay, 1, limits)
    )


def dqn_targets(
    rewards: ArrayLike, next_q: ArrayLike, *, terminated: ArrayLike, discount: ArrayLike
) -> Floats:
    """rewards + discount * max(next_q), or the rewards alone where terminated.

    `next_q` has the shape of `rewards` and then an axis of actions, with -inf for forbidden ones.
    `discount` is a number, or an array such as a replay batch's.
    """
    return _targets(rewards, next_q, None, terminated, discount)


def double_dqn_targets(
    rewards: ArrayLike,
    next_q: ArrayLike,
    next_q_online: ArrayLike,
    *,
    terminated: ArrayLike,
    discount: ArrayLike,
) -> Floats:
    """rewards + discount * next_q[argmax(next_q_online)] (van Hasselt and others, 2016).

    `next_q` is the target network's. Ties go to the first action. All else is as in `dqn_targets`.
    """
    online = checks.array("next_q_online", next_q_online)
    return _targets(rewards, next_q, online, terminated, discount)


def _estimate(
    estimator: int,
    arrays: dict[str, Any],
    terminated: Any,
    truncated: Any,
    discount: float,
    trace_decay: float = 1.0,
    n_step: int = 1,
    limits: tuple[float, float] = (1.0, 1.0),
) -> tuple[Any, Any]:
    """The returns and the advantages, of which an estimator may give only one."""
    dtype: np.dtype[Any] = _SINGLE
    for name, value in arrays.items():
        if type(value) is not np.ndarray or value.dtype is not _SINGLE:
            arrays[name] = value = checks.array(name, value)
            dtype = dtype if value.dtype == _SINGLE else _DOUBLE
    shape = arrays["rewards"].shape
    if not shape:
        raise ValueError("rewards: must have a time axis")
    for name, value in arrays.items():
        arrays[name] = _shaped(name, value, shape, dtype)
    terminated = _flags("terminated", terminated, shape)

    returns = None if estimator == _kernels.GAE else np.empty(shape, dtype)
    advantages = np.empty(shape, dtype) if "values" in arrays else None
    if not _kernels.estimate(
        estimator,
        arrays["rewards"],
        arrays.get("values"),
        arrays["next_values"],
        arrays.get("ratios"),
        terminated,
        _flags("truncated", truncated, shape),
        returns,
        advantages,
        checks.number("discount", discount, 0, 1),
        checks.number("trace_decay", trace_decay, 0, 1),
        n_step,
        *limits,
    ):
        if (ratios := arrays.pop("ratios", None)) is not None:
            checks.require("ratios", ratios, ratios >= 0, "must be at least 0 (not logarithms)")
        arrays["next_values"] = np.where(terminated, 0, arrays["next_values"])
        _blame(arrays, dtype)
    return returns, advantages


def _targets(rewards: Any, next_q: Any, online: Any, terminated: Any, discount: Any) -> Floats:
    rewards, next_q = checks.array("rewards", rewards), checks.array("next_q", next_q)
    shape, q_shape = rewards.shape, next_q.shape
    if not q_shape or q_shape[:-1] != shape or not q_shape[-1]:
        raise ValueError(f"next_q: must have shape {shape} + (actions,), not {q_shape}")
    single = next_q.dtype == _SINGLE and (online is None or online.dtype == _SINGLE)
    q_dtype = _SINGLE if single else _DOUBLE
    dtype = q_dtype if rewards.dtype == _SINGLE else _DOUBLE
    discounts = None
    if type(discount) is not float and (discount := checks.array("discount", discount)).ndim:
        discounts, discount = _shaped("discount", discount, shape, dtype), 0.0
    terminated, targets = _flags("terminated", terminated, shape), np.empty(shape, dtype)

    if not _kernels.targets(
        _shaped("rewards", rewards, shape, dtype),
        _shaped("next_q", next_q, q_shape, q_dtype),
        None if online is None else _shaped("next_q_online", online, q_shape, q_dtype),
        terminated,
        discounts,
        checks.number("discount", discount, 0, 1),
        targets,
    ):
        if discounts is not None:
            valid = (discounts >= 0) & (discounts <= 1)
            checks.require("discount", discounts, valid, "must be from 0 to 1")
        choosing = next_q if online is None else online
        best = choosing.argmax(-1)[..., None]
        used = {} if online is None else {"next_q_online's best value": online}
        used["next_q's chosen value"] = next_q
        for name, q in used.items():
            used[name] = np.where(terminated, 0, np.take_along_axis(q, best, -1)[..., 0])
        _blame({"rewards": rewards} | used, dtype)
    return targets


def _shaped(name: str, values: NDArray[Any], shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    # Broadcasting would make a wrong answer of a network's trailing axis of 1.
    if values.shape != shape:
        raise ValueError(f"{name}: must have shape {shape}, not {values.shape}")
    ready = values.dtype is dtype and values.flags.carray
    return values if ready else checks.clean(values, dtype)


def _flags(name: str, value: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    if type(value) is not np.ndarray or value.dtype is not _BOOL:
        value = checks.flags(name, value)
    return _shaped(name, value, shape, _BOOL) if value.ndim else np.full(shape, value)


def _limit(name: str, value: float) -> float:
    unlimited = checks.floats(name, value).tolist() == math.inf
    return math.inf if unlimited else checks.number(name, value, 0)


def _blame(used: dict[str, NDArray[Any]], dtype: np.dtype[Any]) -> NoReturn:
    """Say why a result is not finite."""
    for name, values in used.items():
        checks.require(name, values, np.isfinite(values), "must be finite")
    raise ValueError(f"the result overflows {dtype}")
