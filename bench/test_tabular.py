"""Q-learning on each kind of environment, beside the loop that a user would write for it."""

import gymnasium
import numba
import numpy as np
import pytest

import fastrl
from fastrl import envs

OPTIONS = {"discount": 0.99, "learning_rate": 0.1, "epsilon": 0.1, "seed": 0}


def with_numpy(env, steps):
    rng = np.random.default_rng(0)
    q = np.zeros((env.observation_space.n, env.action_space.n))
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        action = rng.integers(q.shape[1]) if rng.random() < 0.1 else q[state].argmax()
        following, reward, terminated, truncated, _ = env.step(action)
        target = reward + (0 if terminated else 0.99 * q[following].max())
        q[state, action] += 0.1 * (target - q[state, action])
        state = env.reset()[0] if terminated or truncated else following


def by_hand(first_state, move):
    """A Numba loop with the environment inlined, and no checks, counts or fair ties."""

    @numba.njit
    def learn(q, model, steps):
        state, age = first_state(model), 0
        for _ in range(steps):
            action, draw = 0, np.random.random()  # noqa: NPY002
            for other in range(1, q.shape[1]):
                action = other if q[state, other] > q[state, action] else action
            if draw < 0.1:
                action = int(draw * 10 * q.shape[1])
            following, reward, terminated = move(state, action, model)
            best = q[following, 0]
            for other in range(1, q.shape[1]):
                best = max(best, q[following, other])
            q[state, action] += 0.1 * (
                reward + (0 if terminated else 0.99 * best) - q[state, action]
            )
            state, age = following, age + 1
            if terminated or age == 200:
                state, age = first_state(model), 0

    return learn


@pytest.mark.parametrize("side", ["fastrl", "Numba by hand", "Gymnasium and NumPy"])
def test_taxi_as_an_mdp(per_million, side):
    """A million steps of Q-learning on Taxi, given as an MDP."""
    env = gymnasium.make("Taxi-v4")
    if side == "fastrl":
        mdp = fastrl.MDP.from_gymnasium(env)
        per_million(lambda steps: fastrl.QLearning(mdp, **OPTIONS).learn(steps).steps, 5 * 10**6)
    elif side == "Numba by hand":
        table = np.array([[env.unwrapped.P[s][a][0] for a in range(6)] for s in range(500)], float)
        starts = np.flatnonzero(env.unwrapped.initial_state_distrib)
        model = table[..., 1].astype(int), table[..., 2].copy(), table[..., 3] > 0, starts
        learn = by_hand(
            numba.njit(lambda m: m[3][np.random.randint(len(m[3]))], inline="always"),  # noqa: NPY002
            numba.njit(lambda s, a, m: (m[0][s, a], m[1][s, a], m[2][s, a]), inline="always"),
        )
        per_million(lambda steps: learn(np.zeros((500, 6)), model, steps), 5 * 10**6)
    else:
        per_million(lambda steps: with_numpy(env, steps), 5000)


@numba.njit(inline="always")
def slide(cell, action, draw):
    """A 16x16 room to cross, where one move in ten goes astray."""
    heading = int(draw * 40) if draw < 0.1 else action
    row = min(max(cell // 16 + (heading == 2) - (heading == 0), 0), 15)
    column = min(max(cell % 16 + (heading == 1) - (heading == 3), 0), 15)
    return 16 * row + column, -1.0, row + column == 30


@pytest.mark.parametrize("side", ["fastrl", "Numba by hand"])
def test_a_users_numba_environment(per_million, side):
    """A million steps of Q-learning in a 16x16 room, given as a user's functions."""

    def step(state, action, rng):
        state[0], reward, terminated = slide(state[0], action, rng.random())
        return reward, terminated

    if side == "fastrl":
        env = envs.from_functions(
            lambda state, rng: None, step, observations=256, actions=4, time_limit=200
        )
        per_million(lambda steps: fastrl.QLearning(env, **OPTIONS).learn(steps).steps, 3 * 10**6)
    else:
        move = numba.njit(lambda s, a, _: slide(s, a, np.random.random()), inline="always")  # noqa: NPY002
        learn = by_hand(numba.njit(lambda _: 0), move)
        per_million(lambda steps: learn(np.zeros((256, 4)), 0, steps), 3 * 10**6)


class Recorder(gymnasium.Wrapper):
    """Notes what a learner does, so that the same episodes can be timed without it."""

    def __init__(self, env):
        super().__init__(env)
        self.seeds, self.actions = [], []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return self.env.reset(seed=seed)

    def step(self, action):
        self.actions.append(action)
        return self.env.step(action)


@pytest.mark.parametrize("side", ["fastrl", "act and observe", "stepping alone", "NumPy"])
@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4"])
def test_a_python_environment(per_million, side, name):
    """A million steps of Q-learning on a Gymnasium environment, and the same steps alone."""
    env = gymnasium.make(name)
    recorded = Recorder(env)
    fastrl.QLearning(recorded, **OPTIONS).learn(5000)

    def stepping_alone(steps):
        env.reset(seed=recorded.seeds[0])
        for action in recorded.actions[:steps]:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    def by_percept(steps):
        agent, (obs, _) = fastrl.QLearning(env, **OPTIONS), env.reset(seed=0)
        for _ in range(steps):
            action = agent.act(obs)
            following, reward, terminated, truncated, _ = env.step(action)
            agent.observe(obs, action, reward, following, terminated, truncated)
            obs = env.reset()[0] if terminated or truncated else following

    runs = {
        "fastrl": lambda steps: fastrl.QLearning(env, **OPTIONS).learn(steps).steps,
        "act and observe": by_percept,
        "stepping alone": stepping_alone,
        "NumPy": lambda steps: with_numpy(env, steps),
    }
    per_million(runs[side], 5000)


LEARNERS = {
    "QLearning": (fastrl.QLearning, {}),
    "QLearning, softmax": (fastrl.QLearning, {"temperature": 1}),
    "SARSA": (fastrl.SARSA, {}),
    "SARSA, traces": (fastrl.SARSA, {"trace_decay": 0.9}),
    "ExpectedSARSA": (fastrl.ExpectedSARSA, {}),
    "DoubleQLearning": (fastrl.DoubleQLearning, {}),
    "DynaQ": (fastrl.DynaQ, {}),
    "PrioritizedSweeping": (fastrl.PrioritizedSweeping, {}),
    "ActiveADP": (fastrl.ActiveADP, {}),
    "TD": (fastrl.TD, {"policy": np.full((64, 4), 0.25)}),
    "MonteCarlo": (fastrl.MonteCarlo, {"policy": np.full((64, 4), 0.25)}),
    "PassiveADP": (fastrl.PassiveADP, {"policy": np.full((64, 4), 0.25)}),
}


@pytest.mark.parametrize("side", ["fastrl"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_each_learner_on_frozen_lake(per_million, side, learner):
    """A million steps of each learner on FrozenLake 8x8, given as an MDP."""
    mdp = fastrl.MDP.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"))
    cls, options = LEARNERS[learner]
    per_million(lambda n: cls(mdp, discount=0.99, seed=0, **options).learn(n).steps, 300_000)
