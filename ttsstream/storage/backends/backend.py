"""The backend for any fsspec store, which the others build on. A call to an asynchronous client can be cut short."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import fsspec
from fsspec.asyn import AsyncFileSystem, reset_lock

from ttsstream.storage.backends.redirects import confine_credentials
from ttsstream.storage.failures import Failure, UnconditionalError, answer_of, classify
from ttsstream.storage.retries import Attempts
from ttsstream.storage.settings import Storage
from ttsstream.storage.threads import in_own_thread

UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}
VERSION_DETAILS = ("ETag", "etag", "mtime", "LastModified")  # the stores' names for what changes with a file
NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_", "REQUESTS_CA_BUNDLE")

# By process and settings. They are kept, because a forked worker that collected one of its parent's would wait for
# an event loop that it does not have. fsspec's own cache is emptied by a fork, and misses a change of the variables.
_file_systems: dict[tuple[int, str], fsspec.AbstractFileSystem] = {}
_connecting: dict[tuple[int, str], threading.Lock] = {}
os.register_at_fork(after_in_child=reset_lock)  # before 2025.3.2, fsspec leaves a child its parent's dead event loop
Bytes = bytes | memoryview
# Of a file or a folder, as fsspec gives them: "type", "size", and whatever else the store knows.
Details = dict[str, Any]


class Route(NamedTuple):
    """The way that samples take."""

    name: str
    slow_because: str | None = None


class Backend:
    """One try at each operation, on a file's name under the URL. The Store repeats those that fail, and explains them.

    It raises whatever its library does. It serves many threads at once, survives a fork and can be pickled. Each
    process connects on its first call.
    """

    is_local = False
    can_publish = True  # whether it can list and write as a conversion needs
    connections = 64  # the reads to keep in flight. They hide a latency of 50 ms from one busy core
    may_hang = False  # its client is synchronous, and has no time-outs of its own
    variables: ClassVar[tuple[str, ...]] = ()  # how the environment variables that set the client up begin
    fixes: ClassVar[dict[Failure, str]] = {  # what an error tells the user to do
        Failure.MISSING: "Create the bucket first.",
        Failure.DENIED: "Check the credentials and their rights.",
    }
    default_fix = "Check the URL and the network."
    quota_fix = "The store limits your requests. Use fewer workers or Storage.connections, or read a copy."

    def __init__(self, url: str, storage: Storage) -> None:
        self.url, self.storage = url, storage
        self.connections = int(storage.connections or self.connections)
        file_system, self.root = self.connect()
        variables = sorted(item for item in os.environ.items() if item[0].upper().startswith(NETWORK + self.variables))
        self._token = fsspec.utils.tokenize(url, storage.options, self.connections, storage.timeout_seconds, variables)
        _file_systems.setdefault((os.getpid(), self._token), file_system)

    def read(self, name: str, start: int, end: int | None, attempts: Attempts, **options: Any) -> bytes:
        """Return the bytes from `start` up to `end`, or to the end of the file if that comes first."""
        attempts.counts["requests"] += 1
        path = self.path_of(name)
        size = (lambda: self.call(attempts, 0, "size", path) or 0) if end is None else end - start
        return bytes(self.call(attempts, size, "cat_file", path, start=start, end=end, **options))

    def read_samples(self, name: str, start: int, end: int, attempts: Attempts) -> Bytes:
        """Return a range of a shard. These reads are many, so a subclass may have a quicker way than `read`."""
        return self.read(name, start, end, attempts)

    def peek(self, name: str, ranges: Sequence[tuple[int, int]]) -> list[memoryview]:
        """Return what takes no wait at all of these ranges, each a start and a size. It may stop, but not fail."""
        return []

    def write(self, name: str, content: bytes | Path, attempts: Attempts, **options: Any) -> None:
        """Make the file appear whole or not at all."""
        if isinstance(content, Path):
            self.call(attempts, size_of(content), "put_file", str(content), self.path_of(name), **options)
        else:
            self.call(attempts, size_of(content), "pipe_file", self.path_of(name), content, **options)

    def create(self, name: str, content: bytes, attempts: Attempts) -> None:
        """Write a file, or fail with an error that is `Failure.TAKEN` if it exists.

        Raise UnconditionalError if the store is known to be unable to check and write in one step.
        """
        if self._only_looks_first():
            raise UnconditionalError
        try:
            self.write(name, content, attempts, mode="create")
        except Exception as error:
            # Backblaze B2 answers If-None-Match with 501.
            if isinstance(error, NotImplementedError) or answer_of(error).status == HTTPStatus.NOT_IMPLEMENTED:
                raise UnconditionalError from None
            raise

    def _only_looks_first(self) -> bool:
        """Tell whether mode="create" is fsspec's imitation, which another writer can come between."""
        if "::" in self.url:
            return True
        kind = type(self.file_system)
        return not issubclass(kind, AsyncFileSystem) and kind.pipe_file is fsspec.AbstractFileSystem.pipe_file

    def details(self, name: str, attempts: Attempts) -> Details:
        """Describe a file. Fail with an error that is `Failure.MISSING` only if the store says that it is not there."""
        return dict(self.call(attempts, 0, "info", self.path_of(name)))

    def listing(self, folder: str, attempts: Attempts) -> dict[str, Details]:
        """Return the files and folders that are in the folder now, by their names there."""
        self.forget(folder, attempts)  # other processes write there too
        path = self.path_of(folder)
        entries = {entry["name"].strip("/"): entry for entry in self.call(attempts, 0, "ls", path, detail=True)}
        entries.pop(path.strip("/"), None)  # a file lists itself
        return {name.rpartition("/")[2]: entry for name, entry in entries.items()}

    def forget(self, name: str, attempts: Attempts) -> None:
        """Drop what the client has kept of that file or folder."""
        self.file_system.invalidate_cache(self.path_of(name))

    def remove(self, name: str, attempts: Attempts) -> None:
        self.call(attempts, 0, "rm_file", self.path_of(name))

    def route(self) -> Route:
        """Tell how `read_samples` has been reading."""
        return Route(f"fsspec's {type(self.file_system).__name__}", "this kind of store has no signed links")

    def classify(self, error: Exception) -> Failure:
        """Tell what an error of these methods means."""
        return classify(error)

    def fix_for(self, error: Exception) -> str:
        """Return what the user should do about an error of these methods."""
        if answer_of(error).status == HTTPStatus.TOO_MANY_REQUESTS:
            return self.quota_fix
        return self.fixes.get(self.classify(error), self.default_fix)

    def connect(self) -> tuple[fsspec.AbstractFileSystem, str]:
        """Return a new client, and its path for the URL."""
        file_system, root = fsspec.core.url_to_fs(self.url, **self.options())
        return file_system, root

    def options(self) -> dict[str, Any]:
        """Return the arguments of a new client."""
        options = dict(self.storage.options)
        for inner in self.url.split("::")[1:]:  # a chain, such as simplecache::https://host, has options by scheme
            if (scheme := inner.partition("://")[0]) in ("http", "https"):
                own = options.get(scheme, {})
                options[scheme] = {**own, "client_kwargs": confine_credentials(own.get("client_kwargs", {}), inner)}
        return options

    def path_of(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"  # absolute, so a later chdir does no harm

    @property
    def file_system(self) -> Any:
        key = os.getpid(), self._token
        with _connecting.setdefault(key, threading.Lock()):  # or each of a worker's threads would look for credentials
            return _file_systems.get(key) or _file_systems.setdefault(key, self.connect()[0])

    def disconnect(self, file_system: fsspec.AbstractFileSystem) -> None:
        """Have the next call connect anew, which reads the credentials again, unless another thread saw to it."""
        if _file_systems.get(key := (os.getpid(), self._token)) is file_system:
            _file_systems.pop(key, None)

    def call(
        self, attempts: Attempts, size: int | Callable[[], int], method: str, *arguments: Any, **options: Any
    ) -> Any:
        """Call one of fsspec's methods, which moves about `size` bytes."""
        file_system = self.file_system
        if not isinstance(file_system, AsyncFileSystem) or "::" in self.url:  # a chain may only look asynchronous
            work = partial(getattr(file_system, method), *arguments, **options)
            return attempts.answer_to(partial(in_own_thread, work), size, hedges=False) if self.may_hang else work()
        request = getattr(file_system, f"_{method}")
        try:
            return attempts.answer_to(
                lambda: asyncio.run_coroutine_threadsafe(request(*arguments, **options), file_system.loop), size
            )
        except Exception as error:
            if self.classify(error) is Failure.DENIED:
                self.disconnect(file_system)
            raise


def size_of(content: bytes | Path) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)
