"""What the nodes' agents tell each other, through the key-value store that torchrun keeps on the first node."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from torch import distributed

from ttsstream.cli.console import say
from ttsstream.launch.peers import SILENCE

ARRIVED, STOPPED = "ttsstream/arrived", "ttsstream/stopped"  # each counts nodes
TELLING_SECONDS = 5  # at most, since the first node may have vanished


class Meeting:
    """One start of all nodes' ranks. It lasts as long as the first node's agent."""

    def __init__(self, address: str, port: int, node: int, nodes: int) -> None:
        self._address, self._port, self._is_first = address, port, node == 0
        if self._is_first:  # torchrun shares this server, which then outlives torchrun
            self._store = self._connect(is_master=True, multi_tenant=True)
            return
        self._store = self._wait_for_a_free_place(nodes)
        if self._store.add(f"{ARRIVED}/{node}", 1) == 1:  # a node may be replaced while it waits for the others
            self._store.add(ARRIVED, 1)

    @contextmanager
    def telling_of_a_signal(self) -> Iterator[None]:
        """Tell the first node as soon as torchrun gets a signal. Once the ranks have stopped, it may be gone."""
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)  # torchrun has its own handlers, and Python also writes each signal here

        def tell() -> None:
            if os.read(reader, 1):
                with suppress(RuntimeError):
                    self._store.add(STOPPED, 1)

        messenger = threading.Thread(target=tell, daemon=True)
        messenger.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(-1)
            os.close(writer)
            messenger.join(TELLING_SECONDS)

    def was_a_peer_signalled(self) -> bool:
        """Tell whether a signal has stopped another node. Only the first node can know, since it leaves last."""
        return self._is_first and self._store.add(STOPPED, 0) > 0

    def _wait_for_a_free_place(self, nodes: int) -> Any:
        """Wait until the first node has given up its earlier ranks, whose store would give out stale addresses."""
        for seconds in count():
            store = self._connect()
            if store.add(ARRIVED, 0) < nodes - 1:
                break
            if seconds % 60 == 0:
                say(f"Waiting for {self._address} to give up its earlier ranks.")
            time.sleep(1)
        return store

    def _connect(self, **options: bool) -> Any:
        return distributed.TCPStore(self._address, self._port, timeout=SILENCE, **options)  # type: ignore[attr-defined]
