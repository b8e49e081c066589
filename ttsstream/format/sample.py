"""One utterance as neighbouring members of a tar: KEY.f0.npy, KEY.json, KEY.txt and its audio, such as KEY.wav."""

import io
import json
import math
import struct
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pydantic_core
import soundfile
import xxhash
from numpy.typing import NDArray

from ttsstream.decoders.registry import AUDIO_EXTENSIONS
from ttsstream.errors import counted
from ttsstream.format.records import samples_at

if TYPE_CHECKING:
    from ttsstream.audio.encoded import EncodedClip

BLOCK = tarfile.BLOCKSIZE
END_OF_TAR = bytes(2 * BLOCK)
MEMBER_HEADER = struct.Struct("100s24x11s")  # the name, and the size in octal digits
WAV_HEADER = 44
NO_AUDIO = np.empty(0, np.int16)
NO_PITCH = np.empty((2, 0), np.float32)
IS_SOURCE = "is_source"  # in a sample's JSON: its audio member is the recording's own file


class EncodedFile(NamedTuple):
    """An audio file's bytes."""

    extension: str
    content: bytes | memoryview


@dataclass(slots=True)
class Sample:
    """What is stored of one utterance."""

    key: str
    audio: NDArray[Any]  # int16, or float32 from a recording's own file. Empty if it was not read, or not yet decoded
    pitch: NDArray[np.float32]  # [2, frames]: Hz with 0 for unvoiced, and the probability of voicing. Or empty
    text: str  # as written
    details: dict[str, Any]  # KEY.json: the labels, the cleaned text, the rate and the length
    columns: dict[str, Any] = field(default_factory=dict)  # the user's: texts, Python numbers and arrays
    file: EncodedFile | None = None  # its audio member, unless that is plain WAV, which needs no decoder
    encoded: "EncodedClip | None" = None  # decodes that file in place of `audio`, as far as it is needed

    def length_at(self, rate: int) -> int:
        """Return the clip's length in samples at this rate, whether or not its audio was read."""
        return int(samples_at(len(self.audio) or self.details["samples"], self.details["sample_rate"], rate))


checksum: Callable[[bytes | memoryview], int] = xxhash.xxh3_64_intdigest


def encode_sample(sample: Sample, codec: str | None = None) -> bytes:
    """Return the members with their headers and padding. They hold no time or owner, so the bytes repeat.

    Without a codec it has no audio member. Under "source", a sample without a file becomes FLAC.
    """
    arrays = {name: value for name, value in sample.columns.items() if isinstance(value, np.ndarray)}
    extras = {name: value for name, value in sample.columns.items() if name not in arrays}
    document = (sample.details | {"extras": extras}) if extras else sample.details
    members = {
        "f0.npy": _npy(np.ascontiguousarray(sample.pitch, "<f4")),
        "json": json.dumps(document, ensure_ascii=False, sort_keys=True).encode(),
        "txt": sample.text.encode(),
    }
    if codec and sample.file and sample.details.get(IS_SOURCE):
        members[sample.file.extension] = bytes(sample.file.content)
    elif codec:
        extension = "wav" if codec == "wav" else "flac"
        soundfile.write(audio := io.BytesIO(), sample.audio, sample.details["sample_rate"], "PCM_16", format=extension)
        members[extension] = audio.getvalue()
    if not sample.pitch.size:
        del members["f0.npy"]
    members |= {f"{name}.npy": _npy(array) for name, array in sorted(arrays.items())}
    parts = []
    for name, content in members.items():
        header = tarfile.TarInfo(f"{sample.key}.{name}")
        header.size = len(content)
        parts += [header.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % BLOCK)]
    return b"".join(parts)


def decode_sample(data: memoryview) -> Sample:
    """Read what `encode_sample` wrote, without copying or decoding the audio. Check the checksum first."""
    sample, at, end = Sample("", NO_AUDIO, NO_PITCH, "", {}), 0, len(data)
    while at < end:  # by hand, because tarfile would take longer than the utterance's prior and f0 together
        name, digits = MEMBER_HEADER.unpack_from(data, at)
        sample.key, _, field = name.rstrip(b"\0").decode().partition(".")
        size = int(digits, 8)
        if size < 0:
            raise ValueError("a member has a negative size")
        at += BLOCK
        content = data[at : at + size]
        at += size + -size % BLOCK
        if field == "json":
            sample.details = pydantic_core.from_json(content.tobytes())  # twice as fast as the json module
        elif field == "txt":
            sample.text = str(content, "utf-8")
        elif field == "f0.npy":
            sample.pitch = np.frombuffer(content, "<f4", offset=_find_npy_data(content)).reshape(2, -1)
        elif field.endswith(".npy"):
            sample.columns[field[:-4]] = read_npy(content)
        elif field in AUDIO_EXTENSIONS:
            sample.file = EncodedFile(field, content)
    if not isinstance(sample.details, dict) or not sample.details:
        raise ValueError("it has no JSON object")
    if "extras" in sample.details:
        sample.columns = sample.details.pop("extras") | sample.columns
    if sample.file and sample.file.extension == "wav" and not sample.details.get(IS_SOURCE):
        sample.audio, sample.file = np.frombuffer(sample.file.content, "<i2", offset=WAV_HEADER), None
    return sample


def read_npy(data: bytes | memoryview) -> NDArray[Any]:
    """Read an array of numbers, or raise ValueError. Unlike `np.load` it allocates nothing on the header's word."""
    start = _find_npy_data(data)
    shape, order, dtype, size = _parse_npy_header(bytes(data[: min(start, 16384)]))
    if size != len(data) - start:
        raise ValueError(f"it has {counted(len(data) - start, 'byte')} for an array of {size:,}")
    return np.ndarray(shape, dtype, data, start, None, order)


def _find_npy_data(data: bytes | memoryview) -> int:
    """Return where a .npy file's numbers begin. Its header's length has two bytes in version 1, and else four."""
    if len(data) < 12:
        raise ValueError("it is too short for a .npy file")
    if data[6] == 1:
        return 10 + data[8] + 256 * data[9]
    return 12 + int.from_bytes(data[8:12], "little")


@lru_cache(maxsize=4096)  # a column's arrays differ only in their lengths, and parsing costs more than all the rest
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], Literal["C", "F"], np.dtype[Any], int]:
    """Return an array's shape, order, type and bytes."""
    stream, formats = io.BytesIO(header), np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(stream) == (1, 0) else formats.read_array_header_2_0
    shape, by_column, dtype = read(stream)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype} values, not numbers")
    return shape, "F" if by_column else "C", dtype, math.prod(shape) * dtype.itemsize


def _npy(array: NDArray[Any]) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version=(1, 0))
    return stream.getvalue()
