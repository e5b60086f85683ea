"""Reads the table of one of Gymnasium's toy-text environments."""

from typing import Any


def read_gymnasium(env: Any) -> tuple[list[Any], dict[str, Any]]:
    """The columns of a toy-text environment's table, and its options for `from_transitions`."""
    inner = getattr(env, "unwrapped", env)
    if not hasattr(inner, "P"):
        raise TypeError(
            f"env: {type(inner).__name__} has no transition table P, as Gymnasium's toy-text "
            "environments do"
        )
    if getattr(inner, "fickle_passenger", False):
        raise ValueError("env: with fickle_passenger=True, Taxi's table P is not its true model")
    _refuse_altering_wrappers(env)

    def items(collection: Any) -> Any:
        return collection.items() if hasattr(collection, "items") else enumerate(collection)

    lines = [
        (state, action, successor, probability, reward, terminated)
        for state, actions in items(inner.P)
        for action, outcomes in items(actions)
        for probability, successor, reward, terminated in outcomes
    ]
    limits = (getattr(layer, "_max_episode_steps", None) for layer in _layers(env))
    options = {
        "num_states": len(inner.P),
        "start": getattr(inner, "initial_state_distrib", None),
        "time_limit": min(filter(None, limits), default=None),
    }
    return list(zip(*lines, strict=True)), options


def _layers(env: Any) -> list[Any]:
    return [env, *_layers(env.env)] if hasattr(env, "env") else [env]


def _refuse_altering_wrappers(env: Any) -> None:
    for layer in _layers(env):
        if {"RewardWrapper", "ActionWrapper"} & {base.__name__ for base in type(layer).__mro__}:
            raise ValueError(
                f"env: {type(layer).__name__} changes rewards or actions, which the table P does "
                "not show; pass env.unwrapped to solve the table as it is"
            )
