"""Problems from operations research and from Sutton and Barto's Reinforcement Learning."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._base import checks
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


@checks.in_range("price, move_cost")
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
    cars = checks.integer("max_cars", max_cars, 0)
    reach = checks.integer("max_move", max_move, 0)
    require_memory(8.0 * (cars + 1) ** 4 + 64.0 * (cars + 1) ** 2 * reach, "car_rental")
    shapes = checks.array("requests", requests).shape, checks.array("returns", returns).shape
    if shapes != ((2,), (2,)):
        raise ValueError("requests and returns: each needs two means, one for each location")
    (first, first_rented), (second, second_rented) = (
        _rental_day(cars, checks.number("requests", out, 0), checks.number("returns", back, 0))
        for out, back in zip(requests, returns, strict=True)
    )
    price, move_cost = checks.number("price", price), checks.number("move_cost", move_cost)
    i, j = np.divmod(np.arange((cars + 1) ** 2)[:, None], cars + 1)
    move = np.arange(-reach, reach + 1)
    possible = (move <= i) & (-move <= j)
    i, j = (i - move).clip(0, cars), (j + move).clip(0, cars)
    profit = price * (first_rented[i] + second_rented[j]) - move_cost * abs(move)
    rewards = np.where(possible, profit, -np.inf)
    mdp = MDP(np.kron(first, second), rewards, row_of=np.where(possible, i * (cars + 1) + j, -1))
    mdp._shape = (cars + 1, cars + 1)
    return mdp


def gambler(*, goal: int = 100, heads: float = 0.4) -> MDP:
    """The gambler's problem (Sutton and Barto, example 4.3). The state is the capital.

    Action a stakes a, at least 1, on a coin. Reaching `goal` pays 1, so at discount 1 a value is
    the chance of getting there.
    """
    goal, heads = checks.integer("goal", goal, 2), checks.number("heads", heads, 0, 1)
    require_memory(100.0 * goal**2, "gambler")
    most = np.minimum(np.arange(goal), np.arange(goal, 0, -1))
    capital, stake = np.nonzero(np.arange(goal // 2) < most[:, None])
    capital, stake = np.repeat(capital, 2), np.repeat(stake + 1, 2)
    won = np.arange(len(stake)) % 2 == 0
    after = capital + np.where(won, stake, -stake)
    chance = np.where(won, heads, 1 - heads)
    return MDP.from_transitions(capital, stake, after, chance, after == goal, terminal=[0, goal])


def forest(
    *, ages: int = 3, wait_reward: float = 4, cut_reward: float = 2, fire: float = 0.1
) -> MDP:
    """Forest management, as in the MDP Toolbox. The state is the age; action 0 waits, 1 cuts.

    The oldest forest pays `wait_reward` or `cut_reward`, and cutting any other but the youngest
    pays 1. A cut, or a fire while waiting, takes the age back to 0.
    """
    ages, fire = checks.integer("ages", ages, 2), checks.number("fire", fire, 0, 1)
    require_memory(400.0 * ages, "forest")
    age, action = np.arange(ages), np.array([0, 0, 1])
    after = np.minimum(age + 1, ages - 1)[:, None] * [1, 0, 0]
    rewards = np.stack([np.zeros(ages), np.minimum(age, 1)], 1)
    rewards[-1, 0] = checks.number("wait_reward", wait_reward)
    rewards[-1, 1] = checks.number("cut_reward", cut_reward)
    columns = np.broadcast_arrays(
        age[:, None], action, after, [1 - fire, fire, 1], rewards[:, action]
    )
    return MDP.from_transitions(*(column.ravel() for column in columns), start=0)


@checks.in_range("price, unit_cost, order_cost, holding_cost")
def inventory(
    *,
    capacity: int = 100,
    max_order: int | None = None,
    demand: float = 10,
    price: float = 4,
    unit_cost: float = 2,
    order_cost: float = 20,
    holding_cost: float = 0.1,
) -> MDP:
    """Stock control with a fixed cost per order. The state is the stock, the action the order.

    An order must fit, and arrives at once. Then Poisson demand with mean `demand` takes what there
    is, and the rest of it is lost. `holding_cost` is paid on each unit stocked after the order.
    """
    from scipy.sparse import csr_array

    capacity = checks.integer("capacity", capacity, 0)
    orders = 1 + (capacity if max_order is None else checks.integer("max_order", max_order, 0))
    demand = checks.number("demand", demand, 0)
    price, unit_cost = checks.number("price", price), checks.number("unit_cost", unit_cost)
    order_cost = checks.number("order_cost", order_cost)
    holding_cost = checks.number("holding_cost", holding_cost)
    most = min(capacity, math.ceil(demand + 10 * math.sqrt(demand) + 20))  # Then under 1e-20.
    require_memory(64.0 * (capacity + 1) * (orders + most), "inventory")
    chances, level, order = _poisson_up_to(demand, most), np.arange(capacity + 1), np.arange(orders)
    sold = np.minimum(level[:, None], np.arange(most + 1))
    places = np.repeat(level, most + 1), (level[:, None] - sold).ravel()
    rows = csr_array((np.tile(chances, len(level)), places), (len(level),) * 2)

    stock = level[:, None] + order
    profit = (price * sold @ chances - holding_cost * level).take(stock, mode="clip")
    profit -= unit_cost * order + order_cost * (order > 0)
    return MDP(rows, np.where(stock <= capacity, profit, -np.inf), row_of=stock, start=0)


def random_mdp(num_states: int, num_actions: int, *, successors: int = 5, seed: Any = None) -> MDP:
    """Each pair has `successors` random next states, which may repeat, and a reward in [0, 1)."""
    from scipy.sparse import csr_array

    states = checks.integer("num_states", num_states, 1)
    actions = checks.integer("num_actions", num_actions, 1)
    successors, pairs = checks.integer("successors", successors, 1), states * actions
    require_memory(40.0 * pairs * successors, "random_mdp")
    rng = np.random.default_rng(checks.random_state(seed))
    chances = rng.dirichlet(np.ones(successors), pairs).ravel()
    columns = np.sort(rng.integers(0, states, (pairs, successors), np.int32)).ravel()
    rows = csr_array((chances, columns, np.arange(pairs + 1) * successors), (pairs, states))
    return MDP(rows, rng.random((states, actions)))
