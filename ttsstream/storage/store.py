"""The files under one URL. Every byte that is read or written passes through here."""

import logging
import os
import re
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ttsstream.errors import DeniedError, MissingFileError, SettingsError, StorageError
from ttsstream.format.sample import checksum
from ttsstream.storage.connection import Connection
from ttsstream.storage.failures import Failure, RangeIgnoredError, cause_of, classify, cure_for, without_secrets
from ttsstream.storage.retries import Attempts
from ttsstream.storage.settings import Storage

__all__ = ["Storage", "Store"]

Result = TypeVar("Result")
SAME_ANSWERS = 6  # wrong bytes that come this often are what the store holds, and no accident on the way
PARQUET_MAGIC = b"PAR1"
WARN_AFTER, WARN_EVERY = 1 / 100, 1 / 10  # of the deadline


class Store:
    """Reads and writes files by their names under a dataset's URL. It survives a fork and can be pickled.

    Each method outlasts passing failures for `Storage.retry_seconds`, and then raises a StorageError.
    """

    def __init__(self, url: str | os.PathLike[str], storage: Storage | None = None) -> None:
        self.url = without_secrets(os.fspath(url)) if "://" in os.fspath(url) else os.fspath(url)  # to be shown
        self.storage = storage or Storage()
        if not self.url or re.match(r"[a-z0-9]{2,}:/(?!/)", self.url):  # a Path turns s3:// into s3:/
            raise SettingsError(
                f"{self.url!r} is no place for a dataset. Give a folder, or a string like s3://bucket/name."
            )
        try:
            self.connection = Connection(os.fspath(url), self.storage)
        except (ValueError, ImportError, TypeError) as error:
            raise SettingsError(f"{self.url}: fsspec cannot open this URL: {cause_of(error)}.") from None
        self._was_allowed: set[str] = set()
        self._next_warning = 0.0

    def url_of(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{name}"

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return the file, or its bytes from `start` up to `end`. The caller checks how many came."""
        return self.read_checked(name, start or 0, end, lambda _: True)

    def read_checked(
        self,
        name: str,
        start: int,
        end: int | None,
        is_sound: Callable[[bytes], bool],
        *,
        attempts: Attempts | None = None,
        canary: str | None = None,
    ) -> bytes:
        """Read until the bytes are sound, or have so often been the same that they must be stored like that.

        A store that is down can seem to have lost or damaged a file: think of an empty mount point, or a gateway's
        error page. So with a `canary`, a Parquet file beside it, such an answer counts only while that can be read.
        """
        answers: Counter[int | None] = Counter()

        def is_settled(answer: int | None, attempts: Attempts) -> bool:
            if canary and not self._is_parquet(canary, attempts):
                raise ConnectionError(f"{canary} is gone too, so the store is down or the dataset was deleted")
            answers[answer] += 1
            return answers[answer] >= SAME_ANSWERS or not attempts.seconds

        def read(attempts: Attempts) -> bytes:
            try:
                data = self._read_once(name, start, end, attempts)
            except Exception as error:
                if canary and classify(error) is Failure.MISSING and not is_settled(None, attempts):
                    raise ConnectionError("it seems to be missing") from None
                raise
            if is_sound(data) or is_settled(checksum(data), attempts):
                return data
            raise ConnectionError("the bytes that came were damaged or cut short")

        return self._retried("read", name, read, attempts)

    def write(self, name: str, content: bytes | Path) -> None:
        """Make the file appear whole or not at all. A `Path` is a finished local file to copy."""
        self._retried("write", name, lambda attempts: self._write_once(name, content, attempts))

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists, and tell whether it holds this content now. Of two callers, one wins."""

        def create(attempts: Attempts) -> bool:
            try:
                self._write_once(name, content, attempts, mode="create")
            except Exception as error:
                if classify(error) is not Failure.TAKEN:
                    raise
                return False
            return True

        # A retry can lose to its own first try.
        return self._retried("write", name, create) or self.read_checked(name, 0, None, content.__eq__) == content

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the bytes of each file in a folder, by its name under the URL. A missing folder is empty."""
        path = self.connection.path_of(folder)
        try:
            entries = self._retried(
                "list", folder, lambda tries: self.connection.call(tries, 0, "ls", path, detail=True)
            )
        except MissingFileError:
            return {}
        files = (entry for entry in entries if entry["type"] == "file")
        return {f"{folder}/{entry['name'].rpartition('/')[2]}": entry["size"] for entry in files}

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""
        path = self.connection.path_of(name)
        with suppress(MissingFileError):
            self._retried("delete", name, lambda attempts: self.connection.call(attempts, 0, "rm_file", path))

    def _read_once(self, name: str, start: int, end: int | None, attempts: Attempts) -> bytes:
        path = self.connection.path_of(name)
        if end is not None and self.connection.is_local:
            end = min(end, os.path.getsize(path))  # Python would allocate all that is asked for
        if end is not None and end <= start:  # s3fs would send a malformed header
            return b""
        size = 0 if end is None else end - start
        try:
            data = bytes(self.connection.call(attempts, size, "cat_file", path, start=start, end=end))
        except Exception as error:
            if classify(error) is not Failure.PAST_THE_END:
                raise
            return b""
        if size and len(data) > size:
            raise RangeIgnoredError
        attempts.counts["bytes"] += len(data)
        return data

    def _is_parquet(self, name: str, attempts: Attempts) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError, RangeIgnoredError):
            return self._read_once(name, 0, len(PARQUET_MAGIC), attempts) == PARQUET_MAGIC
        return False

    def _write_once(self, name: str, content: bytes | Path, attempts: Attempts, **options: str) -> None:
        path = self.connection.path_of(name)
        if self.connection.is_local:
            _write_and_rename(Path(path), content, replace=not options)
        else:
            self.connection.upload(attempts, path, content, **options)

    def _retried(
        self, verb: str, name: str, request: Callable[[Attempts], Result], attempts: Attempts | None = None
    ) -> Result:
        attempts, was_denied = attempts or Attempts(self.storage.retry_seconds), False
        while True:
            try:
                result = request(attempts)
            except Exception as error:  # botocore's and aiohttp's errors share no base with OSError
                failure = classify(error)
                if failure is Failure.DENIED:
                    # Credentials that did work have expired, and new ones may be on their way. Others are wrong.
                    failure = Failure.PASSING if verb in self._was_allowed or not was_denied else failure
                    was_denied = True
                if failure is not Failure.PASSING or not attempts.back_off():
                    raise self._explained(verb, name, error, attempts) from None  # its text may hold a secret
                self._warn_now_and_then(f"Cannot {verb} {self.url_of(name)}: {cause_of(error)}", attempts)
            else:
                self._was_allowed.add(verb)
                return result

    def _warn_now_and_then(self, trouble: str, attempts: Attempts) -> None:
        if attempts.failing_for > max(1, attempts.seconds * WARN_AFTER) and time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + max(5, attempts.seconds * WARN_EVERY)
            logging.getLogger("ttsstream.storage").warning(f"{trouble}. Trying for {attempts.seconds:g} s in all.")

    def _explained(self, verb: str, name: str, error: Exception, attempts: Attempts) -> StorageError:
        place, failure = f"Cannot {verb} {self.url_of(name)}", classify(error)
        if failure is Failure.MISSING and verb != "write":
            return MissingFileError(f"{place}: it does not exist. Check the URL, or restore the file.")
        local_cure = "Check the path, its permissions and the free space."
        cure = local_cure if self.connection.is_local else cure_for(error, self.url)
        if failure is Failure.PASSING or (failure is Failure.DENIED and verb in self._was_allowed):
            place += f" after {attempts.counts['retries'] + 1:,} tries in {attempts.failing_for:.0f} s"
            cure += " To wait longer, raise Storage.retry_seconds or TTSSTREAM_RETRY_SECONDS."
        return (DeniedError if failure is Failure.DENIED else StorageError)(f"{place}: {cause_of(error)}. {cure}")


def _write_and_rename(target: Path, content: bytes | Path, *, replace: bool = True) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        if isinstance(content, Path):
            shutil.copyfile(content, temporary)
        else:
            temporary.write_bytes(content)
        with temporary.open("rb") as file:
            os.fsync(file.fileno())  # or a power cut could leave a manifest without its shards
        if not replace:
            try:
                return os.link(temporary, target)  # fails if the target exists, where a rename would not
            except OSError:  # also on a file system without links, which can only look first
                if target.exists():
                    raise FileExistsError(target) from None
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
