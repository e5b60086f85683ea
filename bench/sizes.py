"""Looks for cliffs where the kernels change their method: python bench/sizes.py [kernel ...]

Prints each kernel's worst size beside its NumPy reference, and beside itself on one thread. The
exit status is 1 if any size is more than 10% slower than either.
"""

import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from models import dense, scattered
from test_riccati import plant
from timing import Call, least_seconds, on_threads

import fastrl
from fastrl import reference

Cases = Iterator[tuple[str, Call, Call]]  # The size, fastrl's call and the reference's.
FLOOR = 1 / 1.1
ACTIONS = [1, 2, 3, 5, 7, 9, 17, 33]
BATCHES = sorted({2**power + odd for power in range(13) for odd in (-1, 0, 1)} - {0, 4097})


def bellman(rng: np.random.Generator) -> Cases:
    for make, counts in [
        (dense, [1, 3, 10, 33, 64, 100, 200, 450, 1000]),
        (scattered, [1, 10, 100, 300, 1000, 3000, 10_000, 30_000]),
    ]:
        for states in counts:
            for actions in ACTIONS:
                (P, R), values = make(rng, states, actions), rng.random(states)
                yield (
                    f"{make.__name__}, {states} states, {actions} actions",
                    partial(fastrl.bellman, fastrl.MDP(P, R), values, discount=0.99),
                    partial(reference.bellman, P, R, values, discount=0.99),
                )


def q_update(rng: np.random.Generator) -> Cases:
    for actions in ACTIONS:
        for count in BATCHES[::3]:
            (s, following), a = (
                rng.integers(500, size=(2, count)),
                rng.integers(actions, size=count),
            )
            given = rng.random((500, actions)), s, a, rng.random(count), following, s < 5
            sides = fastrl.q_update, reference.q_update
            calls = (partial(side, *given, learning_rate=0.1, discount=0.99) for side in sides)
            yield f"{actions} actions, batch {count}", *calls


def sample(rng: np.random.Generator) -> Cases:
    for width, capacity in [(1, 100_000), (17, 100_000), (376, 20_000), (7056, 1000)]:
        obs, zeros = rng.random((capacity + 1, width), np.float32), np.zeros(capacity)
        buffers = fastrl.ReplayBuffer(capacity), reference.ReplayBuffer(capacity)
        for buffer in buffers:
            buffer.extend(obs[:-1], zeros, zeros, obs[1:], zeros > 0, zeros > 0)
        for count in BATCHES:
            yield f"{width} floats, batch {count}", *(partial(b.sample, count) for b in buffers)


def solve_dare(_: np.random.Generator) -> Cases:
    sides = fastrl.solve_dare, reference.solve_dare
    for n in range(1, 201):
        yield f"n = {n}", *(partial(side, *plant(n, max(1, n // 4))) for side in sides)
    for n in [1, 3, 4, 7, 12]:
        for count in BATCHES:
            problems = plant(n, max(1, n // 2), (count,))
            yield f"n = {n}, batch {count}", *(partial(side, *problems) for side in sides)


def gains(threads: int, ours: Call, theirs: Call, rounds: int) -> tuple[float, float]:
    """Over the reference, and over one thread."""
    time_in_turn = partial(least_seconds, rounds=rounds, seconds=0.002)
    time.sleep(rounds / 50)  # BLAS's threads spin on after a call, and would share the cores.
    threaded, single = time_in_turn(on_threads(threads, ours), on_threads(1, ours))
    (numpy,) = time_in_turn(theirs)
    return numpy / threaded, single / threaded


def main(names: list[str]) -> bool:
    threads, passed = fastrl.get_num_threads(), True
    print("| Kernel | Sizes | Least gain over NumPy | Least gain from threads |\n|---|---|---|---|")
    for kernel in [bellman, q_update, sample, solve_dare]:
        if names and kernel.__name__ not in names:
            continue
        found = {}
        for size, *calls in kernel(np.random.default_rng(0)):
            found[size] = gains(threads, *calls, rounds=2)
            if min(found[size]) < 0.95:  # Most often noise, so take the median of a longer look.
                found[size] = np.median([gains(threads, *calls, rounds=15) for _ in range(3)], 0)
        worst = [min((pair[side], size) for size, pair in found.items()) for side in (0, 1)]
        cells = " | ".join(f"{gain:.2f}x ({size})" for gain, size in worst)
        print(f"| `{kernel.__name__}` | {len(found)} | {cells} |", flush=True)
        for size, pair in found.items():
            if min(pair) < FLOOR:
                passed = False
                print(f"{size}: {pair[0]:.2f}x and {pair[1]:.2f}x", file=sys.stderr)
    return passed


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
