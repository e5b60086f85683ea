"""An environment as the deep learners take it: in many copies, and with factored actions."""

from typing import Any

from fastrl import _core
from fastrl._base import checks
from fastrl.envs._environment import Environment
from fastrl.envs._make import build, is_factory
from fastrl.envs._spaces import Box, Discrete
from fastrl.envs.copying import Copier


def copies_of(env: Any, num_envs: int | None, default: int) -> tuple[Environment, int]:
    """Return the environment and the count for a `Batch`, given a learner's `env` and `num_envs`.

    A function or a name is used once for each copy. An instance is the first copy, and any others
    are whole copies of it. Without `num_envs`, instances run as they are, and the rest as `default`
    copies.
    """
    if num_envs is not None:
        num_envs = checks.integer("num_envs", num_envs, 1)
    first = build(env)
    if first._vector:
        if num_envs not in (None, first._copies):
            raise ValueError(f"num_envs: is {num_envs}, but the environment's is {first._copies}")
        return first, first._copies
    if not first._layers:
        return first, num_envs or default
    count = num_envs or (default if is_factory(env) else first._copies)
    if count <= first._copies:
        return first, count
    make_copy = (lambda: build(env)) if is_factory(env) else Copier("env", first).copy
    others = [make_copy() for _ in range(count - first._copies)]
    if any(type(other) is not type(first) for other in others):
        raise ValueError("env: makes environments of different kinds")
    return first._joined(others), count


def factored(env: Environment) -> tuple[Environment, tuple[int, ...], Box | None]:
    """Split the actions into independent choices and real amounts.

    A choice is a Discrete, an axis of a MultiDiscrete, a switch of a MultiBinary, or an entry of an
    integer Box with at most 128 values. A wider one is an amount, which the task rounds.

    Returns:
        The task, the number of values of each choice, and the bounds of the amounts, if any. If the
        task's `actions` are `Discrete`, an action is the row-major index of the choices. Otherwise
        it is a vector of each choice's value, from 0, and then the amounts. Either way a mask has
        the flags of each choice, end to end. Pickle `env`, and not the task, which may come back
        with the actions of `env`.
    """
    task = env._factored()
    actions, choices = task.actions, len(task._choices)
    if isinstance(actions, Discrete):
        return task, actions.counts, None
    amounts = Box(actions.low[choices:], actions.high[choices:]) if actions.size > choices else None
    return task, task._choices, amounts


def with_idle_copies(spaces: Environment) -> Environment:
    """Spaces with no dynamics, in a form that a `Batch` takes. Nothing may reset or step that."""
    idle = object.__new__(_Idle)
    vars(idle).update(vars(spaces))
    return idle


class _Idle(Environment):
    def _table(self) -> _core.envs.Environment:
        return _core.envs.spaces_only(self._layout(masked=False))
