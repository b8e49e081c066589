"""Reads a clip as 16-bit mono at the recipe's rate, or says why it cannot be used."""

import io
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
import xxhash
from numpy.typing import NDArray

from ttsstream_shard.corpora.filelist import audio_file
from ttsstream_shard.rows import Unusable

MAX_SECONDS = 600
MAX_PEAK = 4.0  # float files may overshoot 1; far above it they are on another scale
PIPE_PLACEHOLDER = 0x7FFF0000  # a WAV written to a pipe claims at least this many bytes
UNKNOWN_LENGTH = 2**62
CONVERT = "If it plays to its end, convert it: ffmpeg -i CLIP CLIP.wav"


class Clip(NamedTuple):
    audio: NDArray[np.int16]
    notes: list[str]  # on what was done to it
    source_bytes: int  # these two tell whether the file has changed since
    source_checksum: str


def read_clip(listed: str, sample_rate: int) -> Clip:
    path, _ = _checked_header(listed)
    try:
        data = Path(path).read_bytes()
        audio, rate = _decode(data, path)
    except (soundfile.SoundFileError, OSError) as error:
        raise _unreadable(path, error) from None
    if not len(audio):
        raise Unusable("empty audio", f"the header of {path} says that it holds no samples. {CONVERT}")
    if not np.isfinite(audio).all():
        raise Unusable("not finite", f"{path} holds NaN or infinite samples. Export it again.")
    if (peak := np.abs(audio).max()) > MAX_PEAK:
        raise Unusable("out of range", f"{path} peaks at {peak:g}. Scale float audio to between -1 and 1.")

    notes = []
    if rate != sample_rate:
        audio = soxr.resample(audio, rate, sample_rate, quality="HQ")  # in float32: soxr would dither int16
        notes += [f"upsampled from {rate:,} Hz, so the top of the spectrum is empty"] if rate < sample_rate else []
    scaled = np.rint(audio * 32768)
    if np.abs(scaled).max(initial=0) > 32768:
        notes.append("clipped where it went over full scale")
    return Clip(scaled.clip(-32768, 32767).astype(np.int16), notes, len(data), xxhash.xxh3_64_hexdigest(data))


def listed_seconds(listed: str) -> float:
    """Return the length that the file's header claims, or 0 if it will be rejected anyway."""
    try:
        return _checked_header(listed)[1]
    except Unusable:
        return 0.0


def _checked_header(listed: str) -> tuple[str, float]:
    """Return the file's path and its seconds, before any memory is spent on it."""
    path = audio_file(listed)
    if path is None:
        raise Unusable("missing audio", f"there is no file {listed}. Correct the path, or give --audio-root.")
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            frames, rate = file.frames, file.samplerate
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a .raw file, which has no header
        raise _unreadable(path, error) from None
    if frames >= UNKNOWN_LENGTH:
        raise _unreadable(path, "its length is unknown, so it was cut short or written through a pipe")
    if frames > MAX_SECONDS * rate:
        raise Unusable("too long", f"{path} is longer than the limit of {MAX_SECONDS} s. Cut it into sentences.")
    return path, frames / rate


def _decode(data: bytes, path: str) -> tuple[NDArray[np.float32], int]:
    """libsndfile gives what there is of a cut file without complaint, so each way to notice one is used here."""
    stream = io.BytesIO(data)
    with soundfile.SoundFile(stream) as file:
        audio = file.read(file.frames, dtype="float32", always_2d=True).mean(axis=1)
        logged = re.search(r"^ *(?:SSND|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)", file.extra_info, re.M)
        claimed, present = (int(logged[1]), int(logged[2])) if logged else _wav_data_sizes(data)
        if present + 8 < claimed < PIPE_PLACEHOLDER or len(audio) < 0.98 * file.frames:
            raise Unusable("cut short", f"{path} holds less audio than its header says. Copy it again. {CONVERT}")
        if file.format == "MP3" and len(data) - stream.tell() > max(1024, len(data) / 50):
            raise _unreadable(path, "only its start can be decoded, as happens to an MP3 without a Xing header")
        return audio, file.samplerate


def _wav_data_sizes(data: bytes) -> tuple[int, int]:
    """Return the bytes that a WAV's data chunk claims and has. libsndfile's log of them overflows after long tags."""
    at = 12 if data.startswith((b"RIFF", b"RIFX")) else len(data)
    while at + 8 <= len(data):
        size = int.from_bytes(data[at + 4 : at + 8], "little" if data.startswith(b"RIFF") else "big")
        if data[at : at + 4] == b"data":
            return size, len(data) - at - 8
        at += 8 + size + size % 2
    return 0, 0


def _unreadable(path: str, cause: Exception | str) -> Unusable:
    return Unusable("unreadable audio", f"{path}: {str(getattr(cause, 'error_string', cause)).rstrip('. ')}. {CONVERT}")
