"""Reads a clip as 16-bit mono at the recipe's rate, or says why it cannot be used."""

import os
import re

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from ttsstream_shard.corpora.filelist import audio_file
from ttsstream_shard.rows import Unusable

MAX_SECONDS = 600
MAX_PEAK = 4.0  # float files may overshoot 1; far above it they are on another scale
PIPE_PLACEHOLDER = 0x7FFF0000  # a WAV written to a pipe claims at least this many bytes


def read_clip(path: str, sample_rate: int) -> tuple[NDArray[np.int16], list[str]]:
    """Return the samples, and notes on what was done to them."""
    audio, rate = _decode(path)
    notes = []
    if rate != sample_rate:
        audio = soxr.resample(audio, rate, sample_rate, quality="HQ")  # in float32: soxr would dither int16
        notes += [f"upsampled from {rate:,} Hz, so the top of the spectrum is empty"] if rate < sample_rate else []
    scaled = np.rint(audio * 32768)
    if np.abs(scaled).max(initial=0) > 32768:
        notes.append("clipped where it went over full scale")
    return scaled.clip(-32768, 32767).astype(np.int16), notes


def listed_seconds(path: str) -> float:
    """Return the length that the file's header claims, or 0 if it will be rejected anyway."""
    try:
        with _open(path) as file:
            return float(file.frames / file.samplerate)
    except Unusable:
        return 0.0


def _open(path: str) -> soundfile.SoundFile:
    found = audio_file(path)
    if found is None:
        raise Unusable("missing audio", f"there is no file {path}. Correct the path, or give --audio-root.")
    try:
        file = soundfile.SoundFile(os.fsencode(found))
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a .raw file, which has no header
        raise _unreadable(found, error) from None
    if file.frames > MAX_SECONDS * file.samplerate:
        file.close()
        raise Unusable("too long", f"{found} is longer than the limit of {MAX_SECONDS} s. Cut it into sentences.")
    return file


def _decode(path: str) -> tuple[NDArray[np.float32], int]:
    with _open(path) as file:
        name = os.fsdecode(file.name)
        # libsndfile reads a cut WAV or AIFF without complaint, and only logs the size that it expected.
        claim = re.search(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if claim and int(claim[2]) < int(claim[1]) < PIPE_PLACEHOLDER:
            raise Unusable("cut short", f"{name} has {claim[2]} of its {claim[1]} bytes of audio. Copy it again.")
        try:
            audio = file.read(file.frames, dtype="float32", always_2d=True).mean(axis=1)
        except soundfile.SoundFileError as error:
            raise _unreadable(name, error) from None
        if not len(audio):
            raise Unusable("empty audio", f"{name} holds no samples. Replace it, or remove the row.")
        if not np.isfinite(audio).all():
            raise Unusable("not finite", f"{name} holds NaN or infinite samples. Export it again.")
        if (peak := np.abs(audio).max()) > MAX_PEAK:
            raise Unusable("out of range", f"{name} peaks at {peak:g}. Scale float audio to between -1 and 1.")
        return audio, file.samplerate


def _unreadable(path: str, error: Exception) -> Unusable:
    cause = str(getattr(error, "error_string", error)).rstrip(". ")
    return Unusable("unreadable audio", f"{path}: {cause}. If it plays, convert it: ffmpeg -i CLIP CLIP.wav")
