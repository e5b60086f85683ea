"""The limits that a scheduler, a worker pool or a container puts on this process's threads."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

# The files whose words are a control group's quota and its period, in cgroups v2 and in v1.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def processor_limits(root: Path = Path("/")) -> Iterator[int]:
    """Each limit in force: OMP_NUM_THREADS, and the CPU quotas of the control groups."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outermost.isdecimal() and int(outermost):  # OpenMP too ignores any other value.
        yield int(outermost)
    for controller, folder in _control_groups(root):
        # A group with no quota has no such files, or holds "max" or -1.
        with contextlib.suppress(OSError, ValueError):
            text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[controller])
            quota, period = map(int, text.split())
            if quota > 0:
                yield math.ceil(quota / period)


def _control_groups(root: Path) -> Iterator[tuple[str, Path]]:
    """The folders of this process's groups, and of the groups above, whose quotas bind it too."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for controller in _QUOTA_FILES.keys() & controllers.split(","):
                for level in group, *group.parents:
                    yield controller, root / "sys/fs/cgroup" / controller / level
