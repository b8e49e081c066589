"""Makes, of a sample in somebody else's tar, the sample that a conversion would have stored."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from ttsstream.audio.encoded import EncodedClip
from ttsstream.audio.storing import Stored, storable_rate
from ttsstream.data.released_tars import read_released_clip
from ttsstream.format.fields import FieldMap
from ttsstream.format.foreign import (
    AUDIO_FIELDS,
    ForeignClip,
    as_number,
    by_clip,
    fields_ending,
    members_in,
    record_of,
)
from ttsstream.format.manifest import TarRoot
from ttsstream.format.sample import NO_AUDIO, NO_PITCH, WAV_HEADER, EncodedFile, Sample
from ttsstream.recipe.model import Audio

PLAIN_HEADER = struct.Struct("<8x16sI4x8sI")  # the format, the rate, the sample's size, and the data's length
MONO_PCM, SIXTEEN_BITS = b"WAVEfmt \x10\0\0\0\x01\0\x01\0", b"\2\0\x10\0data"


def read_foreign_sample(data: memoryview, source: TarRoot, has_text: bool) -> Sample:
    """Return the sample with its audio undecoded, and without its key and its labels, which the index has."""
    names, contents = members_in(data)
    clip = (read_released_clip if source.rules == 1 else read_clip)(contents, source, has_text)
    details = {"audio": names[clip.audio_field], "phonemized": source.phonemized}
    file = EncodedFile(clip.audio_field.rpartition(".")[2], contents[clip.audio_field])
    return Sample("", NO_AUDIO, NO_PITCH, clip.text, details, clip.columns, file)


def describe_source(clip: EncodedClip) -> dict[str, Any]:
    """Return the size and the checksum by which a conversion knows a clip. Those of a segment are of its samples."""
    content = clip.checked.channels.tobytes() if clip.segment else clip.content
    return {"source_bytes": len(content), "source_checksum": xxhash.xxh3_64_hexdigest(content)}


def read_clip(members: Mapping[str, memoryview], source: TarRoot, has_text: bool) -> ForeignClip:
    """Return the first clip among a sample's members, which go by their fields.

    Indexing calls this too. Wherever the result is not what the converter has read, it stores that in a sidecar.
    """
    if len(members) == 1:
        return ForeignClip(next(iter(members)), "", {})
    fields = _parse_fields(source.columns, source.text_field)
    clip = by_clip(members, fields.named.get("audio"))[0]
    sounds = fields_ending(clip, AUDIO_FIELDS)
    contents = {field: b"" if field in sounds else bytes(content) for field, content in clip.items()}
    values, columns = fields.read(record_of(contents, fields)), {}
    for column in fields.own:
        name, _, kind = column.partition(":")
        with suppress(KeyError, TypeError, ValueError):
            columns[name] = as_number(name, values[column]) if kind == "number" else str(values[column])
    return ForeignClip(sounds[0], values.get("text", "") if has_text else "", columns)


@lru_cache(64)
def _parse_fields(columns: tuple[str, ...], text_field: str | None) -> FieldMap:
    return FieldMap.parse(",".join(columns), text_field)


def view_plain_wav(content: bytes | memoryview, settings: Audio, at_own_rate: bool) -> Stored | None:
    """Return the samples of a 16-bit mono WAV without a copy, if they are what a conversion would store."""
    if len(content) <= WAV_HEADER or settings.trim_db:
        return None
    format_chunk, rate, sample_size, size = PLAIN_HEADER.unpack_from(content)
    is_plain = format_chunk == MONO_PCM and sample_size == SIXTEEN_BITS
    is_whole = size == len(content) - WAV_HEADER and size % 2 == 0
    wanted_rate = storable_rate(rate) if at_own_rate else settings.sample_rate
    if is_plain and is_whole and rate == wanted_rate:
        return Stored(np.frombuffer(content, "<i2", offset=WAV_HEADER), rate)
    return None
