"""Checks a sample's bytes against its record in the index, for the loader and for `ttsstream verify` alike."""

import numpy as np

from ttsstream.format.columns import Index, samples_at
from ttsstream.format.sample import Sample, checksum, decode_sample
from ttsstream.recipe.model import MAX_RATE, MIN_RATE, Recipe


class Damage(str):
    """Why a sample is bad."""


NO_SHARD = Damage("its shard is missing")


def split_checked(records: Index, data: bytes | memoryview) -> list[memoryview | Damage]:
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


def decode_checked(
    record: np.void, part: memoryview | Damage, recipe: Recipe, rate: int | None = None
) -> Sample | Damage:
    """`recipe` is the stored one. The record counts samples at `rate`, which is by default that recipe's."""
    if isinstance(part, Damage):
        return part
    try:
        sample = decode_sample(part)
        own_rate = int(sample.details["sample_rate"]) if recipe.audio.own_rates else recipe.audio.sample_rate
    except (
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
    ) as error:  # it has the right checksum, so it was written like that
        return Damage(f"it cannot be decoded ({error!r:.200})")
    if sample.details.get("sample_rate") != own_rate or not MIN_RATE <= own_rate <= MAX_RATE:
        return Damage("its sample rate is not the dataset's")
    stored = recipe.audio.sample_rate
    frames = recipe.frames(samples_at(len(sample.audio), own_rate, stored)) if recipe.f0.track else 0
    samples = samples_at(len(sample.audio), own_rate, rate or stored)
    if sample.audio.ndim != 1 or samples != record["samples"] or sample.pitch.shape[1] != frames:
        return Damage("its length is not the one in the index")
    return sample
