"""Checks a sample's bytes against its record in the index, for the loader and for `ttsstream verify` alike."""

from typing import NamedTuple

from ttsstream.format.records import Index
from ttsstream.format.sample import checksum


class Damage(str):
    """Why a sample is bad."""

    shard: int  # these two are known once a dataset has tried to decode it
    offset: int

    def at(self, part: "Piece") -> "Damage":
        damage = Damage(self)
        damage.shard, damage.offset = part.shard, part.offset
        return damage


NO_SHARD = Damage("its shard is missing")
OTHER_LENGTH = "its length is not the one in the index"


class Piece(NamedTuple):
    """What was read of an utterance from one file: its whole sample, or its entry in a sidecar."""

    shard: int
    offset: int
    data: memoryview | Damage


def split_checked(records: Index, data: bytes | memoryview) -> list[memoryview | Damage]:
    """Cut the bytes that were read for neighbouring records into one part for each."""
    parts: list[memoryview | Damage] = []
    first = int(records["offset"][0])
    for offset, size, digest in records[["offset", "size", "checksum"]].tolist():
        part = memoryview(data)[offset - first : offset - first + size]
        if len(part) < size:
            parts.append(Damage(f"it has only {len(part):,} of its {size:,} bytes"))
        else:
            parts.append(part if checksum(part) == digest else Damage("its checksum does not match"))
    return parts
