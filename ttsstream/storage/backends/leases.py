"""Keeps values that expire, such as the Hub's links, for a process and for all workers that it forks or spawns."""

import json
import os
import struct
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import context, reduction
from typing import Any

from ttsstream.format.sample import checksum
from ttsstream.storage.backends.memo import Memo
from ttsstream.utils.system import memory_file, try_to_lock, unlock

# So many that two names hardly ever share one. Only a slot that is written takes memory.
SLOTS = 2**28
SLOT_BYTES = 2**12  # one of the Hub's links has about 1,500 characters
SLOT_HEADER = struct.Struct("QQ")  # the size and the checksum of what follows
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Lease:
    """A value that is good until a time on the monotonic clock, which all processes of a machine share."""

    value: str = field(repr=False)  # it may be a credential
    until: float


class Leases:
    """Leases by name. One thread of one process asks for each, and it outlasts the workers of an epoch.

    The processes share a hash table in a file that lies in memory, in no folder. Where the system has no such files,
    each process asks for itself.
    """

    def __init__(self, inherited: Any = None) -> None:
        """`inherited` is the table of the process that has spawned this one."""
        self._own = Memo()
        self._table: int | None = None
        with suppress(OSError):
            self._table = inherited.detach() if inherited else memory_file("leases")
            weakref.finalize(self, os.close, self._table).atexit = False

    def get(self, name: str, ask: Callable[[], Lease], patience: float, refused: str | None = None) -> Lease:
        """Return the lease, and `ask` for a new one if it has run out or has the `refused` value.

        If another thread or process is asking, wait for its answer, but only `patience` seconds.
        """

        def is_good(lease: Lease) -> bool:
            return lease.value != refused and time.monotonic() < lease.until

        def find_or_ask() -> Lease:
            if self._table is None:
                return ask()
            slot = checksum(ascii(name).encode()) % SLOTS * SLOT_BYTES
            with _locked(self._table, slot, patience):
                lease = _read_slot(self._table, slot, name)
                if lease is None or not is_good(lease):
                    lease = ask()
                    _write_slot(self._table, slot, name, lease)
            return lease

        return self._own.once(name, find_or_ask, patience, is_good)

    def hand_to_new_process(self) -> tuple[Any, ...]:
        """Pickle for multiprocessing. A worker gets the table as it starts, and not again with each task."""
        if self._table is None or context.get_spawning_popen() is None:
            return self.__reduce__()
        return Leases, (reduction.DupFd(self._table),)

    def __reduce__(self) -> tuple[Any, ...]:
        return Leases, ()  # any other pickle may end up in a file


reduction.ForkingPickler.register(Leases, Leases.hand_to_new_process)


@contextmanager
def _locked(table: int, slot: int, patience: float) -> Iterator[None]:
    """Keep other processes from a slot, or go on without the lock after `patience` seconds. A kill unlocks it."""
    deadline = time.monotonic() + patience
    while not try_to_lock(table, slot) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    try:
        yield
    finally:
        unlock(table, slot)


def _read_slot(table: int, slot: int, name: str) -> Lease | None:
    """Return the name's lease, or None if the slot is empty, half written or another name's."""
    content = os.pread(table, SLOT_BYTES, slot).ljust(SLOT_HEADER.size, b"\0")
    size, digest = SLOT_HEADER.unpack_from(content)
    entry = content[SLOT_HEADER.size : SLOT_HEADER.size + size]
    if checksum(entry) != digest:
        return None
    owner, value, until = json.loads(entry)
    return Lease(value, until) if owner == name else None


def _write_slot(table: int, slot: int, name: str, lease: Lease) -> None:
    """Store a lease if there is room for it. Otherwise the other processes ask for their own."""
    entry = json.dumps([name, lease.value, lease.until]).encode()
    content = SLOT_HEADER.pack(len(entry), checksum(entry)) + entry
    if len(content) <= SLOT_BYTES:
        with suppress(OSError):
            os.pwrite(table, content, slot)
