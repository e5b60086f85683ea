"""The front of csrc/tabular/learner.h."""

from __future__ import annotations

import inspect
import math
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl._core import tabular
from fastrl._learning import NEVER, Learner, part_of, prefixed
from fastrl.envs import Batch, Discrete, Environment, as_environment
from fastrl.envs._environment import check_time_limit
from fastrl.planning import MDP
from fastrl.planning._labels import Labels
from fastrl.schedules import Schedule, as_schedule

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

    from fastrl._learning import State
    from fastrl.tabular._formulas import Formulas

    Rate = ArrayLike | Schedule
    LearningRate = Rate | Callable[..., float]

_INTEGERS = int, np.int64
_REWARDS = float, np.float64, int
_FLAGS = bool, np.bool_


class Options(TypedDict, total=False):
    """What every tabular learner takes."""

    initial: ArrayLike
    time_limit: int | None
    params: Any
    seed: Any


class TabularLearner(Learner):
    """A learner with a table, driven by `learn` or else by `act` and `observe`.

    Args:
        env: An MDP, a Gymnasium environment, or one from `fastrl.envs`.
        discount: From 0 to 1.
        learning_rate: A number, a schedule, or a plain function f(n) or f(n, params) for an entry's
            nth visit, which is compiled.
        initial: The table's first values, as one number or an array of its shape.
        time_limit: The steps after which an episode restarts, in place of the environment's.
        params: For the functions. A new value of `learner.params` takes effect without compiling.
        seed: For the learner and for the environment.
    """

    _table: NDArray[np.float64]

    def __init__(
        self,
        env: Any,
        settings: dict[str, Any],
        *,
        discount: float,
        learning_rate: LearningRate | None = None,
        initial: ArrayLike = 0.0,
        time_limit: int | None = None,
        params: Any = None,
        seed: Any = None,
        **unknown: object,
    ) -> None:
        if unknown:
            raise TypeError(f"{min(unknown)}: is not an option of {type(self).__name__}")
        env = as_environment(env)
        self._observations, self._actions = _discrete_spaces(env)
        self._discount = checks.number("discount", discount, 0, 1)
        limit = check_time_limit(time_limit)
        settings = settings | {"discount": self._discount, "time_limit": limit, "params": params}
        rate = as_schedule("learning_rate", 0)
        if is_function(learning_rate):
            settings["learning_rate"] = learning_rate
        elif learning_rate is not None:
            rate = as_schedule("learning_rate", learning_rate, 1, visits=True)
            settings["learning_rate"] = rate

        shape = self._table_shape()
        _core.require_memory(32.0 * min(math.prod(shape), 10**300), f"env: a table of {shape}")
        self._table, self._shelved = np.zeros(shape), np.zeros(shape)
        self._visits = np.zeros(shape, np.int64)
        self._fill_table(env, initial)
        states, actions = self._observations.n, self._actions.n
        setup = tabular.Setup(
            states, actions, self._table, self._shelved, self._visits, self._discount, rate._core
        )
        self._kernel = self._build(setup)
        self._kernel.random[:] = checks.random_state(seed)
        super().__init__(env, settings, self._kernel.episodes)

        self._formulas: Formulas | None = None
        if functions := {name: f for name, f in settings.items() if is_function(f)}:
            from fastrl.tabular import _formulas

            self._formulas = _formulas.Formulas(functions)
            self._settings |= self._formulas.functions
            self._formulas.attach(self._kernel, params)
        self._batch = None
        if type(env) is not Environment:
            self._batch = Batch(env, seed=seed, time_limit=limit)
        self._plain_states, self._plain_actions = env._plain_indices()

    def _table_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _fill_table(self, env: Environment, initial: ArrayLike) -> None:
        raise NotImplementedError

    def _by_state(self, env: Environment, name: str, given: Any) -> NDArray[Any]:
        """An argument with a row for each state, as an array in the order of its labels."""
        mdp = getattr(env, "mdp", None)
        labels = mdp._labels() if isinstance(mdp, MDP) else Labels()
        return labels.by_state(name, given, checks.array(name, given), self._observations.n)

    def _build(self, setup: tabular.Setup) -> tabular.Learner:
        raise NotImplementedError

    @property
    def discount(self) -> float:
        """What each later reward is multiplied by, once per step."""
        return self._discount

    @property
    def params(self) -> Any:
        """What the learner's functions get as their last argument."""
        return self._settings["params"]

    @params.setter
    def params(self, params: Any) -> None:
        self._settings["params"] = params

    def index(self, obs: Any) -> int:
        """The row of the table that belongs to an observation."""
        return _flatten("obs", self.env.encode_observation(obs), self._observations)

    def act(self, obs: Any, greedy: bool = False, *, mask: ArrayLike | None = None) -> Any:
        """The action to take, among those that `mask` allows, or else the last mask seen at `obs`.

        A greedy action draws no random number and changes nothing, and its ties go to the first.
        """
        if mask is None and not self._plain_states:
            mask = self.env._mask_in(obs)
        flags = None if mask is None else self.env.encode_mask(mask)
        action = self._call(self._kernel.act, self._state("obs", obs), flags, bool(greedy))
        return action if self._plain_actions else self.env.decode_action(action)

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool = False,
        *,
        next_mask: ArrayLike | None = None,
        next_action: Any = None,
    ) -> None:
        """Learn from one step. If it does not start where the last ended, a new episode has begun.

        SARSA learns from `next_action`. Without one it chooses now, for the next `act` to return.
        """
        if next_mask is None and not self._plain_states:
            next_mask = self.env._mask_in(next_obs)
        self._call(
            self._kernel.observe,
            self._state("obs", obs),
            self._action("action", action),
            reward if type(reward) in _REWARDS else checks.number("reward", reward),
            self._state("next_obs", next_obs),
            terminated if type(terminated) in _FLAGS else _flag("terminated", terminated),
            truncated if type(truncated) in _FLAGS else _flag("truncated", truncated),
            None if next_mask is None else self.env.encode_mask(next_mask, "next_mask"),
            None if next_action is None else self._action("next_action", next_action),
        )

    def _state(self, name: str, obs: Any) -> int:
        if self._plain_states and type(obs) in _INTEGERS and 0 <= obs < NEVER:
            return obs
        return _flatten(name, self.env.encode_observation(obs, name), self._observations)

    def _action(self, name: str, action: Any) -> int:
        if self._plain_actions and type(action) in _INTEGERS and 0 <= action < NEVER:
            return action
        return _flatten(name, self.env.encode_action(action), self._actions)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            if self._formulas is None:
                return method(*arguments)
            with self._formulas.attached(self._kernel, self.params):
                return method(*arguments)

    def _advance(self, steps: int, episodes: int) -> None:
        if self._batch is None:
            raise TypeError("env: has spaces but no dynamics, so use `act` and `observe`")
        with self._stepping(self._batch):
            self._call(self._kernel.learn, self._batch.core, steps, episodes)

    def _never_ends(self) -> bool:
        return self._batch is not None and self.env.endless and not self._batch.time_limit

    def _get_state(self) -> State:
        running = {} if self._batch is None else self._batch.get_state()
        shelved = np.flatnonzero(self._shelved)
        return {
            "table": self._table.copy(),
            "visits": self._visits.copy(),
            "shelved_entries": shelved,
            "shelved_values": self._shelved.flat[shelved],
            "random": self._kernel.random.copy(),
            **self._kernel.save(),
            **prefixed("env", running),
        }

    def _set_state(self, saved: State) -> None:
        arrays = {"table": self._table, "visits": self._visits, "random": self._kernel.random}
        for name, ours in arrays.items():
            if (saved[name].shape, saved[name].dtype) != (ours.shape, ours.dtype):
                raise ValueError(f"its {name} has shape {saved[name].shape}, not {ours.shape}")
            ours[...] = saved[name]
        if not self._kernel.random.any() or self._visits.min() < 0:
            raise ValueError("its random state or its visits cannot be")
        shelved = checks.finite("shelved_values", saved["shelved_values"])
        self._shelved.flat[saved["shelved_entries"]] = shelved
        self._kernel.load(saved)

        # The table may go on to another form of the same task, with a new episode.
        running = part_of("env", saved)
        if self._batch is not None and running:
            if running["state"].shape == self._batch.state.shape:
                self._batch.set_state(running)
            else:
                self._batch.seed(int(running["random"][0, 0]))


