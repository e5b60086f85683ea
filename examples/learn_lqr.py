"""Learn a regulator from data, and plot its cost against the samples used.

The plant is the LQR of Mania, Guy and Recht's paper on augmented random search: three slightly
unstable states, unit noise, and inputs that cost a thousand times more than states.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import fastrl

A = 1.01 * np.eye(3) + 0.01 * (np.eye(3, k=1) + np.eye(3, k=-1))
B, Q, R = np.eye(3), np.eye(3) / 1000, np.eye(3)


def reset(state, rng):
    for i in range(3):
        state[i] = rng.standard_normal()


def step(state, action, rng):
    x, cost = (state[0], state[1], state[2]), 0.0
    for i in range(3):
        state[i] = rng.standard_normal()
        for j in range(3):
            state[i] += A[i, j] * x[j] + B[i, j] * action[j]
            cost += x[i] * Q[i, j] * x[j] + action[i] * R[i, j] * action[j]
    return -cost, False


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--samples", type=int, default=2000)
options = parser.parse_args()

space = fastrl.envs.Box(-np.inf, np.inf, 3)
env = fastrl.envs.from_functions(reset, step, observations=space, actions=space, time_limit=300)
samples = np.unique(np.geomspace(20, options.samples, 15).round(-1).astype(int))
gains = np.empty((options.seeds, len(samples), 3, 3))
for seed in range(options.seeds):
    agent = fastrl.control.ModelBasedLQR(env, Q, R, discount=1, update_every=10, seed=seed)
    for i, count in enumerate(samples):
        gains[seed, i] = agent.learn(count - agent.steps).gain

# Under unit noise, the average cost of a step is the trace of the cost to go.
best = np.trace(fastrl.solve_dare(A, B, Q, R))
costs = fastrl.control.gain_cost(A, B, Q, R, gain=gains, errors="nan").trace(0, -2, -1)
excess = np.nan_to_num(costs / best - 1, nan=np.inf)
low, median, high = np.quantile(excess, [0.25, 0.5, 0.75], axis=0, method="nearest")
print(f"The best average cost is {best:.6f}.")
print(f"After {samples[-1]} samples, the median controller costs {median[-1]:.2%} more.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharex=True)
left.loglog(samples, median, "o-", label=f"median of {options.seeds} seeds")
left.fill_between(samples, low, high, alpha=0.25, label="quartiles")
left.set(xlabel="samples", ylabel="cost / best cost - 1")
left.legend()
right.plot(samples, np.isfinite(excess).mean(0), "o-")
right.set(xlabel="samples", ylabel="share of controllers that stabilise", ylim=(0, 1.05))
figure.savefig("learn_lqr.png")
print("Wrote learn_lqr.png")
