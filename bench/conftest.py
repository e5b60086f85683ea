"""Each benchmark takes a `side` parameter, and all sides of one problem are shown in one table."""

import pytest


@pytest.fixture
def benchmark(benchmark, request):
    sizes = [f"{k}={v}" for k, v in request.node.callspec.params.items() if k != "side"]
    benchmark.group = " ".join([request.node.originalname.removeprefix("test_"), *sizes])
    benchmark.name = request.node.callspec.params["side"]
    caption = request.function.__doc__.splitlines()[0].removesuffix(".")
    benchmark.extra_info.update(caption=caption, size=", ".join(sizes))  # For report.py.
    return benchmark


@pytest.fixture
def per_million(benchmark):
    """Times `run(count)` per million steps, so that a slow side may take fewer.

    `run` returns the steps that it took, or None for exactly `count`.
    """

    def time(run, count):
        run(10)
        done = benchmark.pedantic(run, [count if benchmark.enabled else 100], rounds=5) or count
        if benchmark.enabled:
            times = benchmark.stats.stats.data
            times[:] = [seconds * 10**6 / done for seconds in times]

    return time
