"""How a run ends: the exit codes for a scheduler, and its signals, which the loop answers between two steps."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError, TTSStreamError, message_of

DONE, FAILED, WRONG_SETTINGS = 0, 1, 2
RUN_AGAIN = 75  # EX_TEMPFAIL in sysexits.h
ABORTED = 134  # a crash or a lost peer; the launcher decides which, so no scheduler sees it
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)  # srun forwards SIGUSR1, and kills on SIGTERM
Handler = Callable[[int, Any], None] | signal.Handlers
_received: set[int] = set()


class InterruptedRunError(TTSStreamError):
    """A signal or a lost peer ended a sound run."""


def exit_code(error: BaseException) -> int:
    if isinstance(error, InterruptedRunError):
        return RUN_AGAIN
    return WRONG_SETTINGS if isinstance(error, SettingsError) else FAILED


def report_error(error: TTSStreamError) -> int:
    """Say what happened, and return its exit code."""
    code = exit_code(error)
    say(f"{error} Run the same command again to resume." if code == RUN_AGAIN else f"error: {message_of(error)}")
    return code


def exit_code_of_child(process: str, code: int, has_peers: bool) -> int:
    """Return what a child's failure means for the run. A negative `code` is a signal."""
    if code in (WRONG_SETTINGS, RUN_AGAIN):
        return code
    if code >= 0:
        return FAILED
    if -code in STOP_SIGNALS:  # before it could listen, or after
        return RUN_AGAIN
    hint = " That mostly means that memory ran out." if -code == signal.SIGKILL else ""
    say(f"error: {process} was ended by {signal.Signals(-code).name}.{hint}")
    return ABORTED if has_peers and -code == signal.SIGABRT else FAILED  # NCCL aborts a rank whose peer is gone


@contextmanager
def stop_request() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether a signal has come. A second Ctrl-C ends the process at once."""
    _received.clear()

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in _received:
            raise KeyboardInterrupt
        _received.add(number)

    with _handled_by(note):
        yield lambda: bool(_received)


@contextmanager
def stopping_at_once(handler: Handler = signal.SIG_DFL) -> Iterator[None]:
    """Let a signal end the process during a wait with nothing to save. In C++ only the default handler runs."""
    with _handled_by(handler):
        if _received:
            signal.raise_signal(signal.SIGTERM)
        yield


def stop_after(parent: int) -> None:
    """Stop this process once its parent is gone, or it would hold its device and write to the run's folder."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _handled_by(handler: Handler) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def shielded_workers() -> dict[str, Any]:
    """Return a loader's options for workers that outlive those signals, so that the last step gets its batches.

    torchrun signals a rank's process group, and Slurm every process. Only a worker's parent may end it.
    """
    if sys.platform != "linux":
        return {}
    return {"worker_init_fn": _obey_only_the_parent, "multiprocessing_context": "fork"}


def _obey_only_the_parent(_worker: int) -> None:
    def listen() -> None:
        while signal.sigwaitinfo(STOP_SIGNALS).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # a fork has one thread, and later ones inherit this
    threading.Thread(target=listen, daemon=True).start()
