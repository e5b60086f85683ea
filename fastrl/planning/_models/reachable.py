"""Lists the outcomes of every state that a plain Python function can reach from a start."""

import reprlib
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

from fastrl._base import checks
from fastrl.planning._models.names import COLUMNS
from fastrl.planning._models.tables import require_room


class _Fields(dict[str, Any]):
    """A dict of params, which reads as in compiled code: `params.name` or `params["name"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"params: has no {name!r}") from None


def explore(
    function: Callable[..., Any],
    start: Any,
    actions: Any,
    num_actions: Any,
    params: Any,
    max_states: int,
) -> dict[str, Any]:
    """Search breadth first, and return what is found as arguments for `MDP.from_transitions`."""
    if start is None:
        raise TypeError("shape: is missing; give it, or a start from which to find the states")
    if not callable(function):
        raise TypeError(f"function: must be callable, not {type(function).__name__}")
    max_states = checks.integer("max_states", max_states, 1)
    takes_params = params is not None and len(signature(function).parameters) > 2
    extra = [_Fields(params) if isinstance(params, Mapping) else params] * takes_params
    if actions is None:
        count = checks.integer("num_actions", num_actions, 1)
        require_room(f"num_actions: a state with {count} pairs", count)
        actions = range(count)
    fixed = None if callable(actions) else list(actions)

    try:
        queue = list(start) if isinstance(start, Mapping) else list({start})
    except TypeError:
        raise TypeError("start: must be a state, or a dict of states and probabilities") from None
    seen = set(queue)
    lines: list[tuple[Any, ...]] = []
    for state in queue:
        before = len(lines)
        for action in actions(state) if fixed is None else fixed:
            try:
                for line in _lines(state, action, function(state, action, *extra)):
                    lines.append(line)
                    if (successor := line[2]) not in seen and not line[5]:
                        seen.add(successor)
                        queue.append(successor)
            except Exception as error:
                error.add_note(f"function: this came from state {state!r}, action {action!r}")
                raise
        if len(lines) == before:
            raise ValueError(
                f"function: state {state!r} has no allowed action; give it one, or make each "
                "outcome that leads there terminate"
            )
        if len(queue) > max_states:
            raise ValueError(
                f"max_states: over {max_states} states can be reached, such as "
                f"{reprlib.repr(queue[-1])}; bound the states, or raise the limit"
            )
    return dict(zip(COLUMNS, zip(*lines, strict=True), strict=True)) | {
        "states": list(dict.fromkeys([*queue, *(line[2] for line in lines if line[5])])),
        "actions": fixed or list(dict.fromkeys(line[1] for line in lines)),
    }


def _lines(state: Any, action: Any, given: Any) -> list[tuple[Any, ...]]:
    """What the function gave for a pair, as lines of a table. A forbidden pair has none."""
    is_single = isinstance(given, tuple) and given and not isinstance(given[0], tuple | list)
    lines = []
    for outcome in [given] if is_single else given or ():
        if not isinstance(outcome, tuple | list) or len(outcome) not in (3, 4):
            raise TypeError(
                "function: must yield or return outcomes (probability, next state, reward), with "
                f"terminated as a fourth item or not, but gave {reprlib.repr(outcome)}"
            )
        probability, successor, reward, terminated = (*outcome, False)[:4]
        successor = state if terminated and successor is None else successor
        if probability != 0:
            if reward == -float("inf"):
                return []
            lines.append((state, action, successor, probability, reward, terminated))
    return lines
