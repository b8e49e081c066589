"""What the system allows this process. Where it does not say, there is no limit."""

import math
import os
from contextlib import suppress
from pathlib import Path

MANY_FILES = 8192  # each one that is mapped counts against a second limit, of 65,530 by default
CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def is_short_of_files() -> bool:
    """Tell whether half of the file descriptors are in use."""
    lowest_free = os.open(os.devnull, os.O_RDONLY)
    os.close(lowest_free)
    return lowest_free > min(_limit("RLIMIT_NOFILE") / 2, MANY_FILES)


def memory_limit() -> float:
    """Return the bytes that this process could have at most, if it were alone."""
    limits = [_limit("RLIMIT_AS")]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_bytes()))
    return min(limits)


def _limit(name: str) -> float:
    try:
        import resource
    except ImportError:
        return math.inf
    soft, _ = resource.getrlimit(getattr(resource, name))
    return math.inf if soft == resource.RLIM_INFINITY else soft
