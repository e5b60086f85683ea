"""Simulators under the C contract, run by Python's learners."""

import ctypes
import gc
import pathlib
import pickle
import runpy
import shutil
import threading
from concurrent import futures

import numpy as np
import pytest

import fastrl
from fastrl import deep, envs, search

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples" / "c"


def wrapped(struct, **options):
    return envs.from_c(ctypes.cast(ctypes.pointer(struct), ctypes.c_void_p), **options)


def start(copy):
    copy.observation[0] = copy.state[0] = 0
    if copy.mask:
        copy.mask[2] = 0


def walk(copy):
    """A corridor of four cells. Action 2 jumps to its end, unless it is masked."""
    move = (-1, 1, 3)[int(copy.action[0])]
    copy.observation[0] = copy.state[0] = min(max(copy.state[0] + move, 0), 3)
    copy.reward, copy.terminated = -1, copy.state[0] == 3
    if copy.mask:
        copy.mask[2] = 0


@pytest.mark.slow
def test_the_example_trains_and_writes_what_act_reads(libcart, library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(libcart, tmp_path)
    agent = runpy.run_path(str(EXAMPLES / "train.py"))["agent"]
    assert agent.evaluate(50).mean() > -1.5, "doing nothing returns -7"
    policy, force = library.create("policy_load", "policy.flat"), np.zeros(1)
    for row in np.loadtxt("actions.txt"):
        library.call("policy_act", policy, row, 2, None, 0, force, 1)
        assert force == row[2]


@pytest.mark.parametrize(
    "make",
    [
        lambda env: deep.TRPO(env, discount=0.95, seed=0).learn(20_000),
        lambda env: deep.SAC(env, discount=0.9, hidden=[64] * 2, batch_size=64, seed=0).learn(9000),
        lambda env: search.ARS(env, seed=0).learn(200_000),
    ],
    ids=["TRPO", "SAC", "ARS"],
)
def test_other_learners_park_the_cart(libcart, make):
    assert make(envs.from_c(libcart, "cart")).evaluate(50).mean() > -2


def test_a_run_resumes_exactly_on_any_threads(libcart, set_threads, tmp_path):
    cart = envs.from_c(libcart, "cart", time_limit=70)
    assert (cart.actions, cart.time_limit, cart.compiled) == (envs.Box(-50, 50), 70, True)
    set_threads(1)
    agent = deep.PPO(cart, discount=0.9, seed=0).learn(1000)
    agent.save(tmp_path / "agent.npz")
    copies = deep.PPO.load(tmp_path / "agent.npz", cart), pickle.loads(pickle.dumps(agent))
    expected = agent.learn(5000).episode_returns
    set_threads(3)
    for other in copies:
        np.testing.assert_array_equal(other.learn(5000).episode_returns, expected)


def test_workers_open_the_library_themselves(libcart):
    cart = envs.from_c(libcart, "cart")
    with futures.ProcessPoolExecutor(1) as pool:
        remote = search.ARS(cart, executor=pool, seed=0).learn(2000)
    np.testing.assert_array_equal(
        remote.parameters, search.ARS(cart, seed=0).learn(2000).parameters
    )


@pytest.mark.parametrize(("masked", "value"), [(0, -1), (1, -3)])
def test_tables_and_networks_obey_the_mask(c_env, masked, value):
    env = wrapped(c_env(start, walk, [4], [3], masked=masked, time_limit=20))
    assert fastrl.QLearning(env, discount=1, learning_rate=1, seed=0).learn(500).values[0] == value
    agent = deep.DQN(env, discount=0.9, hidden=[16], learning_starts=50, seed=0).learn(1500)
    assert agent.evaluate(2).tolist() == [value] * 2
    by_hand = env.to_gymnasium()
    by_hand.reset()
    by_hand.state[0] = np.float64(2).view(np.int64)
    assert by_hand.step(1)[:3] == (3, -1, True)


def test_objects_are_made_once_for_each_copy_and_never_saved(c_env, tmp_path):
    live = {}

    def create(context):
        cell = ctypes.c_double()
        live[ctypes.addressof(cell)] = cell
        return ctypes.addressof(cell)

    env = wrapped(c_env(start, walk, [4], [3], create, live.pop, masked=1, time_limit=20))
    agent = deep.PPO(env, discount=0.9, num_envs=3, seed=0).learn(100)
    assert len(live) == 3
    agent.save(tmp_path / "agent.npz")
    loaded = deep.PPO.load(tmp_path / "agent.npz", env).learn(100)
    assert len(live) == 6
    assert loaded.episode_lengths.min() >= 3
    assert search.ES(env, seed=0).learn(300).evaluate(2).max() <= -3
    del agent, loaded
    gc.collect()
    assert not live


def test_only_the_calling_thread_runs_it_unless_it_is_thread_safe(c_env, set_threads):
    seen = set()

    def noting(copy):
        seen.add(threading.get_ident())
        walk(copy)

    set_threads(3)
    env = wrapped(c_env(start, noting, [4], [2], time_limit=20))
    deep.PPO(env, discount=0.9, seed=0).learn(1500)
    search.ARS(env, seed=0).learn(1500)
    assert seen == {threading.get_ident()}


def test_a_failure_is_named_and_learning_goes_on(c_env):
    stalls = [ctypes.create_string_buffer(b"the motor has stalled")]
    message = stalls[0]

    def step(copy):
        return ctypes.addressof(stalls.pop()) if stalls else walk(copy)

    agent = fastrl.QLearning(wrapped(c_env(start, step, [4], [2])), discount=1, seed=0)
    with pytest.raises(
        ValueError, match=f"env: at step 1, step has failed: {message.value.decode()}"
    ):
        agent.learn(10)
    assert agent.learn(10).steps == 10


def test_bad_sources_are_named(c_env, libcart):
    struct = c_env(start, walk, [4], [2])
    with pytest.raises(TypeError, match="an address cannot be pickled"):
        pickle.dumps(wrapped(struct))
    for source, error, words in [
        ((ctypes.addressof(struct),), TypeError, "source: must be a path"),
        ((libcart,), TypeError, "name: goes with the path"),
        ((libcart, "wagon"), ValueError, "wagon"),
        ((libcart.with_name("absent.so"), "cart"), OSError, "absent"),
        ((ctypes.c_void_p(),), ValueError, "source: is no fastrl_env"),
        ((fastrl._core.c_table,), ValueError, "from fastrl_env_capsule"),
    ]:
        with pytest.raises(error, match=words):
            envs.from_c(*source)
