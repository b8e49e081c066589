"""Checks a sample's bytes against its record in the index, for the loader and for `ttsstream verify` alike."""

import numpy as np

from ttsstream.format.columns import Index
from ttsstream.format.sample import Sample, checksum, decode_sample
from ttsstream.recipe.model import Recipe


class Damage(str):
    """Why a sample is bad."""


NO_SHARD = Damage("its shard is missing")


def split_checked(records: Index, data: bytes) -> list[memoryview | Damage]:
    """Cut the bytes that were read for neighbouring records into one part for each."""
    parts: list[memoryview | Damage] = []
    first = int(records["offset"][0])
    for offset, size, digest in records[["offset", "size", "checksum"]].tolist():
        part = memoryview(data)[offset - first : offset - first + size]
        if len(part) < size:
            parts.append(Damage(f"only {len(part):,} of its {size:,} bytes are there"))
        else:
            parts.append(part if checksum(part) == digest else Damage("its checksum does not match"))
    return parts


def decode_checked(record: np.void, part: memoryview | Damage, recipe: Recipe) -> Sample | Damage:
    if isinstance(part, Damage):
        return part
    try:
        sample = decode_sample(part)
    except (ValueError, KeyError, RuntimeError) as error:  # it has the right checksum, so it was written like that
        return Damage(f"it cannot be decoded ({error!r:.200})")
    if sample.audio.shape != (record["samples"],) or sample.pitch.shape[1] != recipe.frames(record["samples"]):
        return Damage("its length is not the one in the index")
    return sample
