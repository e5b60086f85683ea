"""Each kernel's share of what one core can do: python bench/limits.py

A limit is a bare loop that does only the work that binds the kernel, timed in turn with it.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
from models import dense, lake, scattered
from numpy.typing import NDArray
from test_riccati import plant
from threadpoolctl import threadpool_limits
from timing import Call, least_seconds, on_threads

import fastrl

LINE = 64  # Bytes in a cache line.
UNITS = {"memory bandwidth": "GB/s", "cache misses": "lines/ns", "arithmetic": "GFLOP/s"}


class Work(NamedTuple):
    call: Call
    amount: float  # Bytes, lines or operations.


Case = tuple[str, str, Work, Work]  # The name, what binds it, the kernel, and the bare loop.


@numba.njit
def read_lines(words: NDArray[np.int64], lines: NDArray[np.int32]) -> int:
    """No load waits for another, so as many misses are in flight as the core allows."""
    total = 0
    for line in lines:
        total += words[np.uint64(line) * np.uint64(LINE // 8)]
    return total


def streaming(size: int) -> Work:
    matrix, vector = np.ones((size // 8 // 1024, 1024)), np.ones(1024)
    return Work(lambda: matrix @ vector, matrix.nbytes)


def missing(rng: np.random.Generator, size: int, run: int) -> Work:
    """Reads of `run` adjacent lines, at random places in `size` bytes."""
    starts = run * rng.integers(size // LINE // run, size=(2_000_000 // run, 1))
    lines = (starts + np.arange(run)).astype(np.int32).ravel()
    return Work(partial(read_lines, np.ones(size // 8, np.int64), lines), lines.size)


def multiplying(n: int = 768, dtype: type = np.float64) -> Work:
    matrix = np.ones((n, n), dtype)
    return Work(partial(np.matmul, matrix, matrix.copy(), out=matrix.copy()), 2 * n**3)


def backups(rng: np.random.Generator) -> Iterator[Case]:
    for name, make, states in [
        ("dense, 2,000 states", dense, 2000),
        ("grid, a million states", lake, 1_000_000),
        ("random, 100,000 states", scattered, 100_000),
    ]:
        mdp, values = fastrl.MDP(*make(rng, states)), rng.random(states)
        size = mdp.nbytes + 2 * values.nbytes
        kernel = Work(partial(fastrl.bellman, mdp, values, discount=0.99), size)
        yield f"`bellman`, {name}", "memory bandwidth", kernel, streaming(size)


def updates(rng: np.random.Generator, states: int = 4_000_000, count: int = 1_000_000) -> Case:
    room = np.ones(8 * (states + 1))
    q = room[-room.ctypes.data % LINE // 8 :][: 8 * states].reshape(states, 8)  # A line a row.
    state, next_state = rng.integers(states, size=(2, count))
    batch = state, rng.integers(8, size=count), rng.random(count), next_state, np.zeros(count, bool)
    call = partial(fastrl.q_update, q, *batch, learning_rate=0.1, discount=0.99)
    name = "`q_update`, 4 million states"
    return name, "cache misses", Work(call, 2 * count), missing(rng, q.nbytes, 1)


def samples(rng: np.random.Generator, capacity: int = 1_000_000, batch: int = 1024) -> Case:
    buffer = fastrl.ReplayBuffer(capacity, seed=0)
    obs, action = rng.random((capacity + 1, 17), np.float32), np.ones((capacity, 6), np.float32)
    no = np.zeros(capacity, bool)
    buffer.extend(obs[:-1], action, rng.random(capacity), obs[1:], no, no)
    run = round(buffer.nbytes / capacity / LINE)
    kernel = Work(partial(buffer.sample, batch), batch * run)
    return "`sample(1024)` of a million", "cache misses", kernel, missing(rng, buffer.nbytes, run)


def solves() -> Iterator[Case]:
    for n, batch in [(4, (4096,)), (12, ()), (32, ()), (100, ())]:
        A, B, Q, R = plant(n, max(2, n // 4), batch)
        # A doubling step squares the error, which starts at the slowest pole's square. Its
        # six products, LU factors and two solves take 50/3 n**3 operations.
        radius = np.abs(fastrl.lqr(A, B, Q, R).poles).max(-1)
        steps = np.ceil(np.log2(np.log(1e-16) / np.log(radius**2))).sum()
        kernel = Work(partial(fastrl.solve_dare, A, B, Q, R), steps * 50 / 3 * n**3)
        name = f"`solve_dare`, n = {n}" + (", a batch of 4,096" if batch else "")
        yield name, "arithmetic", kernel, multiplying()


def ppo(steps: int = 2048, epochs: int = 10) -> Case:
    agent = fastrl.deep.PPO("Pendulum-v1", discount=0.99, epochs=epochs, batch_size=64, seed=0)
    first, others = 3 * 64, 64 * 64 + 64  # The weights of each network's layers.
    # Each step passes once through both networks. In each epoch it does so again, and back to the
    # weights, and back to the inputs of all layers but the first.
    products = 2 * steps * ((first + others) * (1 + 2 * epochs) + others * epochs)
    kernel = Work(partial(agent.learn, steps), 2 * products)
    return "`PPO` on Pendulum, batches of 64", "arithmetic", kernel, multiplying(dtype=np.float32)


def sac(width: int, rows: int, steps: int) -> Case:
    options = {"hidden": (width, width), "batch_size": rows, "learning_starts": 100, "seed": 0}
    agent = fastrl.deep.SAC("Pendulum-v1", discount=0.99, **options).learn(100 + steps)
    # A pass is forward, back to the weights, or back to the inputs of all layers but the first.
    later = width * width + width
    actor = 3 * (3 * width + later + width) + later + width
    critic = 4 * (4 * width + later) + 2 * later + width  # And back to the action.
    kernel = Work(partial(agent.learn, steps), 2 * steps * rows * (actor + 2 * critic))
    name = f"`SAC` on Pendulum, width {width}, batches of {rows}"
    return name, "arithmetic", kernel, multiplying(dtype=np.float32)


def cases(rng: np.random.Generator) -> Iterator[Case]:
    yield from backups(rng)
    yield updates(rng)
    yield samples(rng)
    yield from solves()
    yield ppo()
    yield sac(64, 100, 200)
    yield sac(256, 256, 20)


def main() -> None:
    print("| Kernel | Bound by | fastrl | Limit | Share |\n|---|---|---|---|---|")
    threadpool_limits(1)
    for name, limit, kernel, bare in cases(np.random.default_rng(0)):
        seconds = least_seconds(on_threads(1, kernel.call), bare.call, rounds=10, seconds=0.03)
        ours, most = np.array([kernel.amount, bare.amount]) / seconds / 1e9
        print(f"| {name} | {limit}, {UNITS[limit]} | {ours:.3g} | {most:.3g} | {ours / most:.0%} |")


if __name__ == "__main__":
    main()
