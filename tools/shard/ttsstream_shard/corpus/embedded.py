"""Audio and arrays that a record brings along. They can be read only once, so they wait in a file."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow
from ttsstream.format.fields import Record
from ttsstream.writing import check_limits, parse_json

MAX_ARRAY_BYTES = 2**28
RATE_NAMES = ("sample_rate", "sampling_rate", "sr")
SOUND_PARTS = ("", ".bytes", ".array")  # of a field, or of Hugging Face's object for the audio
# Clips that bring their audio along may all have one name, such as audio.wav. The first keeps it, and the others get
# their checksum after it. Which one comes first can change, so an update tells such clips apart by their audio alone.
CHECKSUM_SUFFIX = re.compile(r"-[0-9a-f]{16}$")
Place = tuple[int, int, int]  # in a spool: the start, the size and the checksum


@dataclass(frozen=True)
class Spool:
    """The file in which one source's audio and arrays wait."""

    path: str

    def append(self, data: bytes) -> Place:
        with open(self.path, "ab") as file:
            start = file.tell()
            file.write(data)
        return start, len(data), xxhash.xxh3_64_intdigest(data)

    def read(self, start: int, end: int) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(start)
            return file.read(end - start)


def sound_in(record: Record, name: str) -> Any:
    """Return the bytes or the samples that a flat record has under a name, or None."""
    values = (record.get(name + part) for part in SOUND_PARTS)
    return next((value for value in values if not isinstance(value, str | int | float | dict | None)), None)


def encode_sound(record: Record, name: str) -> bytes:
    """Return a record's audio as the bytes of a file, or raise InvalidRow."""
    sound = sound_in(record, name)
    if isinstance(sound, bytes | bytearray | memoryview):
        check_limits("its audio", size=len(sound))
        return bytes(sound)
    rates = (record.get(prefix + rate) for prefix in (f"{name}.", "") for rate in RATE_NAMES)
    rate = next(filter(None, rates), None)
    if hasattr(sound, "get_all_samples"):  # torchcodec's decoder, as Hugging Face's datasets give it
        decoded = sound.get_all_samples()
        sound, rate = decoded.data, decoded.sample_rate
    return _encode_wav(_to_array(sound, "unreadable audio"), rate)


def read_array(value: Any) -> str | NDArray[Any]:
    """Return the path that an array column's value is, or else the array itself."""
    if isinstance(value, str):
        if not (value.startswith("[") and value.endswith("]")):
            return value
        with suppress(ValueError):
            value = parse_json(value)
    if (array := _to_array(value, "unusable array")).nbytes > MAX_ARRAY_BYTES:
        raise InvalidRow("unusable array", "its array is over the limit of 256 MiB. Cut the clip into sentences.")
    return array


def encode_array(array: NDArray[Any]) -> bytes:
    """Return the bytes of a .npy file."""
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getvalue()


def _to_array(value: Any, reason: str) -> NDArray[Any]:
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError):
        array = np.empty((), object)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise InvalidRow(reason, f"a {type(value).__name__} stands where an array of numbers should. Correct it.")
    return array


def _encode_wav(samples: NDArray[Any], rate: Any) -> bytes:
    """Return an array of samples as a WAV file, or raise InvalidRow."""
    from scipy.io import wavfile  # libsndfile would stamp a float file with the time

    if not isinstance(rate, int | float | np.number) or not 1000 <= float(rate) <= 768_000 or float(rate) % 1:
        raise InvalidRow("unreadable audio", f"its sample_rate is {rate!r:.40}. Give the array's, in whole Hz.")
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    is_pcm = samples.dtype in (np.int16, np.int32)
    if samples.ndim > 2 or samples[:1].size > 64 or not (is_pcm or samples.dtype.kind == "f"):
        raise InvalidRow(
            "unreadable audio",
            f"its array is {samples.dtype} {list(samples.shape)}. Give floats, int16 or int32 on one or two axes.",
        )
    check_limits("its array", size=samples.size * min(4, samples.itemsize))
    wavfile.write(file := io.BytesIO(), int(rate), samples if is_pcm else samples.astype(np.float32))
    return file.getvalue()
