"""Problems from operations research and from Sutton and Barto's Reinforcement Learning."""

import math
from typing import Any

import numpy as np

from fastrl._base import checks, memory
from fastrl._base.arrays import Floats
from fastrl.planning import MDP
from fastrl.planning.internal import require_room


def _poisson_up_to(mean: float, most: int) -> Floats:
    """The distribution of min(N, most) for a Poisson N, (most + 1,)."""
    logs = [k * math.log(mean) - mean - math.lgamma(k + 1) for k in range(most)] if mean else []
    probabilities = np.exp(logs) if mean else np.eye(1, most)[0]
    return np.append(probabilities, max(0.0, 1 - probabilities.sum()))


def _rental_day(cars: int, requests: float, returns: float) -> tuple[Floats, Floats]:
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
    """Build Jack's car rental (Sutton and Barto, example 4.2), with the full Poisson tails.

    State i * (max_cars + 1) + j has i cars at the first location and j at the second. Action a
    moves a - max_move cars overnight from the first to the second, if they are there to move.

    Args:
        max_cars: The most that a location holds.
        max_move: The most that can be moved in a night.
        requests: The mean number of requests a day at each location.
        returns: The mean number of returns a day at each location.
        price: What a rental pays.
        move_cost: What moving one car costs.

    Returns:
        The model, whose `shape` is (max_cars + 1, max_cars + 1).

    Example:
        >>> float(fastrl.solve(car_rental(), discount=0.9).values[0].round(3))
        421.414
    """
    cars = checks.integer("max_cars", max_cars, 0)
    reach = checks.integer("max_move", max_move, 0)
    states = (cars + 1) ** 2
    rows = memory.zeros("car_rental", (cars + 1,) * 4)
    require_room("car_rental", states * (2 * reach + 1))
    shapes = checks.array("requests", requests).shape, checks.array("returns", returns).shape
    if shapes != ((2,), (2,)):
        raise ValueError("requests and returns: each needs two means, one for each location")
    (first, first_rented), (second, second_rented) = (
        _rental_day(cars, checks.number("requests", out, 0), checks.number("returns", back, 0))
        for out, back in zip(requests, returns, strict=True)
    )
    price, move_cost = checks.number("price", price), checks.number("move_cost", move_cost)
    i, j = np.divmod(np.arange(states)[:, None], cars + 1)
    move = np.arange(-reach, reach + 1)
    possible = (move <= i) & (-move <= j)
    i, j = (i - move).clip(0, cars), (j + move).clip(0, cars)
    profit = price * (first_rented[i] + second_rented[j]) - move_cost * abs(move)
    rewards = np.where(possible, profit, -np.inf)
    np.multiply(first[:, None, :, None], second[None, :, None, :], out=rows)
    row_of = np.where(possible, i * (cars + 1) + j, -1)
    mdp = MDP(rows.reshape(states, states), rewards, row_of=row_of)
    mdp._shape = (cars + 1, cars + 1)
    return mdp


