"""Lets `pickle` find what old files name in private modules that have since moved."""

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

# For each module that is gone, where its names are now. An entry for one name overrules that.
_MOVED = {
    "_checks": "_base.checks",
    "_errors": "_base.errors",
    "_learner._rebuild": "_learning.checkpoints.unpickle",
    "_learner": "_learning",
    "control._condensing": "control.mpc._migration",
    "control._fit": "control.learning._fit",
    "control._glitches": "control.learning._glitches",
    "control._horizon": "control",
    "control._ilc": "control.learning._ilc",
    "control._ilqr": "control",
    "control._ilqr._no_cost": "control.ilqr._planner._no_cost",
    "control._kalman": "control",
    "control._model_based": "control",
    "control._mpc": "control",
    "control._riccati": "control",
    "deep._perceptron": "nn",
    "experiments._ledger": "experiments",
    "planning._assemble": "planning._models.tables",
    "planning._average": "planning",
    "planning._chains": "planning",
    "planning._function": "planning._models.mdp",
    "planning._mdp": "planning",
    "planning._methods": "planning",
    "planning._simulate": "planning",
    "planning._table": "planning._models.tables",
    "search._encoding": "search.policies._encoding",
    "search._reps": "search",
    "search._rollouts": "search",
    "search._strategies": "search",
    "search._board_games": "search.trees._board_games",
    "search._game": "search",
    "search._trees": "search",
}


class _Forwarder:
    """A finder and a loader. Their bases in importlib.abc would slow `import fastrl`."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        known = name.startswith("fastrl.") and name.removeprefix("fastrl.") in _MOVED
        return ModuleSpec(name, cast(Any, self)) if known else None

    def create_module(self, spec: ModuleSpec) -> None: ...

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("fastrl.")

        def forward(name: str) -> Any:
            new = _MOVED.get(f"{old}.{name}", f"{_MOVED[old]}.{name}")
            return pkgutil.resolve_name(f"fastrl.{new}")

        vars(module)["__getattr__"] = forward


def install() -> None:
    sys.meta_path.append(_Forwarder())
