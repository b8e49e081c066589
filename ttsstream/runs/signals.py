"""How one process answers a scheduler's signals, and how its workers outlive them."""

import multiprocessing.util
import os
import signal
import sys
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
_listeners = 0  # counted, and not read from the handler, which a trainer such as Lightning may replace
_shields_children = False
_forking = threading.local()  # the signal mask that a forking thread had


def has_received() -> bool:
    return bool(_received)


def note_another_ranks_signal() -> None:
    _received.add(signal.SIGTERM)


def listen() -> dict[int, Handler]:
    """Note the stop signals from now on, in place of dying of them. Return the earlier handlers."""
    global _listeners
    if not _listeners:
        _received.clear()
    earlier = _set_handlers(dict.fromkeys(STOP_SIGNALS, _note))
    _listeners += 1
    return earlier


def stop_listening(earlier: dict[int, Handler]) -> None:
    global _listeners
    _listeners -= 1
    _set_handlers(earlier)


def _set_handlers(handlers: dict[int, Handler]) -> dict[int, Handler]:
    """Install a handler for each signal, and return the earlier ones."""
    return {number: signal.signal(number, handler) for number, handler in handlers.items()}


def _note(number: int, _frame: object) -> None:
    if number == signal.SIGINT and number in _received:  # a second Ctrl-C
        raise KeyboardInterrupt
    _received.add(number)


@contextmanager
def stopping_at_once(handler: Handler = signal.SIG_DFL) -> Iterator[None]:
    """Let a signal end the process during a wait with nothing to save. In C++ only the default handler runs."""
    before = _set_handlers(dict.fromkeys(STOP_SIGNALS, handler))
    try:
        if _received:
            signal.raise_signal(signal.SIGTERM)
        yield
    finally:
        _set_handlers(before)


def stop_after(parent: int) -> None:
    """Stop this process once its parent is gone, or it would hold its device and write to the run's folder."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def shield_children() -> None:
    """Keep the signals that are sent to this process's group from the children that it starts from now on."""
    global _shields_children
    _shields_children = True


def are_children_shielded() -> bool:
    return _shields_children or _listeners > 0


def shield_spawned_worker(own_init: Callable[[int], None] | None, worker: int) -> None:
    """Serve as the `worker_init_fn` of a loader's worker that is not forked, and call the user's."""
    _leave_the_process_group()
    if own_init:
        own_init(worker)


def _shield_forked_child(_: object) -> None:
    """Let a child outlive the signal that its parent answers, so that the last step still gets its batches."""
    if _listeners and hasattr(signal, "sigwaitinfo"):  # macOS does not tell who sent a signal
        _obey_only_the_parent()
    if are_children_shielded():
        _leave_the_process_group()


def _obey_only_the_parent() -> None:
    """Ignore even a signal that goes to every process, as Slurm's and systemd's do."""
    parent = os.getppid()

    def wait_for_the_parent() -> None:
        while signal.sigwaitinfo(STOP_SIGNALS).si_pid != parent and os.getppid() == parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # later threads inherit this
    threading.Thread(target=wait_for_the_parent, daemon=True).start()


def _leave_the_process_group() -> None:
    """Escape the signals of torchrun and of a terminal, and ignore the one that Slurm sends before its time limit."""
    if os.name != "posix":
        return
    os.setpgid(0, 0)
    stop_after(os.getppid())  # since nobody can end it with its group any more
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    if signal.getsignal(signal.SIGTERM) is _note:  # or its parent could never terminate it
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _block_before_fork() -> None:
    """Block the stop signals during a fork, so that no thread which a library starts in the child can receive one."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS) if _listeners else None


def _unblock_after_fork() -> None:
    if _forking.mask is None:
        return
    if get_num_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        get_num_threads()  # starts torch's threads now, which its own hook may do only after this one
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_before_fork, after_in_parent=_unblock_after_fork, after_in_child=_unblock_after_fork
    )
# Unlike os.register_at_fork, this spares a fork that is about to run another program.
multiprocessing.util.register_after_fork(_note, _shield_forked_child)
