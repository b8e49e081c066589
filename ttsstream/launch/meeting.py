"""What the nodes' agents tell each other, through the key-value store that torchrun keeps on the first node."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from torch import distributed

from ttsstream.cli.console import say
from ttsstream.launch.exits import InterruptedRunError
from ttsstream.launch.peers import SILENCE

# The keys of counters. Those with a node's number are that node's own.
ARRIVED, BEATS, FINISHED, ALL_FINISHED, LEFT = (f"ttsstream/{name}" for name in ("in", "beats", "done", "all", "out"))
BEAT_SECONDS = 1
GONE_SECONDS = 20  # without a heartbeat
POLL_SECONDS = 0.1


class Meeting:
    """One start of all nodes' ranks. It lasts as long as the first node's agent."""

    def __init__(self, address: str, port: int, node: int, nodes: int) -> None:
        self._address, self._port, self._node, self._others = address, port, node, range(1, nodes)
        if node == 0:  # torchrun shares this server, which then outlives torchrun
            self._store = self._connect(is_master=True, multi_tenant=True)
            return
        self._store = self._wait_for_a_free_place()
        if self._store.add(f"{ARRIVED}/{node}", 1) == 1:  # a node may be replaced while it waits for the others
            self._store.add(ARRIVED, 1)

    @contextmanager
    def sending_heartbeats(self) -> Iterator[None]:
        """Show the first node that this one is still at work."""
        has_ended = threading.Event()

        def beat() -> None:
            with suppress(RuntimeError):  # the first node is gone, which the ranks find out by themselves
                while not has_ended.wait(BEAT_SECONDS):
                    self._store.add(f"{BEATS}/{self._node}", 1)

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            has_ended.set()
            heart.join(BEAT_SECONDS)

    def finish_together(self) -> None:
        """Return once the ranks of all nodes have exited with 0, however long that takes. Raise if a node leaves first.

        This node's own 0 proves little. Another rank may crash while it writes its part of the result, and some
        trainers answer another node's signal by exiting with 0.
        """
        if self._node != 0:
            self._store.add(f"{FINISHED}/{self._node}", 1)
            while not self._read(ALL_FINISHED):
                time.sleep(POLL_SECONDS)
            with suppress(RuntimeError):  # the first node may close its store before it has answered
                self._store.add(LEFT, 1)
            return
        for node in self._others:
            self._wait_until_finished(node)
        self._store.add(ALL_FINISHED, 1)
        deadline = time.monotonic() + GONE_SECONDS
        while self._read(LEFT) < len(self._others) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _wait_until_finished(self, node: int) -> None:
        beats, heard_at = 0, time.monotonic()
        while not self._read(f"{FINISHED}/{node}"):
            if (now := self._read(f"{BEATS}/{node}")) > beats:
                beats, heard_at = now, time.monotonic()
            elif time.monotonic() > heard_at + GONE_SECONDS:
                raise InterruptedRunError(f"This node's ranks have finished, but node {node} has left unfinished.")
            time.sleep(POLL_SECONDS)

    def _wait_for_a_free_place(self) -> Any:
        """Wait until the first node has given up its earlier ranks, whose store would give out stale addresses."""
        for seconds in count():
            store = self._connect()
            if store.add(ARRIVED, 0) < len(self._others):
                break
            if seconds % 60 == 0:
                say(f"Waiting for {self._address} to give up its earlier ranks.")
            time.sleep(1)
        return store

    def _read(self, counter: str) -> int:
        return int(self._store.add(counter, 0))  # unlike `get`, this does not wait for the key

    def _connect(self, **options: bool) -> Any:
        return distributed.TCPStore(self._address, self._port, timeout=SILENCE, **options)  # type: ignore[attr-defined]
