"""The files under one URL. Every byte that is read or written passes through here."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ttsstream.errors import MissingFileError, SettingsError, StorageError


@dataclass(frozen=True, kw_only=True)
class Storage:
    """How each worker reads. None of it changes the batches."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # for fsspec; may hold credentials
    connections: int = 8  # requests in flight
    read_ahead_bytes: int = 32 * 2**20

    def __post_init__(self) -> None:
        if self.connections < 1 or self.read_ahead_bytes < 0:
            raise SettingsError(f"{self}: connections must be at least 1, and read_ahead_bytes at least 0.")


class Store:
    """Reads and writes files by their names under a dataset's URL. It survives a fork and can be pickled."""

    def __init__(self, url: str | os.PathLike[str], storage: Storage | None = None) -> None:
        self.url = os.fspath(url)
        self.storage = storage or Storage()
        self._open: dict[int, fsspec.AbstractFileSystem] = {}
        if not self.url or re.match(r"[a-z0-9]{2,}:/(?!/)", self.url):  # a Path turns s3:// into s3:/
            raise SettingsError(
                f"{self.url!r} is no place for a dataset. Give a folder, or a string like s3://bucket/name."
            )
        try:
            file_system, root = fsspec.core.url_to_fs(self.url, **self._options())
        except (ValueError, ImportError, TypeError) as error:
            raise SettingsError(f"{self.url}: fsspec cannot open this URL: {error}") from None
        self._root: str = root.rstrip("/")  # absolute, so a later chdir does no harm
        self._open[os.getpid()] = file_system

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}}

    def url_of(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{name}"

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return the file, or its bytes from `start` up to `end`. The caller checks how many came."""
        with self._explained("read", name):
            return bytes(self._file_system().cat_file(f"{self._root}/{name}", start=start, end=end))

    def write(self, name: str, content: bytes | Path) -> None:
        """Make the file appear whole or not at all. A `Path` is a finished local file to copy."""
        file_system, path = self._file_system(), f"{self._root}/{name}"
        with self._explained("write", name):
            if isinstance(file_system, LocalFileSystem):
                _write_and_rename(Path(path), content)
            elif isinstance(content, Path):
                file_system.put_file(str(content), path)
            else:
                file_system.pipe_file(path, content)

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists, and tell whether it holds this content now. Of two callers, one wins."""
        file_system, path = self._file_system(), f"{self._root}/{name}"
        with self._explained("write", name):
            try:
                if isinstance(file_system, LocalFileSystem):
                    _write_and_rename(Path(path), content, replace=False)
                else:
                    file_system.pipe_file(path, content, mode="create")
                return True
            except OSError as error:
                if not isinstance(error, FileExistsError) and error.errno != errno.EINVAL:  # servers differ
                    raise
        return self.read(name) == content  # a retry can lose to its own first try

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the bytes of each file in a folder, by its name under the URL. A missing folder is empty."""
        with self._explained("list", folder):
            try:
                entries = self._file_system().ls(f"{self._root}/{folder}", detail=True)
            except FileNotFoundError:
                return {}
        files = (entry for entry in entries if entry["type"] == "file")
        return {f"{folder}/{entry['name'].rpartition('/')[2]}": entry["size"] for entry in files}

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""
        with self._explained("delete", name), suppress(FileNotFoundError):
            self._file_system().rm_file(f"{self._root}/{name}")

    def _file_system(self) -> fsspec.AbstractFileSystem:
        # A connection must not cross a fork.
        if os.getpid() not in self._open:
            self._open[os.getpid()] = fsspec.core.url_to_fs(self.url, **self._options())[0]
        return self._open[os.getpid()]

    def _options(self) -> dict[str, Any]:
        options = dict(self.storage.options)
        if self.url.startswith(("s3://", "s3a://")):
            pool = {"max_pool_connections": self.storage.connections}
            options |= {"use_listings_cache": False, "config_kwargs": pool | options.get("config_kwargs", {})}
        return options

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # botocore's and aiohttp's errors share no base with OSError
            place = f"Cannot {verb} {self.url_of(name)}"
            if isinstance(error, FileNotFoundError | NotADirectoryError) and verb == "read":
                raise MissingFileError(f"{place}: it does not exist. Check the URL, or restore the file.") from error
            if isinstance(error, FileNotFoundError):
                cure = "Create the bucket first."
            elif isinstance(self._file_system(), LocalFileSystem):
                cure = "Check the path, its permissions and the free space."
            elif isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                cure = "Check the credentials (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_PROFILE) and their rights."
            else:
                cure = "Check the endpoint (AWS_ENDPOINT_URL) and the network."
            raise StorageError(f"{place}: {str(error).rstrip('.') or type(error).__name__}. {cure}") from error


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
