"""The files under one URL. Every byte that is read or written passes through here."""

import logging
import os
import re
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import TypeVar

from fsspec.utils import get_protocol

from ttsstream.errors import DeniedError, MissingFileError, OutageError, SettingsError, StorageError, counted
from ttsstream.storage.backends import BACKENDS
from ttsstream.storage.backends.backend import Backend, Bytes, Details
from ttsstream.storage.checked import SAME_ANSWERS, CheckedRead, Confirmations
from ttsstream.storage.failures import (
    ExplainedError,
    Failure,
    RangeIgnoredError,
    UnconditionalError,
    answer_of,
    cause_of,
    without_secrets,
)
from ttsstream.storage.retries import Attempts
from ttsstream.storage.settings import MIRRORS_VARIABLE, SINGLE_WRITER_VARIABLE, Storage

__all__ = ["Storage", "Store", "service_of"]

Result = TypeVar("Result")
WARN_AFTER, WARN_EVERY = 1 / 100, 1 / 10  # of the deadline
ERROR_TYPES = {Failure.DENIED: DeniedError, Failure.PASSING: OutageError}
REMOTE = re.compile(r"(s3a?|gs|gcs|az|abfss?|hf|https?)://(?!.*::)", re.DOTALL)


class Creation(Enum):
    DONE = auto()
    TAKEN = auto()  # the file exists
    UNSUPPORTED = auto()  # the store has no conditional writes


def service_of(url: str) -> tuple[str, str]:
    """Return the kind of store, and its host where the URL chooses that. Credentials are for one service."""
    scheme, host = get_protocol(url), url.partition("://")[2].partition("/")[0]
    return scheme, host.rpartition("@")[2] if scheme.startswith("http") or "@" in host else ""


