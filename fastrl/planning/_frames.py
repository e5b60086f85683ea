"""Results as pandas data frames, under the names of their states and actions."""

from collections.abc import Sequence
from typing import Any

from fastrl.planning._models.mdp import MDP


def frame_of(mdp: MDP | None, columns: dict[str, Any], probabilities: Any = None) -> Any:
    """A row for each state, with the `columns` and then any `probabilities` of the actions.

    A column "action" gets the actions' names, and none in a terminal state. A result from an old
    pickle has no `mdp`, and keeps its numbers.
    """
    import pandas as pd

    if mdp is None:
        return pd.DataFrame(columns).rename_axis("state")
    frame = pd.DataFrame(columns, index_of(mdp))
    if "action" in columns and not isinstance(mdp.actions, range):
        frame["action"] = names_of(mdp.actions, columns["action"])
        if mdp._terminal is not None:
            frame["action"] = frame["action"].mask(mdp._terminal.mask)
    if probabilities is None:
        return frame
    by_action = pd.DataFrame(probabilities, frame.index, pd.Index(mdp.actions, tupleize_cols=False))
    return pd.concat([frame, by_action], axis=1) if columns else by_action


def names_of(actions: Sequence[Any], policy: Any) -> Any:
    import pandas as pd

    return pd.Series(actions).array[policy]


def index_of(mdp: MDP) -> Any:
    """The states, with a level for each of their items if they are tuples of one length."""
    import pandas as pd

    if len(mdp.shape) > 1:
        return pd.MultiIndex.from_product(map(range, mdp.shape), names=mdp._axes)
    states = mdp.states
    width = len(states[0]) if isinstance(states[0], tuple) else 0
    if width > 1 and all(isinstance(state, tuple) and len(state) == width for state in states):
        return pd.MultiIndex.from_tuples(states, names=getattr(states[0], "_fields", None))
    return pd.Index(states, name="state", tupleize_cols=False)
