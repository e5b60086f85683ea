"""Finds the states whose total reward is infinite, and leaves a model of the rest.

A value is +inf if a policy can reach loops that gain on average, with no risk of loops that lose.
It is -inf if every policy runs that risk.
"""

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Floats
from fastrl._core.planning import Graph, Model
from fastrl.planning._accuracy import Rewards
from fastrl.planning._models import compiled
from fastrl.planning._models.tables import mask_of
from fastrl.planning._total_reward.gains import gains_of_components


def set_infinite_aside(
    model: Model, rewards: Rewards
) -> tuple[Model, Rewards, tuple[Floats, NDArray[np.int64]]]:
    """A model in which the infinite states stay put, its rewards, and `SolverCall.infinite`."""
    graph, state, every = Graph(model), compiled.pair_states(model), np.ones(model.pairs, bool)
    inside, component = graph.end_components(every)
    pays = np.isin(component, component[state[inside & (model.rewards > 0)]])
    gaining, level, chosen = pays, pays, compiled.first_pairs(model)
    if pays.any():
        best = gains_of_components(model, rewards, inside & pays[state], component, model.rewards)
        gaining, level = pays & (best.gains > best.errors), pays & (abs(best.gains) <= best.errors)
        chosen = np.where(gaining, best.chosen, chosen)

    idle = graph.end_components(model.rewards == 0)[1] >= 0
    sure = graph.sure_pairs(gaining | idle)
    losing, heading = ~mask_of(state[sure], model.states), graph.attract(sure, gaining, False)
    unbounded = heading >= 0
    undefined = (graph.attract(every, gaining | (level & losing), False) >= 0) & ~unbounded
    if undefined.any():
        raise ValueError(
            f"discount: at 1, the value of state {undefined.argmax()} is undefined, as both its "
            "gains and its losses can be infinite; use a discount below 1, or average_reward"
        )

    finite, origin = compiled.keep_pairs(model, sure & ~unbounded[state])
    values = np.select([unbounded, losing], [np.inf, -np.inf], 0.0)
    actions = compiled.actions_of(model, np.where(unbounded & ~gaining, heading, chosen))
    return finite, rewards.take(origin), (values, actions)
