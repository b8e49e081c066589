"""The exceptions that ttsstream raises on purpose.

Each takes its message alone, because a DataLoader rebuilds a worker's exception from its text.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class TTSStreamError(Exception):
    """The base class of every error that ttsstream raises on purpose.

    The message says where the problem is, what caused it and how to fix it.

    Example:
        >>> try:
        ...     TTSDataset("data/multi", batch_size=0)
        ... except TTSStreamError as error:
        ...     print(error)
        batch_size is 0. It must be a whole number from 1 to 1,000,000,000.
    """


class SettingsError(TTSStreamError, ValueError):
    """Raised when an argument, a flag or a recipe key is wrong. This error is also a `ValueError`.

    Example:
        >>> TTSDataset("data/multi", batch_size=8, split="dev")
        Traceback (most recent call last):
        ttsstream.errors.SettingsError: split is 'dev'. Choose from 'train', 'val', 'test', 'all'.
    """


class StateError(SettingsError):
    """Raised when a saved state is damaged, or belongs to other data or other settings.

    The state can be that of a `TTSLoader` or of a `Frontend`. This error is also a `SettingsError`.

    Example:
        >>> TTSLoader(TTSDataset("data/multi", batch_size=8)).load_state_dict({})
        Traceback (most recent call last):
        ttsstream.errors.StateError: The loader state is damaged: ...
    """


class DataError(TTSStreamError):
    """Raised when data cannot be used, such as a file list, a clip, a text or a stored dataset.

    Example:
        >>> TTSDataset("data/multi", batch_size=8).frontend.encode("☃")
        Traceback (most recent call last):
        ttsstream.errors.DataError: The text '☃' has characters that the corpus never had: ...
    """


class InvalidRow(DataError, ValueError):
    """One clip or text cannot be used. It is raised by code that does not know which row that is.

    Its arguments are a reason, in a few words that all such faults share, and a detail with the cause and the fix.
    """

    def __str__(self) -> str:
        return str(self.args[-1])


class StorageError(TTSStreamError):
    """Raised when a store, such as a folder or a bucket, cannot be read or written.

    Example:
        >>> TTSDataset("data/nothing", batch_size=8)
        Traceback (most recent call last):
        ttsstream.errors.MissingFileError: There is no dataset at data/nothing: ...
    """


class MissingFileError(StorageError):
    """The store answered that a file is not there."""


class DeniedError(StorageError):
    """The store refused the credentials, or there are none."""


class OutageError(StorageError):
    """The store kept failing for all of `Storage.retry_seconds`."""


def some(names: Iterable[object], limit: int = 8) -> str:
    """List the first few names, for a message."""
    listed = [repr(name) for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")


def counted(number: int, singular: str, plural: str | None = None) -> str:
    """Return a count with its noun, for a message: "1 speaker", "1,200 speakers". The plural adds an s by default."""
    if number == 1:
        return f"1 {singular}"
    return f"{number:,} {plural or singular + 's'}"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the sentence that follows "unknown name": the nearest match, and what there is."""
    choices = list(known)
    lowered = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(name.lower(), lowered, n=1)
    return (f"Did you mean {lowered[nearest[0]]!r}? " if nearest else "") + f"Choose from {some(choices, 12)}."


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import what one of the package's extras provides, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SettingsError(
            f"{purpose} needs the extra `{extra}` ({error}). Run: pip install 'ttsstream[{extra}]'"
        ) from None


def message_of(error: TTSStreamError) -> str:
    """Return the message without the traceback that a DataLoader puts before a worker's."""
    text, name = str(error), type(error).__name__
    return text.strip().rpartition(f"{name}: ")[2] if text.startswith(f"Caught {name} in ") else text
