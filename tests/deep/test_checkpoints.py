import contextlib
import copy
import pathlib
import pickle
import re
import tracemalloc

import numpy as np
import pytest

import fastrl
from fastrl.deep import DQN, DivergenceError, Perceptron

KEPT = pathlib.Path(__file__).parents[1] / "checkpoints"
EVERYTHING = {"prioritized": True, "n_step": 3, "double": True, "capacity": 64}
EVERYTHING |= {"beta": fastrl.schedules.linear(0.4, 1, steps=100)}


@pytest.mark.parametrize(
    "options", [{}, EVERYTHING, EVERYTHING | {"num_envs": 3}], ids=["plain", "everything", "copies"]
)
@pytest.mark.parametrize("first", [0, 77])
def test_a_file_or_a_pickle_resumes_exactly(
    make, kind, cart_pole, assert_same, tmp_path, first, options
):
    agent, whole = make(**options).learn(first), make(**options).learn(130)
    agent.save(tmp_path / "agent.npz")
    loaded = kind.load(tmp_path / "agent.npz", cart_pole)
    for resumed in loaded, pickle.loads(pickle.dumps(agent)), copy.deepcopy(agent), agent:
        assert_same(resumed.learn(130 - first), whole)


def test_a_file_from_before_scaling_keeps_its_options_in_a_subclass_too():
    class Preset(DQN):
        def __init__(self, env, discount, hidden, capacity, prioritized, alpha, n_step):
            buffer = {"capacity": capacity, "prioritized": prioritized, "alpha": alpha}
            super().__init__(env, discount=discount, hidden=hidden, n_step=n_step, **buffer)

    mdp = fastrl.MDP(np.full((3, 2, 3), 1 / 3), np.ones((3, 2)))
    for kind in DQN, Preset:
        agent = kind.load(KEPT / "DQN.npz", mdp).learn(10)
        np.testing.assert_array_equal(agent.q_values(1), agent.network([0, 1, 0]))
        assert not copy.deepcopy(agent)._settings["scale_rewards"]
    with pytest.raises(ValueError, match="scale_rewards: is False in"):
        DQN.load(KEPT / "DQN.npz", mdp, scale_rewards=True)


def test_a_checkpoint_goes_on_in_gymnasiums_form_of_the_task(make, kind, tmp_path):
    gymnasium = pytest.importorskip("gymnasium")
    make().learn(45).save(tmp_path / "agent.npz")
    agent = kind.load(tmp_path / "agent.npz", gymnasium.make("CartPole-v1"), train_every=5)
    assert (agent.learn(10).updates, len(agent.buffer)) == (4, 55)


def test_a_damaged_or_unfitting_file_is_refused(make, kind, cart_pole, tmp_path):
    path = tmp_path / "agent.npz"
    make().learn(40).save(path)
    for name, value in {"n_step": 2, "num_envs": 2, "scale_rewards": False}.items():
        with pytest.raises(ValueError, match=f"{name}: is .*, so cannot be {value}"):
            kind.load(path, cart_pole, **{name: value})
    make(num_envs=4).save(tmp_path / "copies.npz")
    with pytest.raises(ValueError, match=r"num_envs: is 4 .*, so cannot be 1"):
        kind.load(tmp_path / "copies.npz", cart_pole, num_envs=1)
    with pytest.raises(ValueError, match="is not for this env"):
        kind.load(path, fastrl.MDP(np.ones((1, 2, 1)), np.ones((1, 2))))

    whole = path.read_bytes()
    in_the_buffer = whole.index(b"reward.npy", whole.index(b"state.counters")) + 200
    flipped = whole[:in_the_buffer] + b"\xff" + whole[in_the_buffer + 1 :]
    for damaged in whole[: len(whole) // 2], flipped:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            kind.load(path, cart_pole)


def test_a_file_with_any_array_altered_is_refused_or_harmless(make, kind, cart_pole, tmp_path):
    path = tmp_path / "agent.npz"
    make(**EVERYTHING).learn(40).save(path)
    with np.load(path) as saved:
        arrays = dict(saved)
    refused = set()
    for name, array in arrays.items():
        if array.dtype.kind == "S" or re.match(r"state\.(adam\.[1-9]|\w+\.[1-9])", name):
            continue
        for altered in array.ravel()[1:], np.full(array.shape, -7).astype(array.dtype):
            np.savez(path, **arrays | {name: altered})
            try:
                agent = kind.load(path, cart_pole)
            except ValueError:
                refused.add(name)
                continue
            with contextlib.suppress(ValueError, IndexError, DivergenceError):
                agent.learn(10)
    assert {"state.progress", "state.random", "state.env.observation", "reward"} <= refused


def test_the_buffer_is_not_copied_on_its_way_to_or_from_a_file(toy_env, tmp_path):
    from gymnasium.spaces import Box

    env = toy_env(Box(0, np.inf, (4000,)), lambda t: np.full(4000, t, np.float32))
    agent = DQN(env, hidden=(), discount=0.9, gradient_steps=0).learn(1500)
    tracemalloc.start()
    agent.save(tmp_path / "agent.npz")
    loaded = DQN.load(tmp_path / "agent.npz", env)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < loaded.buffer.nbytes / 4


def test_a_kept_file_with_scaling_and_copies_goes_on_as_it_did(cart_pole):
    agent, obs = DQN.load(KEPT / "DQN.scaled.npz", cart_pole), [0.01, 0.1, 0.02, -0.1]
    assert agent.q_values(obs) == pytest.approx([0.894655, -0.10752], abs=1e-5)
    assert agent.learn(20).q_values(obs) == pytest.approx([0.896074, 0.003504], abs=1e-5)


def test_a_buffer_keeps_the_precision_that_it_was_saved_in(cart_pole):
    for agent, dtype in (
        (DQN.load(KEPT / "DQN.scaled.npz", cart_pole), np.float32),
        (DQN(cart_pole, discount=0.9), np.float64),
    ):
        assert copy.deepcopy(agent).learn(20).buffer.sample(1).obs["x"].dtype == dtype


def test_a_torch_agents_file_of_the_first_format_still_loads(torch, cart_pole):
    network = Perceptron([4, 8, 2]).to_torch()
    agent = fastrl.deep.TorchDQN.load(KEPT / "TorchDQN.npz", cart_pole, network=network)
    assert (agent.steps, agent.updates, len(agent.buffer)) == (60, 4, 32)
    assert agent.q_values(np.ones(4)) == pytest.approx([-0.074775, 0.653952], abs=1e-5)
    assert agent.learn(20).updates == 6
