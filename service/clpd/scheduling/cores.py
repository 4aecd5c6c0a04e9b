"""The number of cores that this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

# Quota then period, in cgroup v2 and in v1.
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


def count_usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the core count within the affinity mask and a container's CPU quota."""
    cores = os.process_cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such cgroup, or the quota "max"
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
