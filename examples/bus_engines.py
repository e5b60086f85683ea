"""Estimates the costs in Rust's model of bus-engine replacement, from simulated data.

Each month a manager keeps an engine, at a cost that grows with its mileage, or replaces it. With
logit shocks to those costs, `solve_soft` gives the probability of each choice. The costs that make
the observed choices likeliest are found by solving the model inside the optimiser (Rust, 1987,
"Optimal replacement of GMC bus engines"), whose estimates for group 4 are the true values here.
"""

import numpy as np
from scipy.optimize import minimize

import fastrl
from fastrl import planning

BINS, DISCOUNT, MONTHS = 90, 0.9999, 100_000  # A bin is 5,000 miles.
TRUE_COSTS = np.array([10.075, 2.293])  # Of replacing, and of a month's upkeep per 1,000 bins.
TRUE_WEAR = [0.3919, 0.5953, 0.0128]  # The probability of 0, 1 or 2 more bins in a month.


def buses(wear):
    """The transitions, still without rewards. Action 0 keeps the engine, and 1 replaces it."""
    mileage, replace, step = np.indices((BINS, 2, len(wear))).reshape(3, -1)
    after = np.minimum(np.where(replace, 0, mileage) + step, BINS - 1)
    return fastrl.MDP.from_transitions(mileage, replace, after, np.take(wear, step), 0, start=0)


def choice_probabilities(fleet, costs):
    replacing, upkeep = costs
    rewards = -np.stack([upkeep * np.arange(BINS) / 1000, np.full(BINS, replacing)], 1)
    return planning.solve_soft(fleet.with_rewards(rewards), discount=DISCOUNT).probabilities


def estimate(data):
    """The costs and their standard errors. The wear can be counted first, with no model."""
    steps = data.next_state - np.where(data.action, 0, data.state)
    fleet = buses(np.bincount(steps[data.state < BINS - 2]) / (data.state < BINS - 2).sum())
    counts = np.bincount(2 * data.state + data.action, minlength=2 * BINS)

    def log_probabilities(costs):
        return np.log(choice_probabilities(fleet, costs)).ravel()

    def loss(costs):
        return -counts @ log_probabilities(costs)

    costs = minimize(loss, [5, 5], method="Nelder-Mead").x
    nudges = 1e-4 * np.eye(2)
    scores = np.array([log_probabilities(costs + h) - log_probabilities(costs - h) for h in nudges])
    information = (scores / 2e-4 * counts) @ (scores / 2e-4).T
    return costs, np.sqrt(np.diag(np.linalg.inv(information)))


if __name__ == "__main__":
    fleet = buses(TRUE_WEAR)
    data = planning.simulate(fleet, choice_probabilities(fleet, TRUE_COSTS), MONTHS, seed=0)
    print(f"{data.action.sum()} replacements in {MONTHS:,} months")
    for name, true, cost, error in zip(
        ["replacement", "upkeep"], TRUE_COSTS, *estimate(data), strict=True
    ):
        print(f"{name}: {cost:.3f} +- {error:.3f}, true value {true}")
