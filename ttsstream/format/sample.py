"""One utterance as neighbouring members of a tar: KEY.f0.npy, KEY.json, KEY.txt and KEY.wav (or KEY.flac)."""

import io
import json
import tarfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import soundfile
import xxhash
from numpy.typing import NDArray

from ttsstream.format.records import MAX_SAMPLES, samples_at

BLOCK = tarfile.BLOCKSIZE
END_OF_TAR = bytes(2 * BLOCK)
WAV_HEADER = 44
NO_AUDIO = np.empty(0, np.int16)
NO_PITCH = np.empty((2, 0), np.float32)


@dataclass
class Sample:
    """What is stored of one utterance, decoded."""

    key: str
    audio: NDArray[np.int16]  # empty if it was not read
    pitch: NDArray[np.float32]  # [2, frames]: Hz with 0 for unvoiced, and the probability of voicing. Or empty
    text: str  # as written
    details: dict[str, Any]  # KEY.json: the labels, the cleaned text, the rate and the length
    columns: dict[str, Any] = field(default_factory=dict)  # the user's: texts, Python numbers and arrays

    def length_at(self, rate: int) -> int:
        """Return the clip's length in samples at this rate, whether or not its audio was read."""
        return int(samples_at(len(self.audio) or self.details["samples"], self.details["sample_rate"], rate))


def checksum(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data)


def encode_sample(sample: Sample, codec: str | None = None) -> bytes:
    """Return the members with their headers and padding. They hold no time or owner, so the bytes repeat.

    Without a codec it is a sidecar's entry, which has no audio.
    """
    arrays = {name: value for name, value in sample.columns.items() if isinstance(value, np.ndarray)}
    extras = {name: value for name, value in sample.columns.items() if name not in arrays}
    document = (sample.details | {"extras": extras}) if extras else sample.details
    members = {
        "f0.npy": _npy(np.ascontiguousarray(sample.pitch, "<f4")),
        "json": json.dumps(document, ensure_ascii=False, sort_keys=True).encode(),
        "txt": sample.text.encode(),
    }
    if codec:
        soundfile.write(audio := io.BytesIO(), sample.audio, sample.details["sample_rate"], "PCM_16", format=codec)
        members[codec] = audio.getvalue()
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
    """Read what `encode_sample` wrote, without copying the audio. Check the checksum first."""
    members, key, at = {}, "", 0
    while at < len(data):  # by hand, because tarfile would take longer than the utterance's prior and f0 together
        header = data[at : at + 135].tobytes()
        key, _, name = header[:100].rstrip(b"\0").decode().partition(".")
        size = int(header[124:], 8)
        if size < 0:
            raise ValueError("a member has a negative size")
        members[name] = data[at + BLOCK : at + BLOCK + size]
        at += BLOCK + size + -size % BLOCK
    audio = NO_AUDIO
    if "wav" in members:
        audio = np.frombuffer(members["wav"], "<i2", offset=WAV_HEADER)
    elif "flac" in members:
        audio = soundfile.read(io.BytesIO(members["flac"]), MAX_SAMPLES, dtype="int16")[0]
    npy, pitch = members.pop("f0.npy", None), NO_PITCH
    if npy is not None:
        pitch = np.frombuffer(npy, "<f4", offset=10 + int.from_bytes(npy[8:10], "little")).reshape(2, -1)
    details = json.loads(str(members["json"], "utf-8"))
    arrays = {name[:-4]: read_npy(content) for name, content in members.items() if name.endswith(".npy")}
    return Sample(key, audio, pitch, str(members["txt"], "utf-8"), details, details.pop("extras", {}) | arrays)


def read_npy(data: bytes | memoryview) -> NDArray[Any]:
    """Read an array of numbers, or raise ValueError. Unlike `np.load` it allocates nothing on the header's word."""
    header, formats = io.BytesIO(data[:16384]), np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(header) == (1, 0) else formats.read_array_header_2_0
    shape, by_column, dtype = read(header)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype} values, not numbers")
    return np.frombuffer(data, dtype, offset=header.tell()).reshape(shape, order="F" if by_column else "C")


def _npy(array: NDArray[Any]) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version=(1, 0))
    return stream.getvalue()
