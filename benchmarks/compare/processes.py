"""The parent's handle on a contender's process, and the CPU time and memory of a tree of processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.compare.setups import OWN_ENVIRONMENT, Contender, Setup

POLL_SECONDS, REST_SECONDS, MOST_SETTLING_SECONDS = 0.05, 0.1, 5
CLOSING_SECONDS = 0.5
PEERS_VARIABLE = "PEERS_PYTHON"
# So that no peer calls its maker, and none leaves files in the home folder.
QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "LITDATA_DISABLE_VERSION_CHECK": "1"}


def python_for(contender: Contender) -> str:
    return find_peers_python() if contender.module in OWN_ENVIRONMENT else sys.executable


def find_peers_versions(packages: Sequence[str]) -> dict[str, str]:
    """Return the versions in the peers' own environment, or none if that is missing."""
    if not os.path.exists(python := find_peers_python()):
        return {}
    program = "import sys; from importlib.metadata import version; print(*map(version, sys.argv[1:]))"
    versions = subprocess.check_output([python, "-c", program, *packages], text=True).split()
    return dict(zip(packages, versions, strict=True))


def find_peers_python() -> str:
    return os.path.abspath(os.environ.get(PEERS_VARIABLE, ".tools/peers/bin/python"))


def can_run(contender: Contender) -> bool:
    return os.path.exists(python_for(contender))


def session_of(root: psutil.Process) -> Iterator[psutil.Process]:
    """Yield every process that stems from the root, even one that has lost its parent."""
    for pid in psutil.pids():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(pid) == root.pid:
                yield psutil.Process(pid)


def cpu_seconds(root: psutil.Process) -> float:
    """Return the user and system time of all their threads, and of ended children too, in steps of 10 ms."""
    total = 0.0
    for process in session_of(root):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def memory_bytes(root: psutil.Process) -> int:
    """Return the tree's proportional set size without mapped files, whose share depends on what else is running."""
    total = 0
    for process in session_of(root):
        with suppress(FileNotFoundError, ProcessLookupError):
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
    return total


class Remote:
    """Calls the methods of a `Runner` in a process of its own. Between calls it is stopped, since some peers poll."""

    def __init__(self, setup: Setup) -> None:
        self._label, self._log = setup.contender.label, setup.corpus.folder / f"{setup.contender.label}.log"
        self._pipe, theirs = multiprocessing.Pipe()
        command = [python_for(setup.contender), "-m", "benchmarks.compare.runner", str(theirs.fileno())]
        scratch = str(setup.corpus.folder)  # for what killed workers leave behind
        environment = os.environ | QUIET | {"TMPDIR": scratch, "HOME": scratch, "HF_HOME": scratch}
        with theirs, self._log.open("w") as log:
            self._process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._unsent: list[object] = [setup]  # sending it now would wait for its imports, and hold up the next one

    def call(self, *request: object) -> Any:
        self._ask(request)
        return self._answer()

    def turn(self, seconds: float) -> dict[str, float]:
        """The CPU time is that from one rest to the next, so that all that was fetched or made ahead is paid for."""
        before = cpu_seconds(self._process)
        return {**self.call("turn", seconds), "cpu_seconds": cpu_seconds(self._process) - before}

    def peak_memory(self, *request: object) -> int:
        """Return the most bytes that were seen during a call. Looking slows it down, so it must not be a timed one."""
        self._ask(request)
        peak = 0
        while not self._pipe.poll(POLL_SECONDS):
            peak = max(peak, memory_bytes(self._process))
        self._answer()
        return max(peak, memory_bytes(self._process))

    def close(self) -> None:
        """End it with its workers and their curls, gently first, so that Python's tracker frees the shared memory."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGTERM)
            os.killpg(self._process.pid, signal.SIGCONT)
            psutil.wait_procs(list(session_of(self._process)), timeout=CLOSING_SECONDS)
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._pipe.close()

    def _ask(self, request: tuple[object, ...]) -> None:
        os.killpg(self._process.pid, signal.SIGCONT)
        for message in (*self._unsent, request):
            self._pipe.send(message)
        self._unsent.clear()

    def _answer(self) -> Any:
        """Return once the workers have filled their queues too, so that they do not disturb the next contender."""
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise SystemExit(f"{self._label} failed:\n{self._log.read_text()[-4000:]}") from None
        before, deadline = -1.0, time.monotonic() + MOST_SETTLING_SECONDS
        while (now := cpu_seconds(self._process)) != before and time.monotonic() < deadline:
            before = now
            time.sleep(REST_SECONDS)
        os.killpg(self._process.pid, signal.SIGSTOP)
        return answer
