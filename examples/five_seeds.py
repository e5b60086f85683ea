"""Run one learner on 100 seeds, split them into groups of five, and see how often groups "differ".

Every group is the same learner with the same settings, so each difference is a false one.
"""

import argparse
import itertools

import matplotlib.pyplot as plt
import numpy as np

import fastrl
from fastrl import experiments

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=100)
options = parser.parse_args()

runs = experiments.train(
    fastrl.search.ARS,
    "CartPole-v1",
    seeds=options.seeds,
    steps=3000,
    directions=2,
    measure=lambda agent: agent.evaluate(5).mean(),
)
scores = runs.stack("score")
whole = experiments.bootstrap_interval(scores)
print(f"The interquartile mean is {whole.estimate:.0f} ({whole.low:.0f} to {whole.high:.0f}).")

groups = scores[: len(scores) // 5 * 5].reshape(-1, 5)
means, errors = groups.mean(axis=1), groups.std(axis=1, ddof=1) / np.sqrt(5)
intervals = [experiments.bootstrap_interval(group, resamples=2000) for group in groups]
low, high = np.array([(interval.low, interval.high) for interval in intervals]).T
a, b = np.array(list(itertools.combinations(range(len(groups)), 2))).T
signs = {
    "one mean is 10% above the other": np.maximum(means[a] / means[b], means[b] / means[a]) > 1.1,
    "bars of one standard error do not overlap": abs(means[a] - means[b]) > errors[a] + errors[b],
    "95% bootstrap intervals do not overlap": (low[a] > high[b]) | (low[b] > high[a]),
}
print(f"The means of five seeds run from {means.min():.0f} to {means.max():.0f}.")
for sign, seen in signs.items():
    print(f"In {seen.mean():.0%} of {len(seen)} pairs of groups, {sign}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained", sharey=True)
best, worst = (runs[5 * group : 5 * group + 5] for group in (means.argmax(), means.argmin()))
curves = {"all seeds": runs, "the luckiest five": best, "the unluckiest five": worst}
experiments.plot_learning_curves(curves, points=8, ax=left)
order = means.argsort()
right.errorbar(range(1, len(groups) + 1), means[order], errors[order], fmt="o")
right.set(xlabel="groups of five seeds, sorted", ylabel="final score: mean and standard error")
right.set_xticks([])
figure.savefig("five_seeds.png")
print("Wrote five_seeds.png")
