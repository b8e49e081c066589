"""One utterance as a stretch of a tar: the members KEY.f0.npy, KEY.json, KEY.txt and KEY.wav (or KEY.flac)."""

import io
import json
import tarfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
import xxhash
from numpy.typing import NDArray

BLOCK = tarfile.BLOCKSIZE
END_OF_TAR = bytes(2 * BLOCK)
WAV_HEADER = 44


@dataclass(frozen=True)
class Sample:
    key: str
    audio: NDArray[np.int16]
    pitch: NDArray[np.float32]  # [2, frames]: Hz with 0 for unvoiced, and the probability of voicing
    text: str  # as written
    details: dict[str, Any]  # KEY.json

    @property
    def waveform(self) -> NDArray[np.float32]:
        return to_float(self.audio)


def to_float(audio: NDArray[np.int16]) -> NDArray[np.float32]:
    return np.multiply(audio, 1 / 32768, dtype=np.float32)


def checksum(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data)


def encode_sample(sample: Sample, codec: str) -> bytes:
    """Return the members with their headers and padding. They hold no time or owner, so the bytes repeat."""
    audio, pitch = io.BytesIO(), io.BytesIO()
    soundfile.write(audio, sample.audio, sample.details["sample_rate"], "PCM_16", format=codec)
    np.lib.format.write_array(pitch, np.ascontiguousarray(sample.pitch, "<f4"), version=(1, 0))
    members = {
        "f0.npy": pitch.getvalue(),
        "json": json.dumps(sample.details, ensure_ascii=False, sort_keys=True).encode(),
        "txt": sample.text.encode(),
        codec: audio.getvalue(),
    }
    parts = []
    for field, content in members.items():
        header = tarfile.TarInfo(f"{sample.key}.{field}")
        header.size = len(content)
        parts += [header.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % BLOCK)]
    return b"".join(parts)


def decode_sample(data: memoryview) -> Sample:
    """Read what `encode_sample` wrote, without copying the audio. Check the checksum first."""
    members, key, at = {}, "", 0
    while at < len(data):  # by hand, because tarfile would take longer than the utterance's prior and f0 together
        key, _, field = bytes(data[at : at + 100]).rstrip(b"\0").decode().partition(".")
        size = int(bytes(data[at + 124 : at + 135]), 8)
        if size < 0:
            raise ValueError("a member has a negative size")
        members[field] = data[at + BLOCK : at + BLOCK + size]
        at += BLOCK + size + -size % BLOCK
    if "wav" in members:
        audio = np.frombuffer(members["wav"], "<i2", offset=WAV_HEADER)
    else:
        audio = soundfile.read(io.BytesIO(members["flac"]), dtype="int16")[0]
    npy = members["f0.npy"]
    pitch = np.frombuffer(npy, "<f4", offset=10 + int.from_bytes(npy[8:10], "little")).reshape(2, -1)
    return Sample(key, audio, pitch, str(members["txt"], "utf-8"), json.loads(bytes(members["json"])))
