"""The parent's handle on a contender's process, and the CPU time and memory of a tree of processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.compare.setups import Setup

POLL_SECONDS = 0.05


def cpu_seconds(root: psutil.Process) -> float:
    """Return the user and system time of a process and all its descendants, ended ones too, in steps of 10 ms."""
    total = 0.0
    for process in (*root.children(recursive=True), root):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def memory_bytes(root: psutil.Process) -> int:
    """Return the tree's proportional set size without mapped files, whose share depends on what else is running."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(FileNotFoundError, ProcessLookupError):
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
    return total


class Remote:
    """Calls the methods of a `Runner` in a process of its own."""

    def __init__(self, setup: Setup) -> None:
        self._label, self._log = setup.contender.label, setup.corpus.folder / f"{setup.contender.label}.log"
        self._pipe, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-m", "benchmarks.compare.runner", str(theirs.fileno())]
        environment = os.environ | {"TMPDIR": str(setup.corpus.folder)}  # for what killed workers leave behind
        with theirs, self._log.open("w") as log:
            self._process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stderr=log,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._pipe.send(setup)

    def call(self, *request: object) -> Any:
        self._pipe.send(request)
        return self._answer()

    def peak_memory(self, *request: object) -> int:
        """Return the most bytes that were seen during a call. Looking slows it down, so it must not be a timed one."""
        self._pipe.send(request)
        peak = 0
        while not self._pipe.poll(POLL_SECONDS):
            peak = max(peak, memory_bytes(self._process))
        self._answer()
        return max(peak, memory_bytes(self._process))

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with its workers, and their curls
        self._process.wait()
        self._pipe.close()

    def _answer(self) -> Any:
        """Return once the workers have filled their queues too, so that they do not disturb the next contender."""
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise SystemExit(f"{self._label} failed:\n{self._log.read_text()[-4000:]}") from None
        before = -1.0
        while before != (before := cpu_seconds(self._process)):
            time.sleep(POLL_SECONDS)
        return answer
