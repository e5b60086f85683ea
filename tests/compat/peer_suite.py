"""Runs the tests that a peer ships, from its installed package, with the drop-ins put in its place.

python tests/compat/peer_suite.py scipy|control|quantecon [pytest's options]
"""

import collections
import functools
import importlib.util
import os
import sys

import numpy as np
import pytest

CONTROL_TESTS = "mateqn", "statefbk", "stochsys", "kwargs", "optimal"

# The names to replace, the modules that export them, and the peer's tests that use them.
SUITES = {
    "scipy": (
        [
            f"solve_{time}_{kind}"
            for time in ("discrete", "continuous")
            for kind in ("are", "lyapunov")
        ],
        ["scipy.linalg"],
        ["scipy.linalg.tests.test_solvers", "scipy.linalg.tests.test_batch"],
        "discrete or continuous or TestSolveLyapunov or are_validate",
    ),
    "control": (
        ["care", "dare", "lyap", "dlyap", "lqr", "dlqr", "lqe", "dlqe"],
        ["control", "control.mateqn", "control.statefbk", "control.stochsys"],
        [f"control.tests.{name}_test" for name in CONTROL_TESTS],
        "mateqn or lqr or lqe or care or dare or estimator or statefbk_iosys or statefbk_params",
    ),
    "quantecon": (
        ["DiscreteDP", "backward_induction"],
        ["quantecon.markov", "quantecon.markov.random"],
        ["quantecon.markov.tests.test_ddp", "quantecon.markov.tests.test_random"],
        "test_ddp or DiscreteDP",
    ),
}


def counted(function, calls):
    @functools.wraps(function)
    def call(*args, **kwargs):
        calls[function.__name__] += 1
        return function(*args, **kwargs)

    return call


def main(peer, *options):
    names, exporters, tests, selection = SUITES[peer]
    ours, calls = importlib.import_module(f"fastrl.compat.{peer}"), collections.Counter()
    for module in map(importlib.import_module, exporters):
        for name in filter(vars(module).__contains__, names):
            setattr(module, name, counted(getattr(ours, name), calls))
    np.random.seed(0)  # noqa: NPY002  Some of the tests draw their plants from it.
    tests = filter(importlib.util.find_spec, tests)  # Older versions ship fewer.
    isolated = ["-c", os.devnull, "-p", "no:cacheprovider", "-W", "ignore"]
    status = pytest.main([*isolated, "-q", "-k", selection, *options, "--pyargs", *tests])
    print("calls of the drop-ins:", dict(calls))
    return status or (0 if set(calls) == set(names) else "some drop-in was never called")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
