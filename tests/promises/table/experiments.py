import numpy as np

import fastrl
from fastrl import experiments

from . import CHECKPOINTS, add, numbers
from .planning import MDP


def halve(seed, scale=1.0):
    return seed / 2


def scores(runs):
    return [run.results for run in runs]


LEARNING = {"learner": fastrl.QLearning, "env": MDP, "discount": 0.5, "time_limit": 4}
RESULTS = {"episode_returns": numbers(4), "episode_lengths": np.arange(1, 5)}
RUNS = experiments.Runs(experiments.Run(seed, {"rate": 0.5}, RESULTS, {}, 0) for seed in range(2))
SCORES, RESAMPLING = {"scores": numbers(5, 2)}, {"confidence": 0.75, "resamples": 9, "seed": 0}
RIVALS = SCORES | {"baseline": numbers(4, 2, seed=1)}

add("experiments.sweep", {"experiment": halve, "seeds": 2, "settings": {"scale": [1]}}, then=scores)
add(
    "experiments.train",
    LEARNING | {"seeds": np.arange(2), "steps": 20},
    then=scores,
    work="steps",
    fixed="discount time_limit",  # They are the learner's to refuse, and so fail each run.
)
add("experiments.load", {"folder": CHECKPOINTS / "sweep"}, then=scores, fixed="folder")
add("experiments.Runs", {"runs": list(RUNS)}, then=scores)
add("experiments.Runs.where", {"self": RUNS, "rate": 0.5}, then=scores)
add("experiments.Runs.groups", {"self": RUNS}, then=len)
add("experiments.Runs.stack", {"self": RUNS, "name": "episode_returns"})
add("experiments.Runs.curves", {"self": RUNS, "points": 2})
add("experiments.interquartile_mean", SCORES | {"axis": 0})
add("experiments.bootstrap_interval", SCORES | RESAMPLING)
add("experiments.probability_of_improvement", RIVALS)
add("experiments.improvement_interval", RIVALS | RESAMPLING)
