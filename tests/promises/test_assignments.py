"""On every public object, an assignment takes effect or raises AttributeError."""

import inspect

import gymnasium
import pytest

import fastrl

from .rows import each
from .table import ROWS

# Each subject's tests check that these take effect.
ASSIGNABLE = {
    fastrl.control.ILQR: "params",
    fastrl.control.ModelBasedLQR: "gain offset",
    fastrl.deep.Perceptron: "weights",
    fastrl.envs._from_functions.FunctionEnvironment: "params",
    fastrl.search.Game: "params",
    fastrl.search.PUCT: "network",
    fastrl.search.Rollouts: "executor",
    fastrl.search.Strategy: "parameters",
    fastrl.tabular.TabularLearner: "params",
}
# Gymnasium's wrappers set attributes, and a sampled batch only holds what it is given.
OPEN = gymnasium.Env, gymnasium.vector.VectorEnv, fastrl.replay.Batch


def objects(row):
    """The objects of fastrl's own that a call is made on, or returns."""
    arguments = row.build()
    found = arguments.get("self"), row.bind(arguments)()
    ours = [value for value in found if type(value).__module__.startswith("fastrl")]
    return [value for value in ours if not isinstance(value, OPEN)]


@each(ROWS)
def test_no_option_attribute_or_misspelling_can_be_set(row):
    for value in objects(row):
        options = [*row.arguments, *inspect.signature(type(value)).parameters]
        free = " ".join(names for cls, names in ASSIGNABLE.items() if isinstance(value, cls))
        for name in {*options, *dir(value), "misspelt"} - set(free.split()):
            if not name.startswith("_"):
                with pytest.raises(AttributeError):
                    setattr(value, name, object())


def test_a_live_array_can_be_changed_in_place_but_not_replaced():
    agent = fastrl.SARSA(fastrl.envs.cliff(), discount=0.9)
    agent.q += 2
    with pytest.raises(AttributeError, match="q: cannot be set"):
        agent.q = agent.q + 1
    assert (agent.q == 2).all()
