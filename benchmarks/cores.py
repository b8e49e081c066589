"""Gives what is timed a core of its own."""

import os
from collections.abc import Iterable
from contextlib import suppress

import psutil

CORES = sorted(os.sched_getaffinity(0))
OWN_CORE, OTHER_CORES = CORES[-1:], CORES[:-1] or CORES


def pin(process: psutil.Process, cores: Iterable[int]) -> None:
    """Move all of the process's threads. Later threads and children inherit the cores."""
    for thread in process.threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)