class Store:
    """Reads and writes files by their names under a dataset's URL. It survives a fork and can be pickled.

    Each method outlasts passing failures for `Storage.retry_seconds`, and then raises a StorageError.
    """

    def __init__(self, url: str | os.PathLike[str], storage: Storage | None = None) -> None:
        self.url = without_secrets(os.fspath(url)) if "://" in os.fspath(url) else os.fspath(url)  # to be shown
        self.storage, self.service = storage or Storage(), service_of(os.fspath(url))
        if not self.url or re.match(r"[a-z0-9]{2,}:/(?!/)", self.url):  # a Path turns s3:// into s3:/
            raise SettingsError(
                f"{self.url!r} is no place for a dataset. Give a folder, or a string like s3://bucket/name."
            )
        try:
            self.backend = BACKENDS.get(get_protocol(url), Backend)(os.fspath(url), self.storage)
        except SettingsError:
            raise
        except (ValueError, ImportError, TypeError) as error:
            raise SettingsError(f"{self.url}: fsspec cannot open this URL: {cause_of(error)}.") from None
        self._was_allowed: set[str] = set()
        self._next_warning, self._takes_ranges, self._is_guarded = 0.0, False, False
        self._confirmations = Confirmations(SAME_ANSWERS if self.storage.retry_seconds else 1)

    @property
    def is_local(self) -> bool:
        """Whether the files lie in a folder of this machine."""
        return self.backend.is_local

    def check_can_publish(self) -> None:
        if not self.backend.can_publish:
            raise SettingsError(
                f"{self.url} can only be read, so no dataset can be made or changed there. "
                "Use the folder or the bucket that it serves."
            )

    def url_of(self, name: str) -> str:
        """Return the file's URL or path, to be shown."""
        url = f"{self.url.rstrip('/')}/{name}"
        return without_secrets(url) if "://" in url and "?" in name else url

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return the file, or its bytes from `start` up to `end`. The caller checks how many came."""
        return self.read_checked(name, start or 0, end, lambda _: True)

    def read_checked(self, name: str, start: int, end: int | None, is_sound: Callable[[bytes], bool]) -> bytes:
        """Read until the bytes are sound, or have so often been the same that they must be stored like that."""
        read = CheckedRead(self.backend, self._confirmations, name)
        return self._with_retries("read", name, partial(read.attempt, self.backend.read, start, end, is_sound))

    def read_samples(
        self,
        name: str,
        start: int,
        end: int,
        is_sound: Callable[[Bytes], bool],
        attempts: Attempts,
        canary: str,
        peers: Sequence[str] = (),
    ) -> Bytes:
        """Do as `read_checked` for a range of a shard, by the quickest way. `CheckedRead` explains the last two."""
        read = CheckedRead(self.backend, self._confirmations, name, canary, peers)
        request = partial(read.attempt, self.backend.read_samples, start, end, is_sound)
        data = self._with_retries("read", name, request, attempts)
        self._takes_ranges = self._takes_ranges or start > 0
        return data

    def wait_until_up(self, canary: str) -> None:
        """Return once this Parquet file of ours can be read, which shows that the store works."""
        self._with_retries(
            "read", canary, CheckedRead(self.backend, self._confirmations, canary, canary).check_store_is_up
        )

    def write(self, name: str, content: bytes | Path) -> None:
        """Make the file appear whole or not at all. A `Path` is a finished local file to copy."""
        self._with_retries("write", name, partial(self.backend.write, name, content))

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists, and tell whether it holds this content now.

        Of two callers one wins, on a store that passes `check_writes_are_guarded`.
        """
        outcome = self._try_to_create(name, content)
        if outcome is Creation.UNSUPPORTED:
            if not self.storage.single_writer:
                raise self._unguarded_error()
            try:
                self.read(name)
            except MissingFileError:
                self.write(name, content)
                return True
        # A retry can lose to its own first try.
        return outcome is Creation.DONE or self.read_checked(name, 0, None, content.__eq__) == content

    def check_writes_are_guarded(self, folder: str) -> None:
        """Refuse a store on which two writers could both `create` one file, unless the user says that there is one.

        Some stores accept the condition and then ignore it, so this tries it out, on a temporary file in `folder`.
        """
        if self.storage.single_writer or self._is_guarded:
            return
        name = f"{folder}/.probe.{uuid.uuid4().hex}.tmp"
        # The second try should fail. The third is for when another writer has tidied the file away in between.
        for _ in range(3):
            if (outcome := self._try_to_create(name, b"probe")) is not Creation.DONE:
                break
        if outcome is not Creation.UNSUPPORTED:
            self.remove(name)
        if outcome is not Creation.TAKEN:
            raise self._unguarded_error()
        self._is_guarded = True

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the bytes of each file in a folder, by its name under the URL. A missing folder is empty."""
        entries = self.listing(folder)
        return {f"{folder}/{name}": entry["size"] for name, entry in entries.items() if entry["type"] == "file"}

    def listing(self, folder: str) -> dict[str, Details]:
        """Return fsspec's details of the files and folders in a folder, by their names there."""
        try:
            return self._with_retries("list", folder, partial(self.backend.listing, folder))
        except MissingFileError:
            return {}

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""
        with suppress(MissingFileError):
            self._with_retries("delete", name, partial(self.backend.remove, name))

    def _try_to_create(self, name: str, content: bytes) -> Creation:
        def create(attempts: Attempts) -> Creation:
            try:
                self.backend.create(name, content, attempts)
            except UnconditionalError:
                return Creation.UNSUPPORTED
            except Exception as error:
                if self.backend.classify(error) is not Failure.TAKEN:
                    raise
                return Creation.TAKEN
            return Creation.DONE

        return self._with_retries("write", name, create)

    def _unguarded_error(self) -> SettingsError:
        return SettingsError(
            f"{self.url}: this store has no conditional writes, so two writers at once could lose each other's rows. "
            "Make sure that no other conversion, update, derivation or prune of this dataset is running, and say so "
            f"with --single-writer, Storage(single_writer=True) or {SINGLE_WRITER_VARIABLE}=1."
        )

    def _with_retries(
        self, verb: str, name: str, request: Callable[[Attempts], Result], attempts: Attempts | None = None
    ) -> Result:
        """Repeat a request while its failure may pass, and then raise a StorageError that explains it."""
        attempts, denials = attempts or Attempts(self.storage), 0

        def is_worth_retrying(error: Exception) -> bool:
            nonlocal denials
            failure = self.backend.classify(error)
            denials += failure is Failure.DENIED
            # Credentials that did work have expired, and new ones may be on their way. Others are wrong.
            may_be_renewed = failure is Failure.DENIED and (verb in self._was_allowed or denials == 1)
            is_error_page = isinstance(error, RangeIgnoredError) and self._takes_ranges  # of a gateway
            if passes := failure is Failure.PASSING or may_be_renewed or is_error_page:
                self._warn_now_and_then(f"Cannot {verb} {self.url_of(name)}", error, attempts)
            return passes

        try:
            result = attempts.run(partial(request, attempts), is_worth_retrying)
        except Exception as error:  # the clients' errors share no base with OSError
            raise self._explain_error(verb, name, error, attempts) from None  # its text may hold a secret
        self._was_allowed.add(verb)
        return result

    def _warn_now_and_then(self, place: str, error: Exception, attempts: Attempts) -> None:
        seconds, wait = self.storage.retry_seconds, answer_of(error).wait
        if max(1, seconds * WARN_AFTER) < attempts.failing_for + wait and time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + max(5, seconds * WARN_EVERY)
            advice = self.backend.quota_fix if wait else f"Trying for {seconds:g} s in all."
            logging.getLogger("ttsstream.storage").warning(f"{place}: {cause_of(error)}. {advice}")

    def _explain_error(self, verb: str, name: str, error: Exception, attempts: Attempts) -> StorageError:
        place, failure = f"Cannot {verb} {self.url_of(name)}", self.backend.classify(error)
        if failure is Failure.MISSING and verb != "write":
            return MissingFileError(f"{place}: it does not exist. Check the URL, or restore the file.")
        fix = error.fix if isinstance(error, ExplainedError) else self.backend.fix_for(error)
        if failure is Failure.PASSING or (failure is Failure.DENIED and verb in self._was_allowed):
            place += f" after {counted(attempts.counts['retries'] + 1, 'try', 'tries')} in {attempts.failing_for:.0f} s"
            fix += " To wait longer, raise Storage.retry_seconds or TTSSTREAM_RETRY_SECONDS."
        return ERROR_TYPES.get(failure, StorageError)(f"{place}: {cause_of(error)}. {fix}")


def store_for(root: str, home: Store) -> Store:
    """Return the store of a root that the dataset at `home` names, or of the user's mirror of it.

    The manifest may be somebody else's, so it gets no say over the user's files and credentials.
    """
    storage = home.storage
    mirrors = {os.fspath(old).rstrip("/"): os.fspath(new).rstrip("/") for old, new in storage.mirrors.items()}
    old = max((old for old in mirrors if f"{root}/".startswith(f"{old}/")), key=len, default=None)
    if old is not None and ".." not in root.split("/") and "::" not in root:
        root = mirrors[old] + root.removeprefix(old)
    elif not (REMOTE.match(root) or (home.is_local and os.path.isabs(root) and "::" not in root)):
        raise SettingsError(
            f"The dataset {home.url} has its audio in {root}, and only you can choose that place for it. If the tars "
            f"are there, or elsewhere, say so: Storage(mirrors={{{root!r}: 'PLACE'}}), or {MIRRORS_VARIABLE}=OLD=NEW."
        )
    # A folder has no use for options, so they are meant for its tars, unless the manifest would pick their host.
    is_meant = home.is_local and (old is not None or not service_of(root)[1])
    return Store(root, storage if is_meant or service_of(root) == home.service else replace(storage, options={}))
