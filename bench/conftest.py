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
