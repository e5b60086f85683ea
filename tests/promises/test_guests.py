"""Every call is a good guest: beside threads and processes, on Ctrl-C, and in its use of memory."""

import contextlib
import copy
import ctypes
import gc
import multiprocessing
import pickle
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from .rows import PROMISED, contents, difference, each
from .table import CHECKPOINTS, ROWS

PRECOMPILED = [row for row in ROWS if not row.compiles]


def sizeable(row):
    """Arguments with enough work for calls to overlap, and to use the pool."""
    return row.build(**row.large(False)) if row.large else row.build()


@pytest.mark.slow
@each(PRECOMPILED)
def test_threads_and_a_forked_child_get_the_same_bits(row, set_threads, in_fork, capfd):
    set_threads(1)
    expected = row.run(sizeable(row))
    assert expected, "the row needs a `then` that gives something to compare"
    set_threads(3)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(row.run, [sizeable(row) for _ in range(3)]))
    for found in [*results, in_fork(lambda: row.run(sizeable(row)))]:
        assert not difference(found, expected)
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@each(row for row in PRECOMPILED if "self" in row.arguments)
def test_threads_that_share_an_object_get_what_calls_in_turn_get(row, find_faults):
    threads, calls = 3, 3
    alone, shared, start = sizeable(row), sizeable(row), threading.Barrier(threads)

    def outcome(arguments):
        """What one call gives, apart from the object, which other calls go on changing."""
        own = {key: copy.deepcopy(arguments[key]) for key in row.writes.split()}
        try:
            result = row.bind(arguments | own)()
        except PROMISED as error:  # Such as a move that was legal only the first time.
            return [(repr(error), b"")]
        seen = contents([None if result is arguments["self"] else result, own])
        return [(place, array.tobytes()) for place, array in seen.items()]

    def call_and_look(_):
        start.wait(60)
        found = outcome(shared)
        with contextlib.suppress(IndexError):  # A buffer's ids may be gone before they are read.
            contents(shared["self"])
        return found

    def fault():
        expected = [outcome(alone) for _ in range(threads * calls)]
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(threads) as pool:
            found = list(pool.map(call_and_look, range(threads * calls)))
        if sorted(found) != sorted(expected):
            return "changes the results"
        return difference(contents([shared["self"]]), contents([alone["self"]]))

    find_faults(fault, [["sharing"]])


def run_pickled(index, arguments):
    row, arguments = ROWS[index], pickle.loads(arguments)
    return row.run(arguments)


@pytest.fixture(scope="module")
def spawned(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(CHECKPOINTS.parents[1])])
        patch.chdir(tmp_path_factory.mktemp("spawned"))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(int).result()
            yield pool


@each(row for row in PRECOMPILED if row.large or not row.slow)
def test_all_pickles_and_a_spawned_child_gets_the_same_bits(row, spawned):
    job = ROWS.index(row), pickle.dumps(sizeable(row))
    assert not difference(spawned.submit(run_pickled, *job).result(120), run_pickled(*job))
    result = row.bind(row.build())()
    assert not difference(contents([pickle.loads(pickle.dumps(result))]), contents([result]))


@pytest.mark.slow
@each(row for row in ROWS if row.large)
def test_ctrl_c_stops_a_long_call_within_a_second(row, interrupt):
    expected, call = row.run(row.build()), row.bind(row.build(**row.large(True)))
    started = time.thread_time()  # Unlike the wall clock, it ignores a busy machine's delays.
    interrupt(call, after=0.1)
    assert time.thread_time() - started < 1.1
    assert not difference(row.run(row.build()), expected)


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def bytes_in_use():
    """What malloc has handed out, and at least 16 bytes for each of Python's own blocks."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    gc.collect()
    counts = mallinfo().counts
    return counts[4] + counts[7] + 16 * sys.getallocatedblocks()


def growth(call, times, rounds):
    """The growth in each round. A cache settles, but a leak grows in all of them."""
    sizes = [bytes_in_use()]
    while len(sizes) <= rounds:
        for _ in range(times):
            call()
        sizes.append(bytes_in_use())
        yield sizes[-1] - sizes[-2]


@pytest.fixture(scope="module")
def _measurable():
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc's count of the bytes in use")
    gc.freeze()  # Collections then look only at what is new.
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("_measurable")
@pytest.mark.slow
@each(PRECOMPILED)
def test_neither_a_call_nor_a_refusal_leaks(row):
    last = [key for key in row.arguments if key not in row.fixed.split()][-1:]

    def call():
        arguments = row.build()
        row.bind(arguments)()
        with contextlib.suppress(*PROMISED, AttributeError):
            row.bind(arguments | dict.fromkeys(last, object()))()

    call()
    assert any(grown < 8 * 4 for grown in growth(call, 4, rounds=100))


@pytest.mark.usefixtures("_measurable")
@pytest.mark.slow
@each(row for row in ROWS if row.per_step)
def test_memory_does_not_grow_over_a_million_calls(row):
    call = row.bind(row.build())
    call()
    assert sum(growth(call, 10**6, rounds=1)) < 100_000
