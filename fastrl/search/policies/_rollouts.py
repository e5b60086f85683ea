"""The front of csrc/search/policies/rollouts.h."""

from __future__ import annotations

import functools
import itertools
import math
import pickle
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl._base.sealed import Sealed
from fastrl._core import search
from fastrl.envs import Box, Environment
from fastrl.search.policies._encoding import Encoding
from fastrl.search.policies._parcel import Parcel, build, pack

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import ArrayLike, NDArray

    Floats = NDArray[np.float64]
    Whitening = tuple[Floats, Floats]
    Outcomes = tuple[NDArray[Any], ...]  # Returns, lengths, means and spreads, by episode.

_NO_LIMIT = 2**63 - 1
_OPTIONS = "hidden", "bias", "time_limit"
# What holds for a policy that was saved before these were options.
FIRST_ENCODING: dict[str, Any] = {"scale_actions": False, "discrete_boxes": True}
_MOST_TASKS = 256
_LEAST_COMPILED_TASK = 16  # Episodes. Fewer would leave vector lanes empty.


@dataclass(frozen=True)
class Scores:
    """The undiscounted `returns` and the `lengths` of episodes, each (policies, episodes)."""

    returns: Floats
    lengths: NDArray[np.int64]


class Rollouts(Sealed):
    """Runs a population of deterministic policies on an environment, with one call.

    A policy is a vector of `size` parameters: layer by layer, the weights (outputs, inputs) and
    then the biases, with tanh between layers. Discrete observations enter one-hot. Of discrete
    actions, the first of the best allowed ones is taken. A vector action is clipped to its bounds.

    Args:
        env: Whatever a learner takes, or a function that makes it.
        hidden: The widths of the hidden layers. With none, the policy is linear.
        bias: Whether layers have biases. By default they do if there are hidden layers.
        scale_actions: Whether outputs from -1 to 1 span each axis of a vector action. On an axis
            that lacks a bound, they count from the allowed value nearest to 0. If false, outputs
            are in the action's own units.
        discrete_boxes: Whether a Box of integers counts as a MultiDiscrete, with one-hot inputs and
            an output for each whole action. By default it holds quantities, with one input or
            output for each entry, unless the environment has a mask.
        time_limit: The most steps in an episode, in place of the environment's. A Gymnasium
            environment's own limit still applies.
        executor: A `concurrent.futures.Executor` to run episodes on, which changes no result.
            Without one, a compiled environment uses fastrl's threads and any other the caller's.
    """

    env: Environment
    hidden: tuple[int, ...]
    bias: bool
    scale_actions: bool
    discrete_boxes: bool
    time_limit: int | None
    widths: tuple[int, ...]
    size: int
    _assignable = ("executor",)

    def __init__(
        self,
        env: Any,
        *,
        hidden: Sequence[int] = (),
        bias: bool | None = None,
        scale_actions: bool = True,
        discrete_boxes: bool = False,
        time_limit: int | None = None,
        executor: Executor | None = None,
    ) -> None:
        if executor is not None and not isinstance(executor, Executor):
            raise TypeError(f"executor: must be a concurrent.futures.Executor, not {executor!r}")
        self._source, self.env, self.executor = env, build(env), executor
        widths = hidden if np.iterable(hidden) else [hidden]
        self.hidden = tuple(checks.integer("hidden", width, 1) for width in widths)
        self.bias = bool(self.hidden if bias is None else bias)
        self.scale_actions, self.discrete_boxes = bool(scale_actions), bool(discrete_boxes)
        self.time_limit = (
            None if time_limit is None else checks.integer("time_limit", time_limit, 1)
        )
        if self.env.endless and self._limit() == _NO_LIMIT:
            raise ValueError("time_limit: is needed, since this env's episodes never end")

        (inputs, offsets), actions = self._encoding.inputs(self.env), self._task.actions
        self._readings = 0 if offsets else inputs
        outputs = actions.size if isinstance(actions, Box) else actions.n
        self.widths = (inputs, *self.hidden, outputs)
        self.size = sum((i + self.bias) * o for i, o in itertools.pairwise(self.widths))
        _core.require_memory(64.0 * min(self.size, 10**300), f"hidden: a policy of {self.widths}")

        output_map = self._encoding.output_map(self._task)
        self._architecture: Any = self.widths, self.bias, offsets, *output_map
        self._packed: tuple[bytes, Parcel] | None = None

    def run(
        self,
        population: ArrayLike,
        *,
        episodes: int = 1,
        seed: Any = None,
        mean: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
    ) -> Scores:
        """Run each row of `population`, (policies, size), for the same `episodes` seeded episodes.

        The policies see (observation - mean) * scale.
        """
        policies = np.atleast_2d(checks.finite("population", population))
        if policies.shape[1:] != (self.size,):
            raise ValueError(
                f"population: must have shape (policies, {self.size}), not {policies.shape}"
            )
        shape = len(policies), checks.integer("episodes", episodes, 1)
        _core.require_memory(32.0 * max(shape[0], 1) * shape[1], "episodes: the results")
        whitening = self._whitening(mean, scale)
        seeds = np.random.PCG64(checks.random_state(seed)).random_raw(shape[1])
        returns, lengths, _, _ = self._runner()(
            policies, np.tile(seeds, (shape[0], 1)), whitening, False
        )
        return Scores(returns.reshape(shape), lengths.reshape(shape))

    def score(self, population: ArrayLike, **options: Any) -> Floats:
        """Each policy's mean return, (policies,). It takes the options of `run`."""
        return self.run(population, **options).returns.mean(axis=1)

    def act(
        self,
        policy: ArrayLike,
        obs: Any,
        *,
        mask: ArrayLike | None = None,
        mean: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
    ) -> Any:
        """The action that a policy takes in a roll-out.

        Args:
            policy: Its parameters, (size,).
            obs: One observation, as the environment gives it.
            mask: The allowed actions. The default is `obs["action_mask"]`, or else all.
            mean, scale: The policy sees (obs - mean) * scale.

        Returns:
            The action, as the environment takes it.
        """
        return self._act(self._policy("policy", policy), obs, mask, self._whitening(mean, scale))

    def _act(self, policy: Floats, obs: Any, mask: ArrayLike | None, whitening: Whitening) -> Any:
        entries = self._encoding.observation(self.env, obs)
        mask = self.env._mask_in(obs) if mask is None else mask
        flags = None if mask is None else self._task.encode_mask(mask).copy()
        if flags is not None and not flags.any():
            raise ValueError("mask: allows no action")
        action = search.act(self._network, policy, entries, *whitening, flags)
        if not (action >= 0 if type(action) is int else np.isfinite(action).all()):
            raise ValueError("obs: makes the policy's outputs overflow")
        return self._task.decode_action(action)

    def _policy(self, name: str, value: ArrayLike) -> Floats:
        policy = checks.finite(name, value)
        matrix = self.widths[::-1] if not (self.hidden or self.bias) else None
        if policy.shape not in ((self.size,), matrix):
            raise ValueError(f"{name}: must have shape ({self.size},), not {policy.shape}")
        return policy.ravel()

    def _whitening(self, mean: ArrayLike, scale: ArrayLike) -> Whitening:
        def entries(name: str, value: ArrayLike, neutral: float) -> Floats:
            values = checks.finite(name, value)
            if values.shape not in ((), (self._readings,)):
                raise ValueError(f"{name}: must have shape ({self._readings},), not {values.shape}")
            if not self._readings and (values != neutral).any():
                raise ValueError(f"{name}: does not apply to discrete observations")
            return np.full(self._readings, values)

        return entries("mean", mean, 0), entries("scale", scale, 1)

    @functools.cached_property
    def _encoding(self) -> Encoding:
        return Encoding(self.scale_actions, self.discrete_boxes)

    @functools.cached_property
    def _network(self) -> search.Network:
        return search.Network(*self._architecture)

    @functools.cached_property
    def _task(self) -> Environment:
        """For its actions alone. What runs is made anew, so that it has the present `params`."""
        return self._encoding.task(self.env)

    def _limit(self) -> int:
        return self.time_limit or self.env.time_limit or _NO_LIMIT

    def _runner(self) -> Callable[[Floats, NDArray[np.uint64], Whitening, bool], Outcomes]:
        """Runs policies (n, size) on seeds (n, episodes), with the environment as it is now."""
        rules = self._encoding, self._architecture, self._limit()
        if self.executor is None:
            return functools.partial(_roll_out, self.env, *rules)
        task = functools.partial(_roll_out, self._parcel(), *rules)
        least = _LEAST_COMPILED_TASK if self.env.compiled else 1
        return functools.partial(_scatter, self.executor, task, least)

    def _parcel(self) -> Parcel:
        if not self.env.compiled:
            return pack(self._source, self.env)
        # Each pickling makes workers compile anew, so it waits for a change of parameters.
        params = pickle.dumps(getattr(getattr(self.env, "inner", self.env), "params", None))
        if self._packed is None or self._packed[0] != params:
            self._packed = params, pack(self._source, self.env)
        return self._packed[1]

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_OPTIONS, *FIRST_ENCODING)}

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_source": self.env, "executor": None, "_packed": None}
        derived = "_encoding", "_network", "_task"
        return {name: value for name, value in state.items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "scale_actions" not in state:
            options = {name: state[name] for name in _OPTIONS} | FIRST_ENCODING
            state |= Rollouts(state["env"], **options).__getstate__()
        vars(self).update(state)


def _roll_out(
    env: Environment | Parcel,
    encoding: Encoding,
    architecture: Any,
    limit: int,
    policies: Floats,
    seeds: NDArray[np.uint64],
    whitening: Whitening,
    moments: bool,
) -> Outcomes:
    table = encoding.table(env.kept() if isinstance(env, Parcel) else env)
    network = search.Network(*architecture)
    try:
        return search.roll_out(table, network, limit, policies, seeds, *whitening, moments)
    except _core.envs.BadOutput as error:
        raise ValueError(f"env: in a roll-out, {error}") from None


def _scatter(
    executor: Executor,
    task: Callable[..., Outcomes],
    least: int,
    policies: Floats,
    seeds: NDArray[np.uint64],
    whitening: Whitening,
    moments: bool,
) -> Outcomes:
    tasks = min(math.ceil(seeds.size / least), _MOST_TASKS)
    shares = np.array_split(np.arange(seeds.size), max(tasks, 1))
    parts = executor.map(
        functools.partial(task, whitening=whitening, moments=moments),
        (policies[share // seeds.shape[1]] for share in shares),
        (seeds.reshape(-1, 1)[share] for share in shares),
    )
    return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))
