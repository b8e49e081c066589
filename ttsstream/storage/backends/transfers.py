"""Ranged requests over connections that are kept. One thread of each process drives them all, through libcurl."""

import atexit
import ctypes
import os
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import pycurl

KEPT_CONNECTIONS = 256
IDLE_SECONDS = 60
EVENTS = {
    pycurl.POLL_IN: selectors.EVENT_READ,
    pycurl.POLL_OUT: selectors.EVENT_WRITE,
    pycurl.POLL_INOUT: selectors.EVENT_READ | selectors.EVENT_WRITE,
}
OnFinish = Callable[[int, str], Any]  # turns libcurl's error number, or 0, and its message into a result or an error


class Transfers:
    """The thread that runs all requests. Other threads queue their changes, and wake it through a socket."""

    def __init__(self) -> None:
        self._changes: deque[Callable[[], None]] = deque()  # libcurl may only be touched by one thread
        self._running: dict[pycurl.Curl, tuple[Future[Any], OnFinish]] = {}
        self._selector = selectors.DefaultSelector()  # libcurl's `select` fails in a process with over 1,024 files
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self._selector.register(self._wake_reader, selectors.EVENT_READ)
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, KEPT_CONNECTIONS)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self.thread = threading.Thread(target=self._run, name="ttsstream-transfers", daemon=True)
        self.thread.start()

    def start(self, request: pycurl.Curl, outcome: OnFinish) -> Future[Any]:
        """Start a request, and return the future of what `outcome` makes of it. Cancelling that ends the request."""
        future: Future[Any] = Future()

        def add() -> None:
            self._running[request] = future, outcome
            self._multi.add_handle(request)

        def end_if_cancelled(done: Future[Any]) -> None:
            if done.cancelled():  # naming `future` here would be a cycle, which would hold on to the buffer
                self._ask(lambda: self._finish(request))

        self._ask(add)
        future.add_done_callback(end_if_cancelled)
        return future

    def _ask(self, change: Callable[[], None]) -> None:
        self._changes.append(change)
        with suppress(BlockingIOError):  # the thread has enough wake-ups waiting
            self._wake_writer.send(b"!")

    def _run(self) -> None:
        while True:
            due = self._multi.timeout()
            ready = self._selector.select(IDLE_SECONDS if due < 0 else due / 1000)
            with _busy:
                self._advance(ready)

    def _advance(self, ready: list[tuple[selectors.SelectorKey, int]]) -> None:
        """Let libcurl work on the sockets that are ready, add and cancel requests, and finish those that are done."""
        for key, _ in ready:
            if key.fileobj is self._wake_reader:
                self._wake_reader.recv(2**16)
            else:
                self._multi.socket_action(key.fd, 0)
        while self._changes:
            self._changes.popleft()()
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, succeeded, failed = self._multi.info_read()
        for request in succeeded:
            self._finish(request)
        for request, number, message in failed:
            self._finish(request, number, message)

    def _finish(self, request: pycurl.Curl, number: int = 0, message: str = "") -> None:
        if request not in self._running:
            return
        future, outcome = self._running.pop(request)
        self._multi.remove_handle(request)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(outcome(number, message))
            except Exception as error:
                future.set_exception(error)
        request.close()

    def _watch(self, what: int, descriptor: int, *_: object) -> None:
        with suppress(KeyError):
            self._selector.unregister(descriptor)
        if what in EVENTS:
            self._selector.register(descriptor, EVENTS[what])


_own: Transfers | None = None
# Held while the thread is inside libcurl. A fork just then could inherit a lock of OpenSSL's, and an exit could crash.
_busy = threading.RLock()
_exiting = threading.Event()


def get_transfers() -> Transfers:
    """Return this process's Transfers, starting its thread on first use."""
    global _own
    if not (_own and _own.thread.is_alive()):
        with _busy:
            _own = _own if _own and _own.thread.is_alive() else Transfers()
    return _own


def _leave_to_parent() -> None:
    """Leak the parent's connections in a forked child. If it freed them, libcurl would close each at the server."""
    global _own, _busy
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_own))
    _own, _busy = None, threading.RLock()


def is_exiting() -> bool:
    """Tell whether no request can be made any more, as in the last of Python's exit hooks."""
    return _exiting.is_set()


def _stop() -> None:
    _exiting.set()
    _busy.acquire()


atexit.register(_stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _busy.acquire(), after_in_parent=lambda: _busy.release(), after_in_child=_leave_to_parent
    )
