"""Turns a scheduler's signal into a request that the loop answers between two steps."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)  # srun forwards SIGUSR1, and kills on SIGTERM


@contextmanager
def stop_request() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether a signal has come. A second Ctrl-C ends the process at once."""
    received: set[int] = set()

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.add(number)

    before = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def shielded_workers() -> dict[str, Any]:
    """Return a loader's options for workers that outlive those signals, so that the last step gets its batches.

    torchrun signals a rank's process group, and Slurm every process. Only a worker's parent may end it.
    """
    return (
        {"worker_init_fn": _obey_only_the_parent, "multiprocessing_context": "fork"} if sys.platform == "linux" else {}
    )


def _obey_only_the_parent(_worker: int) -> None:
    def listen() -> None:
        while signal.sigwaitinfo(STOP_SIGNALS).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # a fork has one thread, and later ones inherit this
    threading.Thread(target=listen, daemon=True).start()
