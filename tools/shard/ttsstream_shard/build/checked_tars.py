"""Tells an update whether somebody's tar still has the bytes that were indexed, without reading it every time.

A version holds each tar's SHA-256, but no file's time, because the same input must give the same version. So a file
beside the versions remembers which sizes, times and ETags were seen with which SHA-256. It is only a cache.
"""

import hashlib
from collections.abc import Iterable

from ttsstream.errors import MissingFileError
from ttsstream.writing import Store, key_of
from ttsstream_shard.corpus.filesystem import read_range
from ttsstream_shard.formats.tars import UNVERSIONED, reading_tar

CHECKED_TARS = "tars.checked"
STEP = 16 * 2**20


def hash_tar_state(stamp: str, sha256: str) -> str:
    return f"{key_of(ascii(stamp), sha256):016x}"


def has_content(url: str, size: int, stamp: str, sha256: str, checked: set[str]) -> bool:
    """Tell whether a tar has this SHA-256. It is read only if `checked` lacks its state."""
    if hash_tar_state(stamp, sha256) in checked and not stamp.startswith(UNVERSIONED):
        return True
    digest = hashlib.sha256()
    with reading_tar(url):
        for start in range(0, size, STEP):
            digest.update(read_range(url, start, min(start + STEP, size)))
    return digest.hexdigest() == sha256


def read_checked_tars(store: Store) -> set[str]:
    try:
        return set(store.read(CHECKED_TARS).decode(errors="replace").split())
    except MissingFileError:
        return set()


def write_checked_tars(store: Store, states: Iterable[str]) -> None:
    """Add these states to those that the store has."""
    known = read_checked_tars(store)
    if new := set(states) - known:
        store.write(CHECKED_TARS, "".join(f"{state}\n" for state in sorted(known | new)).encode())
