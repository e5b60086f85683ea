from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse


@pytest.fixture(scope="session")
def random_arrays():
    """random_arrays(seed, states, actions, longest) is a dense (P, R) of mixed row lengths."""

    def make(seed, states, actions, longest, *, forbidden=0.0, equal_lengths=False):
        rng, longest = np.random.default_rng(seed), min(longest, states)
        lengths = rng.integers(longest if equal_lengths else 1, longest + 1, (states, actions, 1))
        ranks = rng.random((states, actions, states)).argsort(-1)
        P = (ranks < lengths) * rng.uniform(0.01, 1, ranks.shape)
        R = rng.normal(size=(states, actions))
        banned = rng.random(R.shape) < forbidden
        banned[np.arange(states), rng.integers(0, actions, states)] = False
        R[banned] = -np.inf
        return P / P.sum(-1, keepdims=True), R

    return make


class Exact:
    """An MDP in rational arithmetic, from lines (state, action, next, p, reward, terminated)."""

    # So near 1 that values are totals, to 30 digits, or else gains times 1e60.
    ONE = 1 - Fraction(1, 10**60)

    def __init__(self, lines):
        self.pairs = {}
        for state, action, successor, p, reward, terminated in lines:
            outcome = Fraction(float(p)), int(successor), Fraction(float(reward)), terminated
            self.pairs.setdefault(int(state), {}).setdefault(int(action), []).append(outcome)
        self.states = range(len(self.pairs))

    def row(self, state, action, discount):
        """The discounted chances of each next state, and then the mean reward."""
        outcomes = self.pairs[state][action]
        total, row = sum(p for p, *_ in outcomes), [Fraction(0)] * (len(self.states) + 1)
        for p, successor, reward, terminated in outcomes:
            row[successor] += 0 if terminated else Fraction(discount) * p / total
            row[-1] += reward * p / total
        return row

    def evaluate(self, policy, discount):
        system = [[-x for x in self.row(s, int(policy[s]), discount)] for s in self.states]
        for s in self.states:
            system[s][s] += 1
        for s in self.states:
            pivot = [x / system[s][s] for x in system[s]]
            system = [[x - row[s] * y for x, y in zip(row, pivot, strict=True)] for row in system]
            system[s] = pivot
        return [-row[-1] for row in system]

    def solve(self, discount):
        policy = [min(self.pairs[s]) for s in self.states]
        while True:
            values = [*self.evaluate(policy, discount), 1]
            improved = [
                max(
                    self.pairs[s],
                    key=lambda a, s=s: (np.dot(self.row(s, a, discount), values), a == policy[s]),
                )
                for s in self.states
            ]
            if improved == policy:
                return values[:-1]
            policy = improved

    @staticmethod
    def distance(floats, fractions):
        return max(abs(Fraction(float(x)) - y) for x, y in zip(floats, fractions, strict=True))


@pytest.fixture(scope="session")
def exact():
    return Exact


@pytest.fixture(scope="session")
def random_lines():
    """random_lines(seed) is a small, awkward table: repeats, ties, penalties, loose sums."""

    def make(seed):
        rng, lines = np.random.default_rng(seed), []
        states, scale = rng.integers(1, 6), 10.0 ** rng.choice([-12, 0, 0, 12])
        ending, level, whole = rng.choice([0, 0, 0.3]), rng.choice([0, 0, 100]), rng.random() < 0.4
        for state in range(states):
            for order, action in enumerate(rng.permutation(4)[: rng.integers(1, 4)]):
                chances = rng.dirichlet(np.full(rng.integers(1, 4), 0.5)) * rng.uniform(1 - 9e-6, 1)
                rewards = rng.normal(level, size=len(chances) if rng.random() < 0.3 else 1)
                rewards = rewards.round() if whole else rewards
                rewards -= 1e9 * (order > 0 and rng.random() < 0.1)
                for p, reward in np.broadcast(chances, scale * rewards):
                    ends = rng.random() < ending
                    lines.append((state, action, rng.integers(states), p, reward, ends))
        return lines

    return make


@pytest.fixture(scope="session")
def slow_arrays():
    """slow_arrays(kind, side) is a sparse (P, R) of side**2 shuffled states that mix slowly."""

    def make(kind, side):
        rng, states = np.random.default_rng(0), side * side
        y, x = np.divmod(np.arange(states)[:, None], side)
        R, chances = rng.random((states, 4)), [0.1, 0.8, 0.1]
        anywhere = rng.integers(0, side, (states, 4, 3))
        if kind in ("maze", "meadow"):
            steps = (y + np.array([-1, 0, 1, 0])).clip(0, side - 1) * side
            steps += (x + np.array([0, 1, 0, -1])).clip(0, side - 1)
            if kind == "maze":
                steps[0], R = 0, -R - 1
                R[0] = 0
            after = steps[:, (np.arange(4)[:, None] + np.array([-1, 0, 1])) % 4]
        elif kind == "periodic":
            after, R = (y[..., None] + 1) % side * side + anywhere, R + (y == 0)
        elif kind == "sticky":
            after, R, chances = y[..., None] * side + anywhere, R + y, [0.5, 0.499, 0.001]
            after[..., 2] = rng.integers(0, states, (states, 4))
        elif kind == "deterministic":
            after, chances = rng.integers(0, states, (states, 4, 1)), [1.0]
        order = rng.permutation(states)
        after, R = order.argsort()[after[order]], R[order]
        rows = np.arange(after.size) // len(chances)
        entries = np.resize(chances, after.size), (rows, after.ravel())
        return scipy.sparse.csr_array(entries, (4 * states, states)), R

    return make
