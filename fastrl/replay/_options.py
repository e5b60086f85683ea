"""A buffer's options: checked once, and saved with it."""

from dataclasses import dataclass
from typing import Any

from fastrl._base import checks, memory
from fastrl.replay.autoreset import autoreset_mode_of, mode_name

_RESETS = "announced", "inferred", None


@dataclass
class Options:
    """Checkpoints hold these fields by name, and csrc/bindings/replay.cpp reads them so."""

    capacity: int
    n_step: int
    discount: float | None
    frame_stack: int | None
    stack_axis: int | None
    num_envs: int | None
    autoreset_mode: str
    priority: tuple[float, float] | None  # alpha and epsilon
    resets: str | None = None

    def __post_init__(self) -> None:
        self.capacity = checks.integer("capacity", self.capacity, 1)
        # The rows' size may be unknown until the first step, so refuse a hopeless capacity now.
        memory.require("capacity: a buffer of this size", 8.0 * self.capacity)
        self.n_step = checks.integer("n_step", self.n_step, 1)
        if self.discount is not None:
            self.discount = checks.number("discount", self.discount, 0, 1)
        elif self.n_step > 1:
            raise ValueError("n_step: above 1 needs discount=")
        if self.frame_stack is not None:
            self.frame_stack = checks.integer("frame_stack", self.frame_stack, 1)
        if self.stack_axis is not None:
            self.stack_axis = checks.integer("stack_axis", self.stack_axis)
            if self.frame_stack is None:
                raise ValueError("stack_axis: needs frame_stack=")
        if self.num_envs is not None:
            self.num_envs = checks.integer("num_envs", self.num_envs, 1)
            checks.integer("capacity", self.capacity, self.num_envs)
        self.autoreset_mode = _mode(self.autoreset_mode)
        if not isinstance(self.resets, str | None) or self.resets not in _RESETS:
            raise ValueError(f"resets: must be one of {_RESETS}, not {self.resets!r}")
        if self.priority is not None:
            alpha, epsilon = self.priority
            self.priority = checks.number("alpha", alpha, 0), checks.number("epsilon", epsilon, 0)


def vector_settings(env: Any, num_envs: int | None, mode: Any) -> tuple[int | None, str]:
    """The number of environments and their autoreset mode, from `env` or as named."""
    if env is not None:
        own_count = getattr(env, "num_envs", None)
        if num_envs not in (None, own_count):
            raise ValueError(f"num_envs: is {num_envs}, but the environment's is {own_count}")
        num_envs = own_count
        own_mode = autoreset_mode_of(env)
        if mode is None:
            mode = own_mode
        elif own_mode is not None and _mode(mode) not in (_mode(own_mode), "all_real"):
            raise ValueError(f"autoreset_mode: is {mode!r}, but the environment's is {own_mode}")
    if mode is None and num_envs is not None:
        raise ValueError(
            "autoreset_mode: vector environments differ in how they reset, so pass an env= that "
            "states its mode, or name it: 'next_step', 'same_step', 'disabled', or 'all_real' if "
            "every row is a transition with its true next_obs"
        )
    return num_envs, "all_real" if mode is None else _mode(mode)


def _mode(mode: Any) -> str:
    return mode_name(mode, "all_real")
