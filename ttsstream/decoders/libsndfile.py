"""WAV, FLAC, MP3, Ogg and the other formats of libsndfile."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import soundfile

from ttsstream.decoders.decoder import AudioFile, Channels, Decoder, OtherFormatError

PIPE_PLACEHOLDER = 0x7FFF0000  # a WAV written to a pipe claims at least this many bytes
UNKNOWN_LENGTH = 2**62
# libsndfile logs a size that the file does not reach like this.
LOGGED_SIZES = re.compile(r"^ *(?:SSND|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE)


class SndFile(AudioFile):
    """libsndfile gives what there is of a cut file without complaint, so each way to notice one is used here."""

    def __init__(self, file: soundfile.SoundFile, source: str | BinaryIO) -> None:
        if file.frames >= UNKNOWN_LENGTH:
            raise ValueError("its length is unknown, so it was cut short or written through a pipe")
        self._file, self._source = file, source
        self.frames, self.sample_rate, self.channels = file.frames, file.samplerate, file.channels
        self.is_sequential = file.format == "MP3"

    def read(self, frames: int) -> Channels:
        try:
            return np.asarray(self._file.read(frames, dtype="float32", always_2d=True))
        except soundfile.SoundFileError as error:
            raise ValueError(_cause(error)) from None

    def read_segment(self, first: int, frames: int) -> Channels:
        run_up = min(first, self.sample_rate // 2) if self.is_sequential else 0  # MP3 frames draw on earlier ones
        self._file.seek(first - run_up)
        return self.read(run_up + frames)[run_up:]

    def read_blocks(self) -> Iterator[Channels]:
        self._file.seekable = lambda: False  # or soundfile seeks after each block, which disturbs the MP3 decoder
        return super().read_blocks()

    def is_cut_short(self, data: bytes) -> bool:
        if self._file.format == "OGG":
            return not _ends_its_stream(data)
        if self._file.format == "NIST":
            count = re.search(rb"sample_count -i (\d{1,18})", data[:4096])
            return bool(count and self.frames < int(count[1]))
        logged = LOGGED_SIZES.search(self._file.extra_info)
        claimed, present = (int(logged[1]), int(logged[2])) if logged else _wav_data_sizes(data)
        return present + 8 < claimed < PIPE_PLACEHOLDER

    def check_end(self, data: bytes) -> None:
        if self._file.format == "MP3" and not isinstance(self._source, str):
            unread = len(data) - self._source.tell()
            if unread > max(1024, len(data) / 50):
                raise ValueError("only its start can be decoded, as happens to an MP3 without a Xing header")


@contextmanager
def _open(source: str | BinaryIO) -> Iterator[SndFile]:
    try:
        file = soundfile.SoundFile(os.fsencode(source) if isinstance(source, str) else source)
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a .raw file, which has no header
        raise OtherFormatError(_cause(error)) from None
    try:
        with file:
            yield SndFile(file, source)
    except soundfile.SoundFileError as error:
        raise ValueError(_cause(error)) from None


def _cause(error: Exception) -> str:
    return str(getattr(error, "error_string", error))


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


DECODER = Decoder(("wav", "flac", "mp3", "ogg", "opus", "sph", "aiff", "aif"), _open)
