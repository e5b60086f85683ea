import contextlib
import functools
import multiprocessing
import os
import signal
import threading
import time

import pytest
from hypothesis import HealthCheck, settings

import fastrl
from fastrl import _core
from fastrl._base.operating_system import send_ctrl_c

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

PASSED = "fastrl/passed"


def pytest_addoption(parser):
    flag = functools.partial(parser.addoption, action="store_true")
    flag("--no-skips", help="fail a test that is skipped other than by a skipif mark")
    flag("--the-rest", help="leave out the tests that passed in the run before")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")
    try:
        return (yield)
    except ValueError as error:
        if str(error) == "cannot find context for 'fork'":
            pytest.skip("Windows never forks")
        raise


def pytest_collection_modifyitems(config, items):
    if config.option.the_rest:
        passed = set(config.cache.get(PASSED, []))
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if config.pluginmanager.has_plugin("cacheprovider"):
        passed = terminalreporter.stats.get("passed", [])
        config.cache.set(PASSED, [report.nodeid for report in passed])


def failed_if_skipped(report, node):
    if report.skipped and node.config.option.no_skips:
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in [mark.kwargs["reason"] for mark in node.iter_markers("skipif")]:
            report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return failed_if_skipped((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return failed_if_skipped((yield), item)


@contextlib.contextmanager
def restored(get, put):
    before = get()
    yield put
    put(before)


@pytest.fixture(params=_core.supported_isas())
def isa(request):
    """Runs the test at each instruction level that this processor has."""
    with restored(_core.isa, _core.set_isa) as set_isa:
        set_isa(request.param)
        yield request.param


@pytest.fixture
def set_threads():
    """fastrl.set_num_threads, undone after the test."""
    with restored(fastrl.get_num_threads, fastrl.set_num_threads) as set_num_threads:
        yield set_num_threads


@pytest.fixture(params=[1, 3], ids="{}-threads".format)
def threads(request, set_threads):
    """Runs the test on one thread and on several."""
    set_threads(request.param)
    return request.param


@pytest.fixture
def interrupt():
    """interrupt(call) sends Ctrl-C into a call that would run for long, and expects it to stop.

    The signal comes from a Python thread, which only runs if the call has released the GIL.
    """

    def run(call, after=0.2):
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        timer = threading.Timer(after, send_ctrl_c)
        started = time.monotonic()
        timer.start()
        try:
            with pytest.raises(KeyboardInterrupt):
                call()
        finally:
            timer.cancel()
            signal.signal(signal.SIGINT, previous)
        assert time.monotonic() - started < after + 5, "the call ran on after Ctrl-C"

    return run


@pytest.fixture
def in_fork():
    """in_fork(call) returns what the call returns in a forked child."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("Windows never forks")

    def run(call):
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=lambda: sender.send(call()), daemon=True)
        child.start()
        sender.close()
        try:
            assert receiver.poll(60), "the forked child hung"
            return receiver.recv()
        finally:
            child.kill()
            child.join()

    return run


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On networks this small, more are slower.
    yield torch
    torch.set_num_threads(threads)
