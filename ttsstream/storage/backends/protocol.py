"""What a Store asks of a kind of store."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ttsstream.storage.failures import Failure
from ttsstream.storage.retries import Attempts

Bytes = bytes | memoryview
# Of a file or a folder, as fsspec gives them: "type", "size", and whatever else the store knows.
Details = dict[str, Any]


class Route(NamedTuple):
    """The way that samples take."""

    name: str
    slow_because: str | None = None


class Backend(Protocol):
    """One try at each operation, on a file's name under the URL. The Store repeats those that fail, and explains them.

    It raises whatever its library does. It serves many threads at once, survives a fork and can be pickled.
    """

    is_local: bool
    can_publish: bool  # whether it can list and write as a conversion needs
    connections: int  # the reads to keep in flight

    def read(self, name: str, start: int, end: int | None, attempts: Attempts) -> bytes:
        """Return the bytes from `start` up to `end`, or to the end of the file if that comes first."""

    def read_samples(self, name: str, start: int, end: int, attempts: Attempts) -> Bytes:
        """Likewise, for the many reads of shards, which are worth a quicker way."""

    def peek(self, name: str, start: int, end: int) -> memoryview | None:
        """Return those bytes if that takes no wait at all. Whatever goes wrong is a None, never an error."""

    def write(self, name: str, content: bytes | Path, attempts: Attempts) -> None:
        """Make the file appear whole or not at all."""

    def create(self, name: str, content: bytes, attempts: Attempts) -> None:
        """Likewise, but fail with an error that is `Failure.TAKEN` if the file exists.

        Raise UnconditionalError if the store is known to be unable to check and write in one step.
        """

    def details(self, name: str, attempts: Attempts) -> Details:
        """Describe a file. Fail with an error that is `Failure.MISSING` only if the store says that it is not there."""

    def listing(self, folder: str, attempts: Attempts) -> dict[str, Details]:
        """Return the files and folders that are in the folder now, by their names there."""

    def remove(self, name: str, attempts: Attempts) -> None: ...

    def route(self) -> Route:
        """Tell how `read_samples` has been reading."""

    def classify(self, error: Exception) -> Failure:
        """Tell what an error of these methods means."""

    def fix_for(self, failure: Failure) -> str:
        """Return the sentence that tells a user what to do about it."""
