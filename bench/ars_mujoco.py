"""Episodes that ARS takes to reach the thresholds of Mania, Guy and Recht on MuJoCo tasks.

A seed passes once its policy, without noise, averages the threshold over 10 episodes. As in the
paper, those are not counted. It needs `gymnasium[mujoco]`, and prints each seed as it ends.
"""

import argparse

import gymnasium

import fastrl

SWIMMER = {"step_size": 0.02, "noise": 0.01, "directions": 1}
CHEETAH = {"step_size": 0.02, "noise": 0.03, "directions": 32, "top": 4}
# The task, the settings, the threshold, and the episodes between evaluations.
ROWS = {
    "swimmer-v1": ("Swimmer-v5", SWIMMER | {"whiten": False}, 325, 20),
    "swimmer-v2": ("Swimmer-v5", SWIMMER, 325, 20),
    "cheetah-v2t": ("HalfCheetah-v5", CHEETAH, 3430, 64),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("row", choices=ROWS)
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--episodes", type=int, default=4000, help="after which a seed has failed")
parser.add_argument("--unpaired", action="store_true", help="seed every episode apart")
options = parser.parse_args()
task, settings, threshold, every = ROWS[options.row]

for seed in options.seeds:
    env = gymnasium.make(task)
    agent = fastrl.search.ARS(env, **settings, paired=not options.unpaired, seed=seed)
    passed = False
    while not passed and agent.episodes < options.episodes:
        agent.learn(episodes=every)
        promising = agent.evaluate(1, seed=agent.episodes)[0] >= 0.95 * threshold
        passed = promising and agent.evaluate(10).mean() >= threshold
    verdict = "passed" if passed else "failed"
    print(
        f"{options.row} seed {seed}: {verdict} at {agent.episodes} episodes,"
        f" return {agent.evaluate(10).mean():.0f}",
        flush=True,
    )