def gambler(*, goal: int = 100, heads: float = 0.4) -> MDP:
    """Build the gambler's problem (Sutton and Barto, example 4.3).

    The state is the capital, and action a stakes a, at least 1, on a coin. Reaching `goal` pays 1,
    so at discount 1 a value is the probability of getting there.

    Args:
        goal: The capital that wins.
        heads: The probability of winning a stake.

    Returns:
        The model, with goal + 1 states.

    Example:
        >>> fastrl.solve(gambler(), discount=1).values[[25, 50, 75]].round(6).tolist()
        [0.16, 0.4, 0.64]
    """
    goal, heads = checks.integer("goal", goal, 2), checks.number("heads", heads, 0, 1)
    require_room("gambler", goal**2 // 2, goal**2)
    most = np.minimum(np.arange(goal), np.arange(goal, 0, -1))
    capital, stake = np.nonzero(np.arange(goal // 2) < most[:, None])
    capital, stake = np.repeat(capital, 2), np.repeat(stake + 1, 2)
    won = np.arange(len(stake)) % 2 == 0
    after = capital + np.where(won, stake, -stake)
    lines = capital, stake, after, np.where(won, heads, 1 - heads), after == goal
    return MDP.from_transitions(*lines, terminal=[0, goal])


def forest(
    *, ages: int = 3, wait_reward: float = 4, cut_reward: float = 2, fire: float = 0.1
) -> MDP:
    """Build the forest management problem of the MDP Toolbox.

    The state is the age. Action 0 waits and 1 cuts. A cut, or a fire while waiting, takes the age
    back to 0.

    Args:
        ages: The number of states.
        wait_reward: What the oldest forest pays if it is left.
        cut_reward: What it pays if it is cut. Cutting any other but the youngest pays 1.
        fire: The probability of a fire in a step.

    Returns:
        The model, which starts at age 0.

    Example:
        >>> forest().rewards.tolist()
        [[0.0, 0.0], [0.0, 1.0], [4.0, 2.0]]
    """
    ages, fire = checks.integer("ages", ages, 2), checks.number("fire", fire, 0, 1)
    require_room("forest", 2 * ages, 3 * ages)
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
    """Build a stock control problem. The state is the stock, and the action the order.

    An order must fit, and arrives at once. Then Poisson demand takes what there is, and the rest of
    the demand is lost.

    Args:
        capacity: The most units in stock.
        max_order: The largest order. By default, `capacity`.
        demand: The mean demand in a step.
        price: What a unit sells for.
        unit_cost: What a unit costs to order.
        order_cost: The fixed cost of placing any order.
        holding_cost: Paid on each unit in stock after the order.

    Returns:
        The model, which starts with no stock.

    Example:
        >>> orders = fastrl.solve(inventory(), discount=0.99).policy
        >>> bool(orders[0] > 0), int(orders[50])
        (True, 0)
    """
    from scipy.sparse import csr_array

    capacity = checks.integer("capacity", capacity, 0)
    orders = 1 + (capacity if max_order is None else checks.integer("max_order", max_order, 0))
    demand = checks.number("demand", demand, 0)
    price, unit_cost = checks.number("price", price), checks.number("unit_cost", unit_cost)
    order_cost = checks.number("order_cost", order_cost)
    holding_cost = checks.number("holding_cost", holding_cost)
    # A larger demand than this has a probability under 1e-20.
    most = min(capacity, math.ceil(demand + 10 * math.sqrt(demand) + 20))
    require_room("inventory", (capacity + 1) * orders, (capacity + 1) * most)
    probabilities = _poisson_up_to(demand, most)
    level, order = np.arange(capacity + 1), np.arange(orders)
    sold = np.minimum(level[:, None], np.arange(most + 1))
    places = np.repeat(level, most + 1), (level[:, None] - sold).ravel()
    rows = csr_array((np.tile(probabilities, len(level)), places), (len(level),) * 2)

    stock = level[:, None] + order
    profit = (price * sold @ probabilities - holding_cost * level).take(stock, mode="clip")
    profit -= unit_cost * order + order_cost * (order > 0)
    return MDP(rows, np.where(stock <= capacity, profit, -np.inf), row_of=stock, start=0)


def random_mdp(num_states: int, num_actions: int, *, successors: int = 5, seed: Any = None) -> MDP:
    """Draw a sparse model with random successors, and rewards from 0 to 1.

    Args:
        num_states: S.
        num_actions: A.
        successors: The next states of each pair, which may repeat.
        seed: An integer or a `numpy.random.SeedSequence`. By default, a fresh one.

    Returns:
        The model.

    Example:
        >>> random_mdp(1000, 4, seed=0)
        MDP(1000 states, 4 actions)
    """
    from scipy.sparse import csr_array

    states = checks.integer("num_states", num_states, 1)
    actions = checks.integer("num_actions", num_actions, 1)
    successors, pairs = checks.integer("successors", successors, 1), states * actions
    require_room("random_mdp", pairs, pairs * successors)
    rng = np.random.default_rng(checks.random_state(seed))
    probabilities = rng.dirichlet(np.ones(successors), pairs).ravel()
    columns = np.sort(rng.integers(0, states, (pairs, successors), np.int32)).ravel()
    rows = csr_array((probabilities, columns, np.arange(pairs + 1) * successors), (pairs, states))
    return MDP(rows, rng.random((states, actions)))
