"""Decodes anybody's audio file, or raises `Unusable` for one that is unreadable, cut short or outsized."""

import io
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from ttsstream.format.unusable import Unusable

MAX_SECONDS = 600
MAX_HOURS = 48  # of a recording that is cut into pieces
MAX_FILE_BYTES = 2**31
MAX_VALUES = 2**28  # samples in all channels: 1 GiB as floats, or 600 s of stereo at 192 kHz with room to spare
MAX_PEAK = 4.0  # float files may overshoot 1; far above it they are on another scale
PIPE_PLACEHOLDER = 0x7FFF0000  # a WAV written to a pipe claims at least this many bytes
UNKNOWN_LENGTH = 2**62
SEGMENT_SLACK = 0.05  # seconds that a segment may reach past the end, as rounded durations do


class Audio(NamedTuple):
    channels: NDArray[np.float32]  # [samples, channels]
    sample_rate: int
    peak: np.float32

    @property
    def mono(self) -> NDArray[np.float32]:
        return self.channels[:, 0] if self.channels.shape[1] == 1 else np.asarray(self.channels.mean(axis=1))


def decode_audio(data: bytes, name: str) -> Audio:
    """Decode a whole file, which messages call `name`, as in `decode_audio(data, "a.flac").mono`.

    libsndfile gives what there is of a cut file without complaint, so each way to notice one is used here.
    """
    stream = io.BytesIO(data)
    with _opened(stream, name) as file:
        _seconds(file, name)
        channels = _read(file, file.frames, name)
        if len(channels) < 0.98 * file.frames or _is_cut(data, file):
            raise Unusable("cut short", f"{name} holds less audio than it should. Copy it again. {_convert(name)}")
        if file.format == "MP3" and len(data) - stream.tell() > max(1024, len(data) / 50):
            raise unreadable(name, "only its start can be decoded, as happens to an MP3 without a Xing header")
        return checked_audio(channels, file.samplerate, name)


def decode_segment(path: str, offset: float, seconds: float | None) -> Audio:
    """Decode `seconds` of a file from `offset` seconds on, or all that follows. The file may be of any length."""
    with _opened(path, path) as file:
        rate, wanted = file.samplerate, _seconds(file, path, offset, seconds)
        file.seek(round(offset * rate))
        channels = _read(file, round(wanted * rate), path)
    _check_end(offset + len(channels) / rate, path, offset, wanted)
    return checked_audio(channels, rate, path)


def header_seconds(
    source: str | BinaryIO, name: str, offset: float | None = None, seconds: float | None = None
) -> float:
    """Return the length that a file or its segment claims, and check the limits before any memory is spent on it."""
    with _opened(source, name) as file:
        return _seconds(file, name, offset, seconds)


def header_frames(path: str) -> tuple[int, int]:
    """Return the samples of each channel that a file of any length claims, and its rate."""
    with _opened(path, path) as file:
        if file.frames > MAX_HOURS * 3600 * file.samplerate:
            raise Unusable("too long", f"{path} claims more than the limit of {MAX_HOURS} hours. Cut it first.")
        return int(file.frames), int(file.samplerate)


def check_limits(name: str, *, seconds: float = 0, size: int = 0, values: float = 0) -> None:
    if seconds > MAX_SECONDS or size > MAX_FILE_BYTES:
        raise Unusable(
            "too long",
            f"{name} is over the limit of {MAX_SECONDS} s or 2 GiB. Cut it into sentences, or use --cut.",
        )
    if values > MAX_VALUES:
        raise Unusable(
            "too long",
            f"{name} claims {values:,.0f} samples in all its channels, over the limit of {MAX_VALUES:,}. "
            "Cut it into sentences, or save it with fewer channels or at a lower rate.",
        )


def checked_audio(channels: NDArray[np.float32], sample_rate: int, name: str) -> Audio:
    """Take samples [samples, channels] that were decoded elsewhere."""
    if not channels.size:
        raise Unusable("empty audio", f"the header of {name} says that it holds no samples. {_convert(name)}")
    if not np.isfinite(peak := np.maximum(channels.max(), -channels.min())):
        raise Unusable("not finite", f"{name} holds NaN or infinite samples. Export it again.")
    if peak > MAX_PEAK:
        raise Unusable("out of range", f"{name} peaks at {peak:g}. Scale float audio to between -1 and 1.")
    return Audio(channels, sample_rate, peak)


def unreadable(name: str, cause: Exception | str) -> Unusable:
    return Unusable(
        "unreadable audio", f"{name}: {str(getattr(cause, 'error_string', cause)).rstrip('. ')}. {_convert(name)}"
    )


def _convert(name: str) -> str:
    return f"If it plays to its end, convert it: ffmpeg -i {shlex.quote(name)} {shlex.quote(name + '.wav')}"


def _seconds(file: soundfile.SoundFile, name: str, offset: float | None = None, seconds: float | None = None) -> float:
    length = float(file.frames / file.samplerate)
    if offset is not None:
        _check_end(length, name, offset, seconds)
        length = min(seconds or length, length - offset)
    check_limits(name, seconds=length, values=length * file.samplerate * file.channels)
    return length


def _check_end(whole: float, name: str, offset: float, seconds: float | None) -> None:
    if offset >= whole or offset + (seconds or 0) > whole + SEGMENT_SLACK:
        raise Unusable(
            "cut short",
            f"{name} ends at {whole:.2f} s, but the segment at {offset + (seconds or 0):.2f} s. "
            "Correct its offset or its duration.",
        )


def _read(file: soundfile.SoundFile, frames: int, name: str) -> NDArray[np.float32]:
    try:
        return np.asarray(file.read(frames, dtype="float32", always_2d=True))
    except MemoryError:  # the room is taken on the header's word
        raise Unusable(
            "too long", f"{name} claims more samples than the memory holds. Cut it into sentences."
        ) from None


@contextmanager
def _opened(source: str | BinaryIO, name: str) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(os.fsencode(source) if isinstance(source, str) else source) as file:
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
