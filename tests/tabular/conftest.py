import numpy as np
import pytest

import fastrl
from fastrl import tabular

ACTIVE = {
    "Q": (tabular.QLearning, {}),
    "Q(lambda)": (tabular.QLearning, {"trace_decay": 0.5}),
    "double Q": (tabular.DoubleQLearning, {}),
    "SARSA": (tabular.SARSA, {}),
    "SARSA(lambda)": (tabular.SARSA, {"trace_decay": 0.5, "trace": "accumulating"}),
    "expected SARSA": (tabular.ExpectedSARSA, {}),
    "Dyna-Q": (tabular.DynaQ, {"planning_steps": 2}),
    "sweeping": (tabular.PrioritizedSweeping, {"planning_steps": 2}),
    "active ADP": (tabular.ActiveADP, {}),
}
PASSIVE = {
    "TD(0)": (tabular.TD, {}),
    "TD(lambda)": (tabular.TD, {"trace_decay": 0.7}),
    "first visit": (tabular.MonteCarlo, {}),
    "every visit": (tabular.MonteCarlo, {"first_visit": False}),
    "passive ADP": (tabular.PassiveADP, {}),
}


def maker(cls, own):
    def make(env, policy=None, **options):
        options = {"discount": 0.9, "seed": 0} | own | options
        if cls in (tabular.PrioritizedSweeping, tabular.ActiveADP, tabular.PassiveADP):
            options.pop("learning_rate", None)
        if issubclass(cls, tabular.ActiveLearner):
            return cls(env, **options)
        spaces = fastrl.envs.as_environment(env)
        if policy is None:
            policy = np.full((spaces.observations.n, spaces.actions.n), 1 / spaces.actions.n)
        return cls(env, policy, **options)

    return make


@pytest.fixture(params=ACTIVE)
def active(request):
    """Builds each learner of action values."""
    return maker(*ACTIVE[request.param])


@pytest.fixture(params=PASSIVE)
def passive(request):
    """Builds each learner of a policy's values. The policy is uniform unless given."""
    return maker(*PASSIVE[request.param])


@pytest.fixture(params=ACTIVE | PASSIVE)
def learner(request):
    return maker(*(ACTIVE | PASSIVE)[request.param])


@pytest.fixture(scope="session")
def mdp():
    """Six states and three actions, with random rewards, terminations and truncations."""
    rng = np.random.default_rng(0)
    state, action, outcome = np.indices((6, 3, 4)).reshape(3, -1)
    probabilities = np.where(outcome == 0, 0.1, 0.3)
    rewards = rng.normal(size=(6, 3))[state, action] + rng.normal(0, 0.2, len(state))
    after = rng.integers(6, size=len(state))
    return fastrl.MDP.from_transitions(
        state, action, after, probabilities, rewards, outcome == 0, time_limit=12
    )


@pytest.fixture(scope="session")
def stream(mdp):
    """Steps under a random policy, as the references take them."""
    env, rng, steps = fastrl.envs.from_mdp(mdp).to_gymnasium(), np.random.default_rng(1), []
    state, _ = env.reset(seed=0)
    for action in rng.integers(3, size=300).tolist():
        following, reward, terminated, truncated, _ = env.step(action)
        steps.append((state, action, reward + rng.normal(), following, terminated, truncated))
        state = env.reset()[0] if terminated or truncated else following
    return steps
