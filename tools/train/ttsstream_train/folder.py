"""The files of a run's folder that a later start reads again: run.json and the log."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ttsstream import StorageError
from ttsstream.cli.console import say
from ttsstream.errors import MissingFileError
from ttsstream.runs.files import remove_unfinished, store_and_name
from ttsstream.storage.store import Store
from ttsstream.utils.documents import parse_json

RECORD = "run.json"
UPLOAD_SECONDS = 60


def read_record(run: Store) -> dict[str, Any]:
    try:
        return dict(parse_json(run.read(RECORD)))
    except (MissingFileError, ValueError, TypeError):
        return {}


class GrowingFile:
    """A file to append to. A bucket cannot append, so there the whole file is sent again from time to time."""

    def __init__(self, url: str, content: bytes = b"") -> None:
        self._store, self._name = store_and_name(url)
        self._path = None if "://" in url else Path(url).expanduser()
        self.resent = bytearray(content)  # what each upload holds
        self._send()

    def write(self, content: bytes) -> None:
        if self._path:
            try:
                with self._path.open("ab") as file:
                    file.write(content)
            except OSError as error:
                raise StorageError(f"Cannot write {self._path}: {error.strerror}. Check the free space.") from None
        else:
            self.resent += content
            if time.monotonic() > self._sent + UPLOAD_SECONDS:
                self.flush()

    def flush(self) -> bool:
        """Return whether the store has all of it."""
        try:
            if not self._path:
                self._send()
        except StorageError as error:  # the next try sends it all
            say(f"warning: {error}")
            return False
        return True

    def _send(self) -> None:
        try:
            self._store.write(self._name, bytes(self.resent))
        finally:
            self._sent = time.monotonic()


class Log(GrowingFile):
    """The run's log in JSON Lines, which a resume cuts back to the checkpoint's step."""

    def __init__(self, url: str, step: int) -> None:
        store, name = store_and_name(url)
        remove_unfinished(store, "", re.escape(name))
        kept = []
        with suppress(MissingFileError):
            # The steps after the checkpoint will be taken again, and a killed run may have left half a line.
            for line in store.read(name).splitlines(keepends=True):
                with suppress(ValueError, TypeError, KeyError):
                    if line.endswith(b"\n") and parse_json(line)["step"] <= step:
                        kept.append(line)
        super().__init__(url, b"".join(kept))

    def add(self, row: Mapping[str, Any]) -> None:
        self.write(json.dumps({name: _round_for_json(value) for name, value in row.items()}).encode() + b"\n")


def _round_for_json(value: Any) -> Any:
    """Round a float to six digits. One that is not finite becomes None, since JSON has no NaN."""
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
