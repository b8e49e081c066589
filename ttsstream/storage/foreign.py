"""A store of somebody else's files, such as a corpus. They have no checksums, so their lengths are checked."""

import io
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ttsstream.errors import MissingFileError, StorageError, counted
from ttsstream.storage.backends.backend import Bytes, Details
from ttsstream.storage.failures import Failure
from ttsstream.storage.retries import Attempts
from ttsstream.storage.store import Store

Result = TypeVar("Result")
PAGE = re.compile(r"text/|json|xml")  # the media types of a gateway's error pages


class ForeignStore(Store):
    """Looks files up and reads them, and never takes a failure for an answer.

    A store that is down can say that a file is missing or forbidden, or send an error page. Such an answer counts only
    if it comes again after the `witness`, a file that was found earlier, has been found once more.
    """

    witness: tuple[str, int] | None = None  # its name and size

    def details(self, name: str) -> Details:
        """Describe a file, or raise MissingFileError or DeniedError."""
        details = self._look_up(name, self.backend.details, _may_be_a_page)
        self._note_found(name, details)
        return details

    def listing(self, folder: str) -> dict[str, Details]:
        """Return a folder's files and folders by name, or raise DeniedError. A missing folder is empty."""
        try:
            entries = self._look_up(folder, self.backend.listing, lambda found: not found)
        except MissingFileError:
            return {}
        for name, details in entries.items():
            if self._note_found(f"{folder}/{name}".lstrip("/"), details):
                break
        return entries

    def read_whole(self, name: str, size: int) -> bytes:
        """Return a file that was found with this size."""
        return self._read_exactly(name, size, partial(self.backend.read, name, 0, None), None)

    def read_range(self, name: str, start: int, end: int, attempts: Attempts | None = None) -> bytes:
        """Return bytes that the file is known to have."""
        data = self._read_exactly(name, end - start, partial(self.backend.read_samples, name, start, end), attempts)
        self._takes_ranges = self._takes_ranges or start > 0
        return data

    def retry(self, name: str, request: Callable[[], Result]) -> Result:
        """Give the store's retries to a request that does not go through its backend."""
        return self._with_retries("read", name, lambda _: request())

    def _read_exactly(
        self, name: str, size: int, read: Callable[[Attempts], Bytes], attempts: Attempts | None
    ) -> bytes:
        def attempt(attempts: Attempts) -> bytes:
            try:
                data = read(attempts)
            except Exception as error:
                if self.backend.classify(error) not in (Failure.MISSING, Failure.PAST_THE_END):
                    raise
                raise ConnectionError("it was there earlier, so the store is down or the file has changed") from None
            if len(data) != size:
                raise ConnectionError(f"{counted(len(data), 'byte')} came in place of {size:,}")
            return bytes(data)

        return self._with_retries("read", name, attempt, attempts) if size else b""

    def _look_up(
        self, name: str, request: Callable[[str, Attempts], Result], is_doubtful: Callable[[Result], bool]
    ) -> Result:
        """Make a request with retries. After a refusal or a doubtful answer, check the witness and ask again."""

        def ask(attempts: Attempts) -> Result | StorageError:
            """Make the request. A refusal is returned, since it would be retried if it were raised."""
            try:
                return request(name, attempts)
            except Exception as error:
                if self.backend.classify(error) not in (Failure.MISSING, Failure.DENIED):
                    raise
                return self._explain_error("find", name, error, attempts)

        def ask_until_sure(attempts: Attempts) -> Result | StorageError:
            answer = ask(attempts)
            if isinstance(answer, StorageError) or is_doubtful(answer):
                self._check_witness(attempts)
                return ask(attempts)
            return answer

        answer = self._with_retries("reach", name, ask_until_sure)
        if isinstance(answer, StorageError):
            raise answer
        return answer

    def _check_witness(self, attempts: Attempts) -> None:
        """Raise a ConnectionError unless the file that was found earlier is still there."""
        if self.witness is None:
            return
        name, size = self.witness
        try:
            details = self.backend.details(name, attempts)
            is_there = details["size"] == size or not _may_be_a_page(details)
        except Exception as error:
            if self.backend.classify(error) is not Failure.MISSING:
                raise
            is_there = False
        if not is_there:
            raise ConnectionError(f"{self.url_of(name)} is gone too, so the store is down or the corpus has changed")

    def _note_found(self, name: str, details: Details) -> bool:
        """Make the first file that is found the witness, and tell whether there is one."""
        if self.witness is None and details["type"] == "file" and details["size"]:
            self.witness = name, details["size"]
        return self.witness is not None


def _may_be_a_page(details: Details) -> bool:
    return bool(PAGE.search(details.get("mimetype", "")))


class ForeignFile(io.RawIOBase):
    """A file of known size, for libraries that read and seek. Each read is a request, so wrap it in a buffer."""

    def __init__(self, store: ForeignStore, name: str, size: int) -> None:
        self._store, self._name, self._size, self._position = store, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._position))
        buffer[:count] = self._store.read_range(self._name, self._position, self._position + count)
        self._position += count
        return count
