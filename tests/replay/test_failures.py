"""After Ctrl-C or a MemoryError a buffer is whole."""

import inspect
import itertools
import os
import pickle
import subprocess
import sys
import threading

import pytest

from fastrl import PrioritizedReplayBuffer
from fastrl.replay import checkpoints


def interrupted_at(call, count):
    """Raises Ctrl-C as the `count`th Python function starts or returns, if there are so many."""
    events = itertools.count()

    def profile(frame, event, argument):
        is_generator = (
            frame.f_code.co_flags & inspect.CO_GENERATOR
        )  # One that is being closed ignores errors.
        if event in ("call", "return") and not is_generator and next(events) == count:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
    return None


def describe(buffer):
    with checkpoints.contents(buffer):
        pass


CALLS = {
    "add": lambda buffer: buffer.add([1], 0, 0, [2], 0, 0),
    "priorities": lambda buffer: buffer.priorities,
    "update_priorities": lambda buffer: buffer.update_priorities([0], [1]),
    "save": describe,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_ctrl_c_anywhere_leaves_no_writer_waiting(call):
    buffer = PrioritizedReplayBuffer(4)
    buffer.add([0], 0, 0, [1], 0, 0)
    for count in itertools.count():
        error = interrupted_at(lambda: call(buffer), count)  # A console keeps its frames alive too.
        writer = threading.Thread(target=buffer.mark_reset, daemon=True)
        writer.start()
        writer.join(10)
        assert not writer.is_alive()
        if error is None:
            break
    assert count > 1
    assert pickle.loads(pickle.dumps(buffer)).total_priority == pytest.approx(len(buffer), 1e-5)


OUT_OF_MEMORY = """
import pickle, resource, numpy as np, fastrl
buffer = fastrl.PrioritizedReplayBuffer(4000, num_envs=2, autoreset_mode="disabled", seed=0)
seen = np.arange(1.0, 202)[:, None, None] + np.zeros((2, 10_000))
zeros = np.zeros((200, 2))
buffer.add(seen[0], zeros[0], zeros[0], seen[1], zeros[0], zeros[0])
calls = [
    lambda: buffer.extend(seen[1:-1], zeros[1:], zeros[1:], seen[2:], zeros[1:], zeros[1:]),
    lambda: buffer.sample(400),
    lambda: pickle.dumps(buffer),
]
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 12 * 2**20, -1))
failures = 0
for call in calls:
    try:
        call()
    except MemoryError:
        failures += 1
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
assert failures == 3 and 2 < len(buffer) < 400 and len(buffer) % 2 == 0, (failures, len(buffer))
t = len(buffer) // 2
buffer.add(seen[t], zeros[0], zeros[0], seen[t + 1], zeros[0], zeros[0])
loaded = pickle.loads(pickle.dumps(buffer))
assert loaded.total_priority == len(loaded) == 2 * t + 2
assert (loaded.get(loaded.ids).next_obs == seen[1 : t + 2].reshape(2 * t + 2, -1)).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer aborts at the limit")
def test_running_out_of_memory_keeps_the_steps_before(tmp_path):
    subprocess.run([sys.executable, "-c", OUT_OF_MEMORY], cwd=tmp_path, check=True)
