"""The textbooks' grid worlds."""

from fastrl.planning.internal import GridWorld as GridWorld  # Old pickles look for it here.


def four_by_three(
    *, step_reward: float = -0.04, slip: float = 0.2, time_limit: int | None = None
) -> GridWorld:
    """Build the 4x3 world of Russell and Norvig, whose exits are worth +1 and -1.

    Args:
        step_reward: For each step from an open cell.
        slip: The probability of moving at a right angle instead, half of it to each side.
        time_limit: The steps after which a simulated episode is truncated.

    Returns:
        The world, with 12 states.

    Example:
        >>> print(fastrl.solve(four_by_three(), discount=1))
        → → → +
        ↑ # ↑ -
        ↑ ← ← ←
    """
    layout, exits = ["...+", ".#.-", "S..."], {"+": 1, "-": -1}
    return GridWorld(layout, exits=exits, step_reward=step_reward, slip=slip, time_limit=time_limit)


def cliff(*, slip: float = 0, time_limit: int | None = None) -> GridWorld:
    """Build cliff walking (Sutton and Barto, example 6.6), numbered as in Gymnasium.

    Args:
        slip: The probability of moving at a right angle instead, half of it to each side.
        time_limit: The steps after which a simulated episode is truncated.

    Returns:
        The world, with 48 states. A step costs 1, and a fall costs 100 and leads back to the start.

    Example:
        >>> world = cliff()
        >>> round(float(world.start @ fastrl.solve(world, discount=1).values), 6)
        -13.0
    """
    layout = ["." * 12] * 3 + ["S" + "C" * 10 + "G"]
    return GridWorld(layout, traps={"C": -100}, slip=slip, time_limit=time_limit)
