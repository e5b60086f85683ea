"""Ctrl-C, threads, forks, and a machine without PyTorch."""

import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastrl
from fastrl.deep import DQN


def test_ctrl_c_inside_a_burst_loses_nothing(cart_pole, interrupt, assert_same):
    options = {"discount": 0.9, "learning_starts": 0, "train_every": 50, "gradient_steps": 700}
    stopped, whole = (DQN(cart_pole, seed=0, **options) for _ in range(2))
    interrupt(lambda: stopped.learn(10**9), after=0.05)
    assert_same(stopped.learn(1), whole.learn(stopped.steps))


def test_ctrl_c_gives_up_a_long_update_before_it_changes_a_weight(cart_pole, interrupt):
    agent = DQN(cart_pole, hidden=(2048, 2048), discount=0.9, batch_size=4096, double=True).learn(9)
    before = agent._network.weights
    interrupt(agent.update, after=0.02)
    assert agent.updates == 0
    assert all(map(np.array_equal, agent._network.weights, before))


def test_after_ctrl_c_an_agent_saves_and_goes_on(make, kind, cart_pole, interrupt, tmp_path):
    agent = make().learn(30)
    interrupt(lambda: agent.learn(10**9), after=0.05)
    interrupt(lambda: agent.evaluate(10**7), after=0.05)
    agent.learn(1).save(tmp_path / "agent.npz")
    loaded = kind.load(tmp_path / "agent.npz", cart_pole).learn(20)
    assert (loaded.steps, loaded.updates) == (agent.steps + 20, agent.updates + 2)


def test_thread_counts_and_forks_change_no_bit(cart_pole, set_threads, in_fork, assert_same):
    def new():
        return DQN(cart_pole, hidden=(256, 256), discount=0.9, learning_starts=180, seed=0)

    set_threads(1)
    alone, shared = new().learn(200), new()
    set_threads(3)
    assert_same(alone, shared.learn(200))
    values = in_fork(lambda: shared.learn(10).q_values(np.ones(4)))
    np.testing.assert_array_equal(values, alone.learn(10).q_values(np.ones(4)))


def test_a_forked_child_goes_on_as_its_parent_does(make, kind, in_fork):
    if kind.__name__ == "TorchDQN" and sys.modules["torch"].cuda.is_available():
        pytest.skip("where there is a GPU, PyTorch's autograd does not survive a fork")
    agent = make().learn(40)
    values = in_fork(lambda: agent.learn(30).q_values(np.ones(4)))
    np.testing.assert_array_equal(values, agent.learn(30).q_values(np.ones(4)))


def test_threads_may_learn_look_and_save_at_once(make, kind, cart_pole, assert_same, tmp_path):
    def work(index):
        for _ in range(3):
            agent.learn(10).act(np.ones(4), greedy=True)
            agent.save(tmp_path / f"{index}.npz")
            pickle.dumps(agent.buffer)

    agent = make()
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(3)))
    whole, resumed = make().learn(100), kind.load(tmp_path / "0.npz", cart_pole)
    for other in agent, resumed:
        assert_same(other.learn(100 - other.steps), whole)


def draw_megabytes(buffer):
    time.sleep(0.06)  # The loop's next check for Ctrl-C is then due.
    return buffer.sample(2000)


def test_an_environment_may_call_a_kernel_that_releases_the_gil(make, toy_env):
    from gymnasium.spaces import Box

    def reward(t):
        return float(len(draw_megabytes(agent.buffer).action)) if t == 3 else 0.0

    agent = make(toy_env(Box(0, 9, (500,)), lambda t: np.full(500, t, np.float32), reward))
    assert agent.learn(7).episode_returns.tolist() == [2000]


def test_an_update_may_draw_a_batch_that_releases_the_gil(torch, toy_env):
    from gymnasium.spaces import Box

    def auxiliary(agent, batch):
        return agent.tensors(draw_megabytes(agent.buffer)).reward.mean()

    env = toy_env(Box(0, 9, (500,)), lambda t: np.full(500, t, np.float32))
    agent = fastrl.deep.TorchDQN(env, discount=0.9, learning_starts=2, auxiliary=auxiliary)
    assert agent.learn(8).updates == 2


def test_nothing_is_printed_and_numpys_generator_is_left_alone(make, capfd):
    before = pickle.dumps(np.random.mtrand._rand)
    make(seed=None).learn(40).evaluate(1)
    assert pickle.dumps(np.random.mtrand._rand) == before
    assert capfd.readouterr() == ("", "")


def test_the_compiled_agent_does_not_import_pytorch(tmp_path):
    script = """
import sys, fastrl
fastrl.deep.DQN(fastrl.MDP([[[1], [1]]], [[0, 1]]), discount=0.9).learn(1010)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_others_name_the_extra_that_they_need(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="TorchDQN needs PyTorch, which the extra `torch`"):
        _ = fastrl.deep.TorchDQN
