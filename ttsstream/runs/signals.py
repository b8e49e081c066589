"""How one process answers a scheduler's signals, and how its workers outlive them."""

import multiprocessing.util
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

RUN_AGAIN = 75  # the exit code EX_TEMPFAIL, from sysexits.h
# srun forwards SIGUSR1, and kills on SIGTERM. Windows has no SIGUSR1, and the loader imports this file there too.
STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name))
Handler = Callable[[int, Any], Any] | int | None
_received: set[int] = set()


def is_listening() -> bool:
    """Tell whether this process notes the stop signals, in place of dying of them."""
    return signal.getsignal(signal.SIGTERM) is _note


def has_received() -> bool:
    return bool(_received)


def listen() -> dict[int, Handler]:
    """Note the stop signals from now on. Return the earlier handlers, for `set_handlers`."""
    if not is_listening():
        _received.clear()
    return set_handlers(dict.fromkeys(STOP_SIGNALS, _note))


def set_handlers(handlers: dict[int, Handler]) -> dict[int, Handler]:
    """Install a handler for each signal, and return the earlier ones."""
    return {number: signal.signal(number, handler) for number, handler in handlers.items()}


def _note(number: int, _frame: object) -> None:
    if number == signal.SIGINT and number in _received:  # a second Ctrl-C
        raise KeyboardInterrupt
    _received.add(number)


@contextmanager
def stopping_at_once(handler: Handler = signal.SIG_DFL) -> Iterator[None]:
    """Let a signal end the process during a wait with nothing to save. In C++ only the default handler runs."""
    before = set_handlers(dict.fromkeys(STOP_SIGNALS, handler))
    try:
        if _received:
            signal.raise_signal(signal.SIGTERM)
        yield
    finally:
        set_handlers(before)


def stop_after(parent: int) -> None:
    """Stop this process once its parent is gone, or it would hold its device and write to the run's folder."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def shield_new_worker(own_init: Callable[[int], None] | None, worker: int) -> None:
    """Serve as the `worker_init_fn` of a worker that was not forked from a listening process, and call the user's."""
    _leave_the_process_group()
    if own_init:
        own_init(worker)


def _shield_forked_child(_: object) -> None:
    """Let only its parent end a listening process's child, so that the last step still gets its batches.

    torchrun signals a rank's whole process group, and Slurm every process. The child must not keep the handler that
    it inherits either, or its parent could never terminate it.
    """
    if not is_listening():
        return
    if not hasattr(signal, "sigwaitinfo"):  # macOS does not tell who sent a signal
        _leave_the_process_group()
        return
    parent = os.getppid()

    def wait_for_the_parent() -> None:
        while signal.sigwaitinfo(STOP_SIGNALS).si_pid != parent and os.getppid() == parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # a fork has one thread, and later ones inherit this
    threading.Thread(target=wait_for_the_parent, daemon=True).start()


def _leave_the_process_group() -> None:
    """Escape the signals of torchrun and of a terminal, and ignore the one that Slurm sends before its time limit."""
    if os.name == "posix":
        os.setpgid(0, 0)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        if is_listening():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


# Unlike os.register_at_fork, this spares a fork that is about to run another program.
multiprocessing.util.register_after_fork(_note, _shield_forked_child)
