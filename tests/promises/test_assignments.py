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
OPEN = gymnasium.Env, fastrl.replay.Batch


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


def test_a_subclass_keeps_attributes_of_its_own_but_cannot_shadow_an_option():
    class Counting(fastrl.SARSA):
        def __init__(self, env):
            self.calls = 0
            super().__init__(env, discount=0.9)

    agent = Counting(fastrl.envs.cliff())
    agent.calls += 1
    assert agent.calls == 1
    for name in "epsilon", "learning_rate", "trace_decay", "seed", "discount", "env", "policy":
        with pytest.raises(AttributeError, match=f"{name}: cannot be set on a Counting"):
            setattr(agent, name, 1)
