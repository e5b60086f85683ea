"""What more threads gain on large jobs: python bench/scaling.py"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from models import dense, scattered
from test_riccati import plant
from timing import Call, least_seconds, on_threads

import fastrl


def jobs(rng: np.random.Generator) -> Iterator[tuple[str, Call]]:
    for name, make, states in ("dense", dense, 3000), ("random", scattered, 300_000):
        mdp = fastrl.MDP(*make(rng, states, 4))
        backup = partial(fastrl.bellman, mdp, rng.random(states), discount=0.99)
        yield f"`bellman`, {name}, {states:,} states", backup
    yield "`solve`, that random model", partial(fastrl.solve, mdp, discount=0.99)

    for n, count in (4, 16_384), (32, 256):
        batch = plant(n, n // 2, (count,))
        yield f"`solve_dare`, {count:,} of n = {n}", partial(fastrl.solve_dare, *batch)
    yield f"`solve_care`, {count:,} of n = {n}", partial(fastrl.solve_care, *batch)

    frames, zeros = rng.integers(256, size=(10_001, 28_224), dtype=np.uint8), np.zeros(10_000)
    buffer = fastrl.ReplayBuffer(10_000)
    buffer.extend(frames[:-1], zeros, zeros, frames[1:], zeros > 0, zeros > 0)
    yield "`sample(512)` of 28 kB observations", partial(buffer.sample, 512)

    rollouts = fastrl.search.Rollouts("Pendulum-v1", hidden=(16,))
    policies = rng.normal(size=(2048, rollouts.size))
    yield "`score`, 2,048 policies on Pendulum", partial(rollouts.score, policies, seed=0)

    for copies, batch_size in (8, 64), (512, 2048):
        agent = fastrl.deep.PPO(
            "Acrobot-v1", discount=0.99, num_envs=copies, batch_size=batch_size, seed=0
        )
        name = f"`PPO` on {copies} Acrobots, 16,384 steps in batches of {batch_size:,}"
        yield name, partial(agent.learn, 16_384)

    for width, batch_size, steps in (64, 100, 200), (256, 256, 20), (1024, 1024, 1):
        sizes = {"hidden": (width, width), "batch_size": batch_size, "learning_starts": 1000}
        sac = fastrl.deep.SAC("Pendulum-v1", discount=0.99, seed=0, **sizes).learn(1000)
        name = f"`SAC`, width {width:,}, batches of {batch_size:,}, {steps} step" + "s" * (
            steps > 1
        )
        yield name, partial(sac.learn, steps)


def main() -> None:
    counts = [2**power for power in range(fastrl.get_num_threads().bit_length())]
    print("| Job | One thread |", *(f"{count} |" for count in counts[1:]))
    print("|---" * (len(counts) + 1) + "|")
    for name, call in jobs(np.random.default_rng(0)):
        single, *others = least_seconds(*(on_threads(count, call) for count in counts), seconds=0.2)
        print(f"| {name} | {1e3 * single:.3g} ms |", *(f"{single / t:.1f}x |" for t in others))


if __name__ == "__main__":
    main()
