"""Several threads on one buffer, and forks in the middle of their calls."""

import contextlib
import copy
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastrl import PrioritizedReplayBuffer, ReplayBuffer


def add_stamped(buffer, stamp, width):
    """Every number in the transition is `stamp`, so a torn one shows."""
    obs = np.full(width, stamp, np.float32)
    buffer.add(obs, stamp, stamp, obs, False, False)


def is_whole(batch):
    stamps = batch.action[:, None]
    return all(
        (part == stamps).all() for part in (batch.obs, batch.next_obs, batch.reward[:, None])
    )


@contextlib.contextmanager
def busy_actor(buffer, width):
    done = threading.Event()

    def act():
        for stamp in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            add_stamped(buffer, stamp % 1000, width)

    add_stamped(buffer, 0, width)
    with ThreadPoolExecutor() as pool:
        actor = pool.submit(act)
        try:
            yield
        finally:
            done.set()
        actor.result()


@pytest.mark.parametrize("width", [4, 200_000])
def test_actors_lose_no_step_even_racing_for_the_first(width):
    buffer, start = ReplayBuffer(40, seed=0), threading.Barrier(4)

    def act(actor):
        start.wait()
        for step in range(10):
            add_stamped(buffer, 10 * actor + step, width)
            assert is_whole(buffer.sample(2))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(act, range(4)))
    assert len(buffer) == 40
    assert {buffer.sample(1).action[0] for _ in range(400)} == set(range(40))


def test_samples_and_copies_are_whole_while_an_actor_adds(threads):
    buffer = ReplayBuffer(3)
    with busy_actor(buffer, 200_000):
        for _ in range(10):
            assert is_whole(buffer.sample(4))
            assert is_whole(copy.copy(buffer).sample(4))


def test_a_learner_updates_priorities_while_an_actor_adds(threads):
    buffer = PrioritizedReplayBuffer(50, frame_stack=4, stack_axis=0)
    with busy_actor(buffer, 200_000):
        for _ in range(20):
            batch = buffer.sample(4)
            assert is_whole(batch)
            buffer.update_priorities(batch.ids, batch.reward)
    assert buffer.total_priority == pytest.approx(buffer.priorities.sum(), 1e-12)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_in_the_middle_of_an_add(in_fork, threads):
    buffer = ReplayBuffer(2)

    def child():
        whole = is_whole(buffer.sample(8))
        add_stamped(buffer, 7, 200_000)
        return whole

    with busy_actor(buffer, 200_000):
        assert all(in_fork(child) for _ in range(3))


def test_python_exits_cleanly_under_a_daemon_actor(tmp_path):
    script = """
import threading, time, numpy, fastrl
buffer, obs = fastrl.ReplayBuffer(4), numpy.zeros(200_000)
def act():
    while True:
        buffer.add(obs, 0, 0, obs, False, False)
threading.Thread(target=act, daemon=True).start()
time.sleep(0.05)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