def is_function(value: Any) -> bool:
    return inspect.isfunction(getattr(value, "py_func", value))


def check_traces(trace_decay: float, trace: str) -> tuple[float, bool]:
    """Lambda, and whether traces are replacing."""
    checks.choice("trace", trace, ("replacing", "accumulating"))
    return checks.number("trace_decay", trace_decay, 0, 1), trace == "replacing"


def refuse_learning_rate(options: Any) -> None:
    if "learning_rate" in options:
        raise TypeError("learning_rate: has no use in a learner whose values come from its counts")


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.setflags(write=False)
    return view


def shaped(name: str, values: NDArray[Any], counts: tuple[int, ...], *rest: int) -> NDArray[Any]:
    """`values` with one row per state. They may come with an axis per entry of the observation."""
    shape = math.prod(counts), *rest
    if values.shape not in (shape, counts + rest):
        raise ValueError(f"{name}: must have shape {shape}, not {values.shape}")
    return values.reshape(shape)


def _discrete_spaces(env: Environment) -> tuple[Discrete, Discrete]:
    if not isinstance(env.observations, Discrete):
        raise TypeError("env: a table needs discrete observations; see fastrl.envs.discretize")
    if not isinstance(env.actions, Discrete):
        raise TypeError(f"env: a table needs discrete actions, not {env.actions}")
    return env.observations, env.actions


def _flatten(name: str, entries: NDArray[np.int64], space: Discrete) -> int:
    index = 0
    for entry, count in zip(entries.tolist(), space.counts, strict=True):
        if not 0 <= entry < count:
            shown = entry if space.size == 1 else entries
            raise IndexError(f"{name}: {shown} is out of range for {space}")
        index = index * count + entry
    return index


def _flag(name: str, value: Any) -> bool:
    flags = checks.flags(name, value)
    if flags.size != 1:
        raise ValueError(f"{name}: must be one flag, not of shape {flags.shape}")
    return bool(flags.item())
