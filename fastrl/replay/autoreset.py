"""Gymnasium's autoreset modes, for the buffers and for fastrl.envs. It is not for users."""

from typing import Any

# Gymnasium's name for each mode, and ours.
MODES = {"NextStep": "next_step", "SameStep": "same_step", "Disabled": "disabled"}


def autoreset_mode_of(env: Any) -> Any:
    """The mode that an environment states, or None."""
    # Some Gymnasium versions share one metadata dict between environments of different modes.
    if (mode := getattr(getattr(env, "unwrapped", env), "autoreset_mode", None)) is not None:
        return mode
    if getattr(env, "num_envs", None) is not None:
        return getattr(env, "metadata", {}).get("autoreset_mode")
    # Gymnasium's Autoreset wrapper states no mode, and has an attribute of this name.
    wrapped = hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("autoreset")
    return "next_step" if wrapped else None


def mode_name(mode: Any, *others: str) -> str:
    """Our name for a mode, which may also be one of `others`."""
    name, ours = getattr(mode, "value", mode), [*MODES.values(), *others]
    if not isinstance(name, str) or (name := MODES.get(name, name)) not in ours:
        raise ValueError(
            f"autoreset_mode: must be {', '.join(map(repr, ours))} or a Gymnasium AutoresetMode,"
            f" not {mode!r}"
        )
    return name
