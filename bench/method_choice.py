"""`solve` beside the best of the named methods, on every family of models.py.

python bench/method_choice.py [--seed N] [--sizes N ...] [--discounts X ...] [family ...]
"""

import argparse
import functools
import inspect
import itertools
import signal
import time

import models
import numpy as np

import fastrl
from fastrl import planning

NAMED = {
    "value iteration": planning.value_iteration,
    "Gauss-Seidel": functools.partial(planning.value_iteration, gauss_seidel=True),
    "policy iteration": planning.policy_iteration,
    "modified policy iteration": planning.modified_policy_iteration,
}
WIDE = {"dense", "stock"}  # They get a twentieth of the states, for about as many entries.


def give_up(*_):
    raise TimeoutError


def best_seconds(call, limit=0.0):
    """The least time of a few calls. One that takes over `limit` seconds, if any, is stopped."""
    times = []
    while len(times) < 3 or (sum(times) < 0.1 and len(times) < 30):
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except TimeoutError:
            break
    return min(times, default=np.inf)


def main():
    families = dict(inspect.getmembers(models, inspect.isfunction))
    del families["uniform_rows"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=families)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--discounts", type=float, nargs="+", default=[0.9, 0.99, 0.999])
    options, ratios = parser.parse_args(), []
    signal.signal(signal.SIGALRM, give_up)
    for name, size in itertools.product(options.names, options.sizes):
        states = size // 20 if name in WIDE else size
        mdp = fastrl.MDP(*families[name](np.random.default_rng(options.seed), states))
        for discount in options.discounts:
            problem = {"mdp": mdp, "discount": discount}
            ours = best_seconds(functools.partial(fastrl.solve, **problem))
            theirs, best = min(
                (best_seconds(functools.partial(solver, **problem), 2 * ours + 0.01), method)
                for method, solver in NAMED.items()
            )
            ratios.append(ours / theirs)
            beside = f"{ours / theirs:.2f} of {best}" if theirs < np.inf else "under half of any"
            print(f"{name:10} {states:6} {discount:<6} {1e3 * ours:8.2f} ms, {beside}", flush=True)
    print(f"over 1.5 times the best named method: {sum(np.array(ratios) > 1.5)} of {len(ratios)}")


if __name__ == "__main__":
    main()
