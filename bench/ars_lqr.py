"""ARS beside the model-based loop on the LQR of Mania, Guy and Recht, by the steps each has used.

Both run episodes of 300 steps, and are judged by their gain's exact average cost.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import fastrl

A = 1.01 * np.eye(3) + 0.01 * (np.eye(3, k=1) + np.eye(3, k=-1))
B, Q, R = np.eye(3), np.eye(3) / 1000, np.eye(3)
STEPS = {"model-based": np.geomspace(100, 10**4, 5), "ARS": np.geomspace(10**4, 10**7, 7)}


def reset(x, rng):
    x[0], x[1], x[2] = rng.standard_normal(), rng.standard_normal(), rng.standard_normal()


def step(x, u, rng):
    a, b, c, cost = x[0], x[1], x[2], 0.0
    for i in range(3):
        cost += Q[i, i] * x[i] ** 2 + u[i] ** 2
        x[i] = A[i, 0] * a + A[i, 1] * b + A[i, 2] * c + u[i] + rng.standard_normal()
    return -cost, False


def gains(seed, method):
    if method == "ARS":
        size = fastrl.schedules.exponential(0.005, 0.0001, steps=3 * 10**6)
        agent = fastrl.search.ARS(env, step_size=size, noise=0.005, whiten=False, seed=seed)
        more = np.diff(STEPS[method].round(), prepend=0)
        return [-agent.learn(steps).parameters.reshape(3, 3) for steps in more]
    agent = fastrl.control.ModelBasedLQR(env, Q, R, discount=1, update_every=10, seed=seed)
    return [agent.learn(round(steps) - agent.steps).gain for steps in STEPS[method]]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=20)
options = parser.parse_args()
space = fastrl.envs.Box(-np.inf, np.inf, 3)
env = fastrl.envs.from_functions(reset, step, observations=space, actions=space, time_limit=300)
best = np.trace(fastrl.solve_dare(A, B, Q, R))

figure, ax = plt.subplots(layout="constrained")
for method, steps in STEPS.items():
    runs = fastrl.experiments.sweep(gains, seeds=options.seeds, settings=[{"method": method}])
    costs = fastrl.control.gain_cost(A, B, Q, R, gain=runs.stack(), errors="nan").trace(0, -2, -1)
    excess = np.nan_to_num(costs / best - 1, nan=np.inf)
    low, median, high = np.quantile(excess, [0.25, 0.5, 0.75], axis=0, method="nearest")
    for count, stable, middle in zip(steps, np.isfinite(excess).mean(0), median, strict=True):
        print(f"{method:12} {count:12,.0f} steps: {stable:4.0%} stable, median excess {middle:.2%}")
    ax.loglog(steps, median, "o-", label=method)
    ax.fill_between(steps, low, high, alpha=0.25)
ax.set(xlabel="steps", ylabel="cost / best cost - 1: median and quartiles")
ax.legend()
figure.savefig("ars_lqr.png")
