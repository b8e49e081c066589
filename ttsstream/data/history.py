"""Reads a dataset's history, which tells its latest version. docs/format.md has the protocol.

manifest.json is only a copy of that version's manifest. A slow writer can set it back, and leave it so if it dies.
"""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress

from ttsstream.errors import DataError, MissingFileError, OutageError, StorageError
from ttsstream.format.manifest import LATEST, is_whole, parse_manifest, version_path
from ttsstream.recipe.model import Section
from ttsstream.storage.store import Store

HISTORY = "history"
ENTRY = re.compile(rb'\{"version": "[0-9a-f]{16}", "job": "[0-9a-f]{16}"\}')


class Head(Section):
    """The end of a dataset's history, as someone found it."""

    version: str | None  # the latest; None if there is none, and empty if its manifest is damaged
    writes: int  # the entries so far, and so the number of the next
    job: str | None  # that of the last entry, if that names this version


def read_head(store: Store) -> Head:
    """Return the end of the history, and change nothing."""
    return find_head(store, read_copied_version(store))


def latest_version(store: Store, copied: str) -> str:
    """Return the version for a reader that has just found `copied` in manifest.json."""
    latest = copied
    if not re.search("https?://", store.url):  # a web server lists no folders
        try:
            latest = find_head(store, copied).version or copied
        except OutageError:
            raise  # the history may well name a later version
        except StorageError:
            pass  # this reader may not list the bucket
    if latest != copied:
        logging.getLogger("ttsstream.storage").warning(
            f"{store.url_of(LATEST)} holds version {copied}, but {latest} was published after it, and is used. "
            "If no conversion is running, run the last one again."
        )
    return latest


def read_copied_version(store: Store) -> str | None:
    """Return the version in manifest.json: None if the file is missing, and empty if it is damaged."""
    try:
        return str(parse_manifest(store.read_checked(LATEST, 0, None, is_whole), store.url_of(LATEST))["version"])
    except MissingFileError:
        return None
    except DataError:
        return ""


def find_head(store: Store, copied: str | None) -> Head:
    """Return the end of the history. `copied` is the version in manifest.json, which must be read first.

    That version counts where the history does not know it, as in a dataset that was copied without a history. It also
    counts where the last entry has no manifest, as earlier releases left it when they were killed.
    """
    writes = count_entries(store)
    last = _read_entry(store, writes - 1)
    by_the_copy = Head(version=copied, writes=writes, job=None)
    if not last:
        return by_the_copy
    if last["version"] == copied:
        return Head(writes=writes, **last)
    if copied and copied not in read_versions(store, range(writes)):
        return by_the_copy

    # The copy is missing or stale, so the last entry counts if its manifest exists.
    try:
        store.read(version_path(last["version"]), 0, 1)
    except MissingFileError:
        was_followed_and_pruned = count_entries(store) > writes
        return find_head(store, copied) if was_followed_and_pruned else by_the_copy
    return Head(writes=writes, **last)


def read_versions(store: Store, numbers: range) -> Iterator[str]:
    """Yield the versions that these entries name, the newest first."""
    for number in reversed(numbers):
        if entry := _read_entry(store, number):
            yield entry["version"]


def count_entries(store: Store) -> int:
    matches = (re.fullmatch(rf"{HISTORY}/(\d+)\.json", name) for name in store.sizes(HISTORY))
    return max((int(match[1]) + 1 for match in matches if match), default=0)


def entry_name(number: int) -> str:
    return f"{HISTORY}/{number:06d}.json"


def _read_entry(store: Store, number: int) -> dict[str, str]:
    """Return an entry's version and job, or nothing if the entry is missing or damaged."""
    data = b""
    with suppress(MissingFileError):
        if number >= 0:
            data = store.read_checked(entry_name(number), 0, None, lambda data: bool(ENTRY.fullmatch(data)))
    return dict(json.loads(data)) if ENTRY.fullmatch(data) else {}
