"""Makes a version the latest, so that of two writers at once only one succeeds."""

import json
import re

from ttsstream.errors import DataError, MissingFileError, StorageError
from ttsstream.format.manifest import LATEST, decode_manifest, is_whole
from ttsstream.recipe.model import Section
from ttsstream.storage.store import Store

ENTRY = re.compile(rb'\{"version": "[0-9a-f]{16}", "job": "[0-9a-f]{16}"\}')


class Head(Section):
    """What a writer found when it began."""

    version: str | None  # the latest; empty if its manifest is damaged
    writes: int  # the entries under history/
    job: str | None  # that which published it


def read_head(store: Store) -> Head:
    numbers = [
        int(match[1]) for name in store.sizes("history") if (match := re.fullmatch(r"history/(\d+)\.json", name))
    ]
    writes, version = max(numbers, default=-1) + 1, _latest(store)
    entry = _entry(store, writes - 1)
    return Head(version=version, writes=writes, job=entry.get("job") if entry.get("version") == version else None)


def claim(store: Store, head: Head, version: str, job: str) -> None:
    """Take the next entry of the history. Only the writer that did may replace the latest manifest."""
    latest, entry = _latest(store), {"version": version, "job": job}
    if latest == version:
        return
    won_before = _entry(store, head.writes - 1) == entry  # and was killed just then
    if latest != head.version or not (won_before or store.create(_name(head.writes), json.dumps(entry).encode())):
        raise StorageError(
            f"Another writer has published a version at {store.url} since this run began, so this one published "
            "nothing. Run it again, with --update or --overwrite, to build on that version or to replace it."
        )


def _latest(store: Store) -> str | None:
    try:
        return decode_manifest(store.read_checked(LATEST, 0, None, is_whole), store.url_of(LATEST)).version
    except MissingFileError:
        return None
    except DataError:
        return ""


def _entry(store: Store, number: int) -> dict[str, str]:
    if number < 0:
        return {}
    data = store.read_checked(_name(number), 0, None, lambda data: bool(ENTRY.fullmatch(data)))
    return dict(json.loads(data)) if ENTRY.fullmatch(data) else {}


def _name(number: int) -> str:
    return f"history/{number:06d}.json"
