"""Route jobs to three queues, with the model as a function and no matrix in memory.

python examples/large_model.py --length 216    # ten million states
"""

import argparse
import resource
import sys

import fastrl


def outcomes(state, action, params):
    """In each step a job arrives and joins the queue `action`, or one server finishes a job."""
    a, b, c = state
    full, cost = params.length - 1, a + b + c
    joined = (
        min(a + (action == 0), full),
        min(b + (action == 1), full),
        min(c + (action == 2), full),
    )
    yield 0.4, joined, -cost - 100 * (joined == state)
    yield 0.3, (max(a - 1, 0), b, c), -cost
    yield 0.2, (a, max(b - 1, 0), c), -cost
    yield 0.1, (a, b, max(c - 1, 0)), -cost


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--length", type=int, default=20, help="of each queue")
length = parser.parse_args().length

mdp = fastrl.MDP.from_function(
    outcomes, shape=(length,) * 3, num_actions=3, params={"length": length}
)
solution = fastrl.solve(mdp, discount=0.9, tol=1e-3)
print(f"{mdp}: {solution.iterations} iterations in {solution.history.seconds[-1]:.1f} s")
print(f"empty queues are worth {solution.values[0]:.3f}, within {solution.error_bound:.1g}")

unit = 1 if sys.platform == "darwin" else 1024
print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6:.0f} MB")
