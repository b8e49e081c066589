"""Runs commands side by side, one operation on the store at a time, in an order and with faults that a test chooses."""

import threading
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ttsstream import StorageError, TTSStreamError
from ttsstream.data.snapshot import Snapshot
from ttsstream.storage.store import Store

CHANGES = ("write", "create", "remove")
FAULTS = ("die", "die after", "fail", "fail after")  # "after": the store does it, but no answer comes
MOST_STEPS = 2000  # of one command; more means that it waits for another


class Died(BaseException):
    pass


class Operation(NamedTuple):
    method: str
    name: str


@dataclass(eq=False)
class Process:
    """A command in a thread. It rests before each operation until the test calls `step`."""

    name: str
    pending: Operation | None = None  # None once it has ended
    outcome: object = None  # what it returned or raised
    steps: int = 0
    fault: str | None = None
    inside: bool = False

    def start(self, command):
        self._go, self._rests = threading.Semaphore(0), threading.Semaphore(0)

        def run():
            _current.process = self
            try:
                self.outcome = command()
            except BaseException as error:
                self.outcome = error
            self.pending = None
            self._rests.release()

        threading.Thread(target=run, daemon=True).start()
        self._wait()
        return self

    def step(self, fault=None):
        self.fault, self.steps = fault, self.steps + 1
        assert self.steps < MOST_STEPS, f"{self.name} does not get anywhere"
        self._go.release()
        self._wait()

    def perform(self, operation, request):
        if (self.fault or "").startswith("die"):  # no `finally` of a killed process reaches the store
            raise Died
        self.pending = operation
        self._rests.release()
        self._go.acquire()
        self.inside = True
        try:
            answer = request() if self.fault not in ("die", "fail") else None
        finally:
            self.inside = False
        if self.fault:
            raise Died if self.fault.startswith("die") else StorageError("The store is down.")
        return answer

    def _wait(self):
        assert self._rests.acquire(timeout=120), f"{self.name} waits for something that is no operation on the store"
        if isinstance(self.outcome, BaseException) and not isinstance(self.outcome, Died | TTSStreamError):
            raise self.outcome


_current = threading.local()


def control_stores(monkeypatch):
    """Put every operation of a Process on any store, a folder or a server, under that Process's control."""

    def controlled(method, original):
        def operation(store, name, *arguments, **options):
            process = getattr(_current, "process", None)
            if process is None or process.inside:
                return original(store, name, *arguments, **options)
            return process.perform(Operation(method, name), lambda: original(store, name, *arguments, **options))

        return operation

    for method in ("read", "read_checked", "sizes", *CHANGES):
        monkeypatch.setattr(Store, method, controlled(method, getattr(Store, method)))
    # Before Python 3.12, all instances share a cached property's lock, which a command would hold while it rests.
    for attribute in vars(Snapshot).values():
        if isinstance(attribute, cached_property):
            monkeypatch.setattr(attribute, "lock", nullcontext(), raising=False)
