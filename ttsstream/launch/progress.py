"""What the launcher learns from the store: whether the run has saved anew, and whether it is finished."""

import sys
import time

from ttsstream.cli.console import say
from ttsstream.errors import MissingFileError
from ttsstream.runs.files import CHECKPOINTS, store_and_name
from ttsstream.runs.signals import RUN_AGAIN, stopping_at_once
from ttsstream.storage.backends.backend import VERSION_DETAILS
from ttsstream.storage.store import Store

WAIT_FOR_MARK_SECONDS = 60


def list_checkpoints(output: str | None) -> dict[str, list[object]]:
    """Return what changes when a run saves: the files and folders among its checkpoints, with their versions."""
    if not output:
        return {}
    with stopping_at_once(_give_up):
        entries = Store(output).listing(CHECKPOINTS)
    return {name: list(map(entry.get, VERSION_DETAILS)) for name, entry in entries.items() if not name.endswith(".tmp")}


class FinishedMark:
    """A file that says that a job's run is finished.

    Kubernetes replaces a pod that was lost in the run's last moments. Its peers have completed by then, and without
    the mark it would wait for them for ever.
    """

    def __init__(self, url: str) -> None:
        self._store, self._name = store_and_name(url)

    def is_set(self) -> bool:
        with stopping_at_once(_give_up):
            try:
                self._store.read(self._name)
            except MissingFileError:
                return False
        return True

    def agree(self, is_first_node: bool) -> bool:
        """Set the mark on the first node, and wait for it on the others. Tell whether this node may complete.

        If the first node is lost before it has set the mark, its replacement needs the others to start again.
        """
        with stopping_at_once(_give_up):
            if is_first_node:
                self._store.write(self._name, b"finished\n")
                return True
            for _ in range(WAIT_FOR_MARK_SECONDS):
                if self.is_set():
                    return True
                time.sleep(1)
        say(f"This node's ranks have finished, but the first node has not written {self._store.url_of(self._name)}.")
        return False


def _give_up(*_: object) -> None:
    """Answer a signal that comes while the store is down."""
    sys.exit(RUN_AGAIN)
