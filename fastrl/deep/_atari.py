"""Atari games, through Gymnasium's own wrappers."""

from typing import Any


def make_atari(game: str, **options: Any) -> Any:
    """A Gymnasium environment of a game such as "Pong", as Mnih and others (2015) prepared it.

    A step is 4 frames, and an observation is the last 4 screens in grey, as uint8 (4, 84, 84).
    `options` go to `gymnasium.make`, whose default is sticky actions. Needs the extra `atari`.
    """
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # Or it prints a banner.
    gymnasium.register_envs(ale_py)
    env = gymnasium.make(f"ALE/{game}-v5", frameskip=1, **options)
    return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env), 4)
