"""Each drop-in beside its original, called in the same way."""

import functools
import importlib
import itertools

import numpy as np
import pytest
from scipy import sparse

from fastrl.compat.mdptoolbox import example


def beside(peer):
    return pytest.mark.parametrize("side", ["fastrl", peer])


def module(side, ours, original):
    theirs = pytest.importorskip(original)
    return importlib.import_module(f"fastrl.compat.{ours}") if side == "fastrl" else theirs


def plant(n, radius=1.05):
    rng, m = np.random.default_rng(0), max(1, n // 4)
    A = rng.normal(size=(n, n))
    A *= radius / abs(np.linalg.eigvals(A)).max()
    return A, rng.normal(size=(n, m)), np.eye(n), np.eye(m)


@beside("SciPy")
@pytest.mark.parametrize("n", [4, 50])
@pytest.mark.parametrize("kind", ["real", "complex", "descriptor"])
def test_scipy_solve_discrete_are(benchmark, kind, n, side):
    """One Riccati solve with n states and n/4 inputs."""
    solve = module(side, "scipy", "scipy.linalg").solve_discrete_are
    A, *rest = plant(n)
    E = 2 * np.eye(n) if kind == "descriptor" else None
    benchmark(solve, 1j * A if kind == "complex" else A, *rest, E)


@beside("SciPy")
@pytest.mark.parametrize("n", [4, 50])
@pytest.mark.parametrize("kind", ["stable", "unstable"])
def test_scipy_solve_discrete_lyapunov(benchmark, kind, n, side):
    """One Lyapunov solve with n states."""
    A, _, Q, _ = plant(n, 0.9 if kind == "stable" else 1.5)
    benchmark(module(side, "scipy", "scipy.linalg").solve_discrete_lyapunov, A, Q)


@beside("python-control")
@pytest.mark.parametrize("n", [4, 50])
@pytest.mark.parametrize("name", ["dare", "dare with E", "dlqr", "dlqe"])
def test_control(benchmark, name, n, side):
    """One design with n states. python-control uses Slycot if it is installed."""
    A, B, Q, R = plant(n)
    special = {"dlqe": (A, Q, B.T, Q, R), "dare with E": (A, B, Q, R, None, 2 * Q + A / 2)}
    design = getattr(module(side, "control", "control"), name.split()[0])
    benchmark(design, *special.get(name, (A, B, Q, R)))


@beside("QuantEcon")
@pytest.mark.parametrize("n", [4, 50])
def test_quantecon_solve_discrete_riccati(benchmark, n, side):
    """One Riccati solve with n states and n/4 inputs."""
    benchmark(module(side, "quantecon", "quantecon").solve_discrete_riccati, *plant(n))


@functools.cache
def dynamic_program(form):
    """DiscreteDP's arguments. The sparse one wanders around a ring, which suits a direct solver."""
    rng = np.random.default_rng(0)
    states, actions = {"tiny": (3, 2), "dense": (300, 10), "sparse": (5000, 10)}[form]
    R = rng.random((states, actions))
    if form != "sparse":
        return R, rng.dirichlet(np.full(states, 0.1), R.shape), 0.95
    s, a = np.indices(R.shape).reshape(2, -1)
    successors = (s[:, None] + rng.integers(-10, 11, (R.size, 5))) % states
    entries = np.arange(R.size).repeat(5), successors.ravel()
    Q = sparse.csr_matrix((rng.dirichlet(np.ones(5), R.size).ravel(), entries))
    return R.ravel(), Q, 0.95, s, a


@beside("QuantEcon")
@pytest.mark.parametrize("form", ["tiny", "dense", "sparse"])
@pytest.mark.parametrize("job", ["vi", "pi", "mpi", "evaluate", "backward"])
def test_quantecon_discrete_dp(benchmark, job, form, side):
    """One call on 3 states (tiny), 300 (dense) or 5,000 (sparse), at a discount of 0.95."""
    markov = module(side, "quantecon", "quantecon.markov")
    ddp = markov.DiscreteDP(*dynamic_program(form))
    jobs = {
        "evaluate": functools.partial(ddp.evaluate_policy, np.zeros(ddp.num_states, int)),
        "backward": functools.partial(markov.backward_induction, ddp, 50),
    }
    run = jobs.get(job, functools.partial(ddp.solve, job))
    run()  # The original compiles on its first call.
    benchmark(run)


TOOLBOX = {
    "ValueIteration": (0.96,),
    "ValueIterationGS": (0.96,),
    "PolicyIteration": (0.96,),
    "PolicyIterationModified": (0.96,),
    "RelativeValueIteration": (),
    "FiniteHorizon": (0.96, 20),
    "QLearning": (0.96,),
}


@beside("pymdptoolbox")
@pytest.mark.parametrize("states", [3, 300])
@pytest.mark.parametrize("name", TOOLBOX)
def test_mdptoolbox_forest(benchmark, name, states, side):
    """Making a solver for the forest problem, and running it."""
    solver = getattr(module(side, "mdptoolbox.mdp", "mdptoolbox.mdp"), name)
    arguments = *example.forest(states), *TOOLBOX[name]
    solver(*example.forest(), *TOOLBOX[name]).run()
    benchmark(lambda: solver(*arguments).run())


def sb3_buffer(side, observations, n_steps=1):
    """A full buffer, and the steps in it."""
    buffers = module(side, "sb3", "stable_baselines3.common.buffers")
    from gymnasium.spaces import Box

    rng = np.random.default_rng(0)
    if observations == "images":
        space = Box(0, 255, (4, 84, 84), np.uint8)
        frames = rng.integers(0, 256, (1004, 1, 84, 84), np.uint8)
        seen = [np.stack(frames[t : t + 4], -1).transpose(0, 3, 1, 2) for t in range(1001)]
    else:
        space, seen = Box(0, 1, (17,)), rng.random((10_001, 1, 17), np.float32)
    options = {"n_steps": n_steps, "gamma": 0.99} if n_steps > 1 else {}
    kind = buffers.NStepReplayBuffer if options and side != "fastrl" else buffers.ReplayBuffer
    buffer = kind(len(seen) - 1, space, Box(0, 1, (6,)), "cpu", **options)
    rest = np.zeros((1, 6), np.float32), np.ones(1, np.float32), np.zeros(1, bool), [{}]
    steps = [(*pair, *rest) for pair in itertools.pairwise(seen)]
    for step in steps:
        buffer.add(*step)
    return buffer, steps


@beside("Stable-Baselines3")
@pytest.mark.parametrize("observations", ["vectors", "images"])
def test_sb3_add_100(benchmark, observations, side):
    """100 calls of `add`: 17 floats, or four 84x84 frames transposed as a model has them."""
    buffer, steps = sb3_buffer(side, observations)
    benchmark(lambda: [buffer.add(*step) for step in steps[:100]])


@beside("Stable-Baselines3")
@pytest.mark.parametrize(
    ("observations", "batch", "n_steps"),
    [("vectors", 32, 1), ("vectors", 256, 1), ("vectors", 256, 3), ("images", 32, 1)],
)
def test_sb3_sample(benchmark, observations, batch, n_steps, side):
    """One `sample`, as tensors."""
    benchmark(sb3_buffer(side, observations, n_steps)[0].sample, batch)


@beside("Stable-Baselines3")
@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_sb3_training(benchmark, request, name, side):
    """1024 steps of DQN, or 32 of SAC, at their default settings and on one thread."""
    buffers = module(side, "sb3", "stable_baselines3.common.buffers")
    torch = importlib.import_module("torch")
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    task, steps = ("CartPole-v1", 1024) if name == "DQN" else ("Pendulum-v1", 32)
    kind = getattr(importlib.import_module("stable_baselines3"), name)
    model = kind("MlpPolicy", task, replay_buffer_class=buffers.ReplayBuffer, seed=0, device="cpu")
    model.learn(104)
    benchmark(model.learn, steps, reset_num_timesteps=False)
