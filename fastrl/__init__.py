"""A compiled core for reinforcement learning and control, with checked answers."""

import importlib
from typing import TYPE_CHECKING, Any

from fastrl._base import moved
from fastrl._base.errors import ConvergenceError
from fastrl._base.public import publish
from fastrl._base.settings import get_include, get_num_threads, set_num_threads, show_config

if TYPE_CHECKING:  # A type checker cannot follow __getattr__.
    from fastrl import (
        compat as compat,
        control as control,
        deep as deep,
        envs as envs,
        experiments as experiments,
        jit as jit,
        nn as nn,
        planning as planning,
        reference as reference,
        replay as replay,
        schedules as schedules,
        search as search,
        tabular as tabular,
        updates as updates,
    )
    from fastrl.control import lqr as lqr, solve_care as solve_care, solve_dare as solve_dare
    from fastrl.planning import (
        MDP as MDP,
        Solution as Solution,
        bellman as bellman,
        evaluate_policy as evaluate_policy,
        policy_iteration as policy_iteration,
        solve as solve,
        value_iteration as value_iteration,
    )
    from fastrl.replay import (
        PrioritizedReplayBuffer as PrioritizedReplayBuffer,
        ReplayBuffer as ReplayBuffer,
    )
    from fastrl.tabular import (
        SARSA as SARSA,
        TD as TD,
        ActiveADP as ActiveADP,
        DoubleQLearning as DoubleQLearning,
        DynaQ as DynaQ,
        ExpectedSARSA as ExpectedSARSA,
        MonteCarlo as MonteCarlo,
        PassiveADP as PassiveADP,
        PrioritizedSweeping as PrioritizedSweeping,
        QLearning as QLearning,
        estimate_mdp as estimate_mdp,
    )
    from fastrl.updates import (
        double_q_update as double_q_update,
        expected_sarsa_update as expected_sarsa_update,
        q_update as q_update,
        sarsa_update as sarsa_update,
        td_update as td_update,
    )

# Each subpackage, and the names that it lends to the top level. All load on first use.
_SUBPACKAGES = {
    "planning": (
        "MDP",
        "Solution",
        "bellman",
        "evaluate_policy",
        "policy_iteration",
        "solve",
        "value_iteration",
    ),
    "updates": (
        "double_q_update",
        "expected_sarsa_update",
        "q_update",
        "sarsa_update",
        "td_update",
    ),
    "replay": ("PrioritizedReplayBuffer", "ReplayBuffer"),
    "control": ("lqr", "solve_care", "solve_dare"),
    "envs": (),
    "schedules": (),
    "deep": (),
    "nn": (),
    "tabular": (
        "ActiveADP",
        "DoubleQLearning",
        "DynaQ",
        "ExpectedSARSA",
        "MonteCarlo",
        "PassiveADP",
        "PrioritizedSweeping",
        "QLearning",
        "SARSA",
        "TD",
        "estimate_mdp",
    ),
    "compat": (),
    "jit": (),
    "search": (),
    "experiments": (),
    "reference": (),
}
_HOMES = {name: home for home, names in _SUBPACKAGES.items() for name in names}

__all__ = ["ConvergenceError", "get_include", "get_num_threads", "set_num_threads", "show_config"]
publish(__name__)
__all__ += _HOMES
moved.install()


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"fastrl.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastrl' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"fastrl.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])
