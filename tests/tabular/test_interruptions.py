"""A learner stays whole when memory runs out, on Ctrl-C, and while another thread reads it."""

import contextlib
import copy
import pathlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import fastrl
from fastrl import envs, tabular


def assert_same(one, other):
    ours, theirs = one._snapshot(), other._snapshot()
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], name)


def run_out_of_memory(call, megabytes):
    import resource  # Only a forked child gets here, so never Windows.

    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
    unlimited = resource.getrlimit(resource.RLIMIT_AS)
    used, ballast = pages * resource.getpagesize(), []
    # The heap that earlier tests have freed could hold all that the call needs, so it is filled.
    resource.setrlimit(resource.RLIMIT_AS, (used, unlimited[1]))
    with contextlib.suppress(MemoryError):
        while True:
            ballast.append(np.empty(2**16, np.uint8))
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, unlimited[1]))
    with pytest.raises(MemoryError):
        call()
    resource.setrlimit(resource.RLIMIT_AS, unlimited)


# Each grows something else: the record of episodes, the running episode, or the counted model.
GROWING = {
    "episodes": lambda: tabular.QLearning(envs.cliff(), discount=1, time_limit=1, seed=0),
    "path": lambda: tabular.MonteCarlo(
        envs.cliff(), [0] * 48, discount=1, time_limit=2**40, seed=0
    ),
    "outcomes": lambda: tabular.DynaQ(
        envs.random_mdp(100_000, 4, seed=0), discount=0.9, epsilon=1, planning_steps=0, seed=0
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("make", GROWING.values(), ids=GROWING)
def test_running_out_of_memory_loses_no_step(make, tmp_path, in_fork):
    def go_on():
        agent = make().learn(1)
        for megabytes in 1, 3, 9:
            run_out_of_memory(lambda: agent.learn(10**10), megabytes)
        agent.save(tmp_path / "agent.npz")
        loaded = type(agent).load(tmp_path / "agent.npz", agent.env).learn(100)
        assert_same(loaded, make().learn(loaded.steps))
        return loaded.steps

    assert in_fork(go_on) > 1000


@pytest.mark.parametrize("planner", [tabular.ActiveADP, tabular.PrioritizedSweeping, tabular.DynaQ])
def test_ctrl_c_lets_a_step_finish_its_planning(planner, interrupt):
    options = {"solve_every": 1} if planner is tabular.ActiveADP else {"planning_steps": 20_000}
    agent = planner(envs.random_mdp(300, 3, seed=0), discount=0.99, epsilon=1, seed=0, **options)
    twin = copy.deepcopy(agent)
    interrupt(lambda: agent.learn(10**12), after=0.06)
    assert_same(agent.learn(1), twin.learn(agent.steps))


class Slow(gymnasium.Env):
    """Each episode is one step, which waits at the gate."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self):
        self.arrived, self.gate, self.closed = threading.Event(), threading.Event(), False

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.arrived.set()
        assert self.gate.wait(20)
        if self.closed:
            raise EOFError
        time.sleep(1e-3)
        return 0, 2.0, True, False, {}


def test_another_thread_may_use_a_learner_in_the_middle_of_a_call(tmp_path):
    env = Slow()
    agent = fastrl.QLearning(env, discount=0.9, seed=0)
    with ThreadPoolExecutor(2) as pool:
        learning = pool.submit(agent.learn, 10**12)
        try:
            env.arrived.wait()
            assert (agent.episodes, len(agent.episode_returns)) == (0, 0), "even within a step"
            env.gate.set()
            pool.submit(agent.save, tmp_path / "agent.npz").result(20)
            assert pool.submit(agent.act, 0, greedy=True).result(20) == 0
        finally:
            env.closed = True
    assert isinstance(learning.exception(), EOFError)
    saved = fastrl.QLearning.load(tmp_path / "agent.npz", env)
    assert saved.episode_returns.tolist() == [2] * saved.visits.item()


def test_the_record_is_whole_whenever_it_is_read(mdp):
    agent = fastrl.QLearning(mdp, discount=0.9, seed=0)
    with ThreadPoolExecutor(1) as pool:
        learning, seen = pool.submit(agent.learn, 10**6), []
        while not learning.done():
            seen = [*seen[-20:], agent.episode_returns]
    for returns in seen:
        np.testing.assert_array_equal(returns, learning.result().episode_returns[: len(returns)])


def test_pauses_in_one_call_end_no_episode_of_an_environment_that_changes_by_itself(monkeypatch):
    env = gymnasium.make("CliffWalking", max_episode_steps=10)
    # As a sensor's thread might, while the learner pauses.
    monkeypatch.setattr("fastrl._learning.learner._STRIDE_SECONDS", 0)
    monkeypatch.setattr(time, "sleep", lambda _: setattr(env.unwrapped, "reading", object()))
    agent = fastrl.QLearning(env, discount=0.9, seed=0).learn(30, progress=True)
    assert agent.episode_lengths.tolist() == [10, 10, 10]
