"""Atari games, through Gymnasium's own wrappers."""

from typing import Any


def make_atari(game: str, **make_keywords: Any) -> Any:
    """Make an Atari game as Mnih and others (2015) prepared it. It needs the extra `atari`.

    Args:
        game: Its name in the Arcade Learning Environment, such as "Pong".
        **make_keywords: More keywords for `gymnasium.make`, whose default is sticky actions.

    Returns:
        A Gymnasium environment. A step is 4 frames, and an observation is the last 4 screens in
        grey, as uint8 (4, 84, 84).

    Example:
        >>> make_atari("Pong").observation_space.shape
        (4, 84, 84)
    """
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # Or it prints a banner.
    gymnasium.register_envs(ale_py)
    env = gymnasium.make(f"ALE/{game}-v5", frameskip=1, **make_keywords)
    return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env), 4)
