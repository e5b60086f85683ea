"""Atari games, through Gymnasium's own wrappers or ale-py's vector environment."""

from typing import Any

from fastrl._base import checks


def make_atari(game: str, *, num_envs: int | None = None, **make_keywords: Any) -> Any:
    """Make an Atari game as Mnih and others (2015) prepared it. It needs the extra `atari`.

    Args:
        game: Its name in the Arcade Learning Environment, such as "Pong".
        num_envs: Make ale-py's vector environment of this many copies, which steps them on threads.
        **make_keywords: More keywords for `gymnasium.make`, or for `make_vec`. Actions are sticky
            unless `repeat_action_probability` is 0.

    Returns:
        A Gymnasium environment. A step is 4 frames, and an observation is the last 4 screens in
        grey, as uint8 (4, 84, 84). Rewards are the game's own points.

    Example:
        >>> make_atari("Pong").observation_space.shape
        (4, 84, 84)
    """
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # Or it prints a banner.
    gymnasium.register_envs(ale_py)
    name = f"ALE/{game}-v5"
    if num_envs is not None:
        as_one_copy: dict[str, Any] = {"reward_clipping": False, "use_fire_reset": False}
        count = checks.integer("num_envs", num_envs, 1)
        return gymnasium.make_vec(name, count, **as_one_copy | make_keywords)
    env = gymnasium.make(name, frameskip=1, **make_keywords)
    return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env), 4)
