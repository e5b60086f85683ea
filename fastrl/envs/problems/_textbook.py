"""Problems from operations research and from Sutton and Barto's Reinforcement Learning."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from fastrl import _checks
from fastrl._core import require_memory
from fastrl.planning import MDP

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _poisson_up_to(mean: float, most: int) -> NDArray[np.float64]:
    """The distribution of min(N, most) for a Poisson N, (most + 1,)."""
    logs = [k * math.log(mean) - mean - math.lgamma(k + 1) for k in range(most)] if mean else []
    chances = np.exp(logs) if mean else np.eye(1, most)[0]
    return np.append(chances, max(0.0, 1 - chances.sum()))


def _rental_day(
    cars: int, requests: float, returns: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each morning's count of cars: the evening's distribution, and the mean number rented."""
    after_renting, after_returns = np.zeros((2, cars + 1, cars + 1))
    for count in range(cars + 1):
        after_renting[count, : count + 1] = _poisson_up_to(requests, count)[::-1]
        after_returns[count, count:] = _poisson_up_to(returns, cars - count)
    counts = np.arange(cars + 1)
    return after_renting @ after_returns, counts - after_renting @ counts


def car_rental(
    *,
    max_cars: int = 20,
    max_move: int = 5,
    requests: tuple[float, float] = (3, 4),
    returns: tuple[float, float] = (3, 2),
    price: float = 10,
    move_cost: float = 2,
) -> MDP:
    """Jack's car rental (Sutton and Barto, example 4.2), with the full Poisson tails.

    State i * (max_cars + 1) + j has i cars at the first location and j at the second. Action a
    moves a - max_move cars overnight from the first to the second, if they are there to move.
    """
    cars = _checks.integer("max_cars", max_cars, 0)
    reach = _checks.integer("max_move", max_move, 0)
    require_memory(8.0 * (cars + 1) ** 4 + 64.0 * (cars + 1) ** 2 * reach, "car_rental")
    (first, first_rented), (second, second_rented) = (
        _rental_day(cars, _checks.number("requests", out, 0), _checks.number("returns", back, 0))
        for out, back in zip(requests, returns, strict=True)
    )
    i, j = np.divmod(np.arange((cars + 1) ** 2)[:, None], cars + 1)
    move = np.arange(-reach, reach + 1)
    possible = (move <= i) & (-move <= j)
    i, j = (i - move).clip(0, cars), (j + move).clip(0, cars)
    profit = price * (first_rented[i] + second_rented[j]) - move_cost * abs(move)
    rewards = np.where(possible, profit, -np.inf)
    return MDP(np.kron(first, second), rewards, row_of=i * (cars + 1) + j)
