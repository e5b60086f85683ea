"""The pool keeps to the limits that the process is given."""

import pytest
import threadpoolctl

import fastrl
from fastrl._base.processors import processor_limits

V1 = "sys/fs/cgroup/cpu"


@pytest.mark.parametrize(
    ("value", "limits"),
    [("3", [3]), (" 4,2", [4]), ("", []), ("0", []), ("-1", []), ("auto", []), ("0.5", [])],
)
def test_omp_num_threads_is_read_as_openmp_reads_it(value, limits, monkeypatch, tmp_path):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert list(processor_limits(tmp_path)) == limits


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "150000 100000\n"}, [2]),
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000\n"}, []),
        (
            "0::/pods/a:b",
            {"sys/fs/cgroup/pods/cpu.max": "400 100", "sys/fs/cgroup/pods/a:b/cpu.max": "10 100"},
            [1, 4],
        ),
        (  # A container sees its own group at the top, under the name that the host has for it.
            "5:memory:/docker/f0\n4:cpu,cpuacct:/docker/f0\n3:cpuset:/",
            {f"{V1}/cpu.cfs_quota_us": "300000\n", f"{V1}/cpu.cfs_period_us": "100000\n"},
            [3],
        ),
        ("1:cpu:/", {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100000"}, []),
    ],
)
@pytest.mark.posix
def test_a_quota_is_rounded_up_to_whole_processors(groups, files, limits, monkeypatch, tmp_path):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(processor_limits(tmp_path)) == limits


def test_threadpoolctl_lists_the_pool_and_holds_it_for_a_while(set_threads):
    set_threads(3)
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "fastrl"]
    assert [pool["num_threads"] for pool in pools] == [3]
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert fastrl.get_num_threads() == 3
    with threadpoolctl.threadpool_limits(1):
        assert fastrl.get_num_threads() == 1
    assert fastrl.get_num_threads() == 3
