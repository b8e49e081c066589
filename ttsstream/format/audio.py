"""Decodes a file's bytes as mono floats, or says why they cannot be used."""

import io
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import soundfile
import xxhash
from numpy.typing import NDArray

from ttsstream_shard.corpus.rows import Recording, Unusable

MAX_SECONDS = 600
MAX_FILE_BYTES = 2**31
MAX_PEAK = 4.0  # float files may overshoot 1; far above it they are on another scale
PIPE_PLACEHOLDER = 0x7FFF0000  # a WAV written to a pipe claims at least this many bytes
UNKNOWN_LENGTH = 2**62
SEGMENT_SLACK = 0.05  # seconds that a segment may reach past the end, as rounded durations do


def header_seconds(source: bytes | BinaryIO, name: str) -> float:
    """Return the length that a file (by its path's bytes) or a stream claims, before any memory is spent on it."""
    with _opened(source, name) as file:
        return float(file.frames / file.samplerate)


def check_length(seconds: float, name: str, size: int = 0) -> float:
    if seconds > MAX_SECONDS or size > MAX_FILE_BYTES:
        raise Unusable("too long", f"{name} is over the limit of {MAX_SECONDS} s or 2 GiB. Cut it into sentences.")
    return seconds


def decode(data: bytes, name: str) -> Recording:
    """libsndfile gives what there is of a cut file without complaint, so each way to notice one is used here."""
    stream = io.BytesIO(data)
    with _opened(stream, name) as file:
        check_length(file.frames / file.samplerate, name)
        channels = file.read(file.frames, dtype="float32", always_2d=True)
        if len(channels) < 0.98 * file.frames or _is_cut(data, file):
            raise Unusable("cut short", f"{name} holds less audio than it should. Copy it again. {_convert(name)}")
        if file.format == "MP3" and len(data) - stream.tell() > max(1024, len(data) / 50):
            raise unreadable(name, "only its start can be decoded, as happens to an MP3 without a Xing header")
        return recording_of(channels, file.samplerate, data, name)


def decode_segment(path: bytes, name: str, offset: float, seconds: float | None) -> Recording:
    with _opened(path, name) as file:
        rate = file.samplerate
        wanted = segment_seconds(file.frames / rate, name, offset, seconds)
        file.seek(round(offset * rate))
        channels = file.read(round(wanted * rate), dtype="float32", always_2d=True)
    segment_seconds(offset + len(channels) / rate, name, offset, wanted)
    return recording_of(channels, rate, channels.tobytes(), name)


def segment_seconds(whole: float, name: str, offset: float, seconds: float | None) -> float:
    if offset >= whole or offset + (seconds or 0) > whole + SEGMENT_SLACK:
        raise Unusable(
            "cut short",
            f"{name} ends at {whole:.2f} s, but the segment at {offset + (seconds or 0):.2f} s. "
            "Correct its offset or its duration.",
        )
    return check_length(min(seconds or whole, whole - offset), name)


def recording_of(channels: NDArray[np.float32], sample_rate: int, source: bytes, name: str) -> Recording:
    """Check [samples, channels], and mix them."""
    if not channels.size:
        raise Unusable("empty audio", f"the header of {name} says that it holds no samples. {_convert(name)}")
    if not np.isfinite(channels).all():
        raise Unusable("not finite", f"{name} holds NaN or infinite samples. Export it again.")
    if (peak := np.abs(channels).max()) > MAX_PEAK:
        raise Unusable("out of range", f"{name} peaks at {peak:g}. Scale float audio to between -1 and 1.")
    audio, notes = channels.mean(axis=1), []
    if 0.99 <= peak <= 1:
        at_limit = (np.abs(channels) >= peak - 2 / 32768).any(axis=1)
        notes += ["clipped in the recording"] * bool((at_limit[2:] & at_limit[1:-1] & at_limit[:-2]).any())
    if channels.shape[1] > 1 and np.abs(audio).max() < peak / channels.shape[1] / 4:
        notes.append("with channels that cancel each other when they are mixed")
    return Recording(audio, sample_rate, len(source), xxhash.xxh3_64_hexdigest(source), tuple(notes))


def unreadable(name: str, cause: Exception | str) -> Unusable:
    return Unusable(
        "unreadable audio", f"{name}: {str(getattr(cause, 'error_string', cause)).rstrip('. ')}. {_convert(name)}"
    )


def _convert(name: str) -> str:
    return f"If it plays to its end, convert it: ffmpeg -i {shlex.quote(name)} {shlex.quote(name + '.wav')}"


@contextmanager
def _opened(source: bytes | BinaryIO, name: str) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(source) as file:
            if file.frames >= UNKNOWN_LENGTH:
                raise unreadable(name, "its length is unknown, so it was cut short or written through a pipe")
            yield file
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a .raw file, which has no header
        raise unreadable(name, error) from None


def _is_cut(data: bytes, file: soundfile.SoundFile) -> bool:
    if file.format == "OGG":
        return not _ends_its_stream(data)
    if file.format == "NIST":
        count = re.search(rb"sample_count -i (\d{1,18})", data[:4096])
        return bool(count and file.frames < int(count[1]))
    logged = re.search(r"^ *(?:SSND|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)", file.extra_info, re.M)
    claimed, present = (int(logged[1]), int(logged[2])) if logged else _wav_data_sizes(data)
    return present + 8 < claimed < PIPE_PLACEHOLDER


def _ends_its_stream(data: bytes) -> bool:
    """Tell whether the last whole Ogg page is marked as the last."""
    at, last = 0, False
    while data.startswith(b"OggS", at) and at + 27 <= len(data):
        last, body = bool(data[at + 5] & 4), at + 27 + data[at + 26]
        at = body + sum(data[at + 27 : body])
    return last and at <= len(data)


def _wav_data_sizes(data: bytes) -> tuple[int, int]:
    """Return the bytes that a WAV's data chunk claims and has. libsndfile's log of them overflows after long tags."""
    at = 12 if data.startswith((b"RIFF", b"RIFX")) else len(data)
    while at + 8 <= len(data):
        size = int.from_bytes(data[at + 4 : at + 8], "little" if data.startswith(b"RIFF") else "big")
        if data[at : at + 4] == b"data":
            return size, len(data) - at - 8
        at += 8 + size + size % 2
    return 0, 0
