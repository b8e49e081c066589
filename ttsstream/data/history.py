"""The steps that publishing and pruning share. docs/format.md has the protocol, and why it loses nothing."""

import json
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress

from ttsstream.data.latest import HISTORY, Head, count_entries, entry_name, find_head
from ttsstream.errors import DataError, MissingFileError, StorageError
from ttsstream.format.manifest import LATEST, decode_manifest, is_whole, version_path
from ttsstream.format.sample import checksum
from ttsstream.storage.store import Store

NOTICE = re.compile(rf"{HISTORY}/deleting-[0-9a-f]{{16}}\.txt")


def read_head(store: Store) -> Head:
    return find_head(store, _copied(store))


def check_can_append(store: Store) -> None:
    """Refuse a store on which two writers could both add the next entry, and so lose one's rows."""
    store.check_writes_are_guarded(HISTORY)


def append(store: Store, head: Head, version: str, job: str) -> bool:
    """Add the entry that follows `head`, and tell whether nobody else was first. Call `check_can_append` first."""
    won = store.create(entry_name(head.writes), json.dumps({"version": version, "job": job}).encode())
    if count_entries(store) <= head.writes:  # or whoever tries again would do so for ever
        raise StorageError(
            f"{store.url_of(entry_name(head.writes))} exists, but its folder does not list it. "
            "Write to a store whose listings are up to date, and not through a cache."
        )
    return won


def update_copy(store: Store) -> Head:
    """Bring manifest.json up to date. A write may land late, so each is followed by another look at the history."""
    copied = _copied(store)
    while (head := find_head(store, copied)).version and head.version != copied:
        name, copied = version_path(head.version or ""), head.version
        try:
            data = store.read_checked(name, 0, None, is_whole)
        except MissingFileError:  # it was followed and pruned just now
            continue
        decode_manifest(data, store.url_of(name))
        store.write(LATEST, data)
    return head


def delete(store: Store, head: Head, names: Sequence[str]) -> bool:
    """Delete files that no kept version needed at `head`. If the history has gone on, delete none and return False.

    The entry stops every writer that began to publish before the notice, and all later ones see the notice.
    """
    if not names or not head.version:
        return True
    check_can_append(store)
    job = uuid.uuid4().hex[:16]
    notice = f"{HISTORY}/deleting-{job}.txt"
    store.write(notice, sealed("\n".join(names).encode()))
    if won := append(store, head, head.version, job):
        for name in names:
            store.remove(name)
    store.remove(notice)  # not after a failure, when a request to delete may still be on its way
    return won


def being_deleted(store: Store) -> set[str]:
    """Return the names that no new version may use. Call it after reading the head."""
    names: set[str] = set()
    for notice in filter(NOTICE.fullmatch, store.sizes(HISTORY)):
        with suppress(MissingFileError):  # its work is done
            names.update(store.read_checked(notice, 0, None, is_sealed).decode(errors="replace").split()[1:])
    return names


def file_sizes(store: Store) -> dict[str, int]:
    """Return the bytes of every file where a version's may lie, by name."""
    return {name.lstrip("/"): size for folder in ("", "shards", "sides") for name, size in store.sizes(folder).items()}


def sealed(body: bytes) -> bytes:
    """Put a line with a checksum before a writer's own record."""
    return b"%016x\n" % checksum(body) + body


def is_sealed(data: bytes) -> bool:
    return data == sealed(data[17:])


def _copied(store: Store) -> str | None:
    try:
        return decode_manifest(store.read_checked(LATEST, 0, None, is_whole), store.url_of(LATEST)).version
    except MissingFileError:
        return None
    except DataError:
        return ""
