"""WAV, FLAC, MP3, Ogg and the other formats of libsndfile."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import BinaryIO

import numpy as np
import soundfile

from ttsstream.decoders import mpg123
from ttsstream.decoders.decoder import AudioFile, Channels, Decoder, OtherFormatError
from ttsstream.decoders.mp3_frames import Mp3, find_mp3, skip_id3

PIPE_PLACEHOLDER = 0x7FFF0000  # a WAV written to a pipe claims at least this many bytes
UNKNOWN_LENGTH = 2**62
RUN_UP_FRAMES = 4  # of an MP3, before half a second more
OGG_FIRST_PAGE, OGG_LATER_PAGE = b"OggS\0\2", re.compile(rb"OggS\0[\0\1\4\5]")
FILE_MARKS = {"WAV": b"WAVEfmt ", "WAVEX": b"WAVEfmt ", "FLAC": b"fLaC\0\0\0\x22"}  # which a joined file has again
EXTENSIONS = {"WAV": "wav", "WAVEX": "wav", "FLAC": "flac", "MP3": "mp3", "OGG": "ogg", "NIST": "sph", "AIFF": "aiff"}
# libsndfile logs a size that the file does not reach like this.
LOGGED_SIZES = re.compile(r"^ *(?:SSND|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE)


class SndFile(AudioFile):
    """libsndfile gives what there is of a cut file without complaint, so each way to notice one is used here."""

    def __init__(self, file: soundfile.SoundFile, stream: BinaryIO) -> None:
        if file.frames >= UNKNOWN_LENGTH:
            raise ValueError("its length is unknown, so it was cut short or written through a pipe")
        self._file, self._stream, self._format = file, stream, file.format
        self.frames, self.sample_rate, self.channels = file.frames, file.samplerate, file.channels
        self.extension = "opus" if file.subtype == "OPUS" else EXTENSIONS.get(self._format)
        # A seek gives other samples in the last page of Vorbis, and in Opus whose time does not start at 0.
        self.is_sequential = self._format in ("MP3", "OGG")
        if self.is_sequential:
            file.seekable = lambda: False  # or soundfile would seek after each read

    def read(self, frames: int) -> Channels:
        try:
            return np.asarray(self._file.read(frames, dtype="float32", always_2d=True))
        except soundfile.SoundFileError as error:
            raise ValueError(_cause(error)) from None

    def read_segment(self, first: int, frames: int) -> Channels:
        if self.is_sequential:
            return super().read_segment(first, frames)
        self._file.seek(first)
        return self.read(frames)

    def check_single(self) -> None:
        if self._format == "OGG" and _is_chained(self._stream):
            raise ValueError("it is several Ogg streams in a chain, of which only the first can be read")

    def is_cut_short(self, data: bytes) -> bool:
        if self._format == "OGG":
            return not _ends_its_stream(data)
        if self._format == "NIST":
            count = re.search(rb"sample_count -i (\d{1,18})", data[:4096])
            return bool(count and self.frames < int(count[1]))
        logged = LOGGED_SIZES.search(self._file.extra_info)
        claimed, present = (int(logged[1]), int(logged[2])) if logged else _wav_data_sizes(data)
        return present + 8 < claimed < PIPE_PLACEHOLDER

    def check_end(self, data: bytes) -> None:
        at = self._stream.tell()
        if self._format == "MP3" and len(data) - at > max(1024, len(data) / 50):  # one that is no `Mp3File`
            raise ValueError("only its start can be decoded")
        read_ahead = 2**14 if self._format == "FLAC" else 0
        again = data.rfind(mark, max(0, at - read_ahead), at + 2**12) if (mark := FILE_MARKS.get(self._format)) else 0
        if again > 12 and again > skip_id3(self._stream, 0) + 12:
            raise ValueError("it is several files joined, of which only the first can be read. Keep them apart")


class Mp3File(AudioFile):
    """An MP3 of which libsndfile gets only the frames that are needed. They are counted unless a Xing header does."""

    extension = "mp3"

    def __init__(self, mp3: Mp3, stack: ExitStack) -> None:
        self._mp3, self._stack = mp3, stack
        if not mp3.xing:
            self._start_at(0)
            self.frames = mp3.length
        elif mp3.xing.padding and mp3.length > 0:  # the encoder has said where the recording ends
            self.frames = mp3.length
        else:
            self.frames = self._file.frames
        self.sample_rate, self.channels, self._left = mp3.form.sample_rate, mp3.form.channels, self.frames

    @cached_property
    def _file(self) -> SndFile:
        """libsndfile at the start of a file with a Xing header. `_start_at` replaces it."""
        return self._open_stream(self._mp3.without_tags())

    def read(self, frames: int) -> Channels:
        block = self._file.read(min(frames, self._left))
        self._left -= len(block)
        return block

    def read_all(self) -> Channels:
        """Leave an ordinary, whole file to the system's libmpg123, which gives the same samples more quickly."""
        with suppress(ValueError):
            if mpg123.libmpg123 and self._mp3.xing and self._mp3.length == self.frames:
                samples = mpg123.Mpg123File(mpg123.libmpg123, self._mp3).read_part(0, self.frames)
                if len(samples) == self.frames:
                    return samples
        return super().read_all()

    def read_segment(self, first: int, frames: int) -> Channels:
        """Begin to decode a little earlier, since frames draw on those before them. A seek would print errors."""
        delay, size = self._mp3.delay, self._mp3.form.samples
        # A seek of libsndfile's would decode as many frames, so the samples are rounded as after one.
        number = (first + delay - self.sample_rate // 2) // size - RUN_UP_FRAMES - delay // size
        return self._read_after_run_up(number, first, frames)

    def read_part(self, first: int, frames: int) -> Channels:
        return self._read_after_run_up(self._mp3.first_needed(first), first, frames)

    def _read_after_run_up(self, number: int, first: int, frames: int) -> Channels:
        """Decode from the MP3 frame of this number on, and return the samples from the `first` on."""
        delay, size = self._mp3.delay, self._mp3.form.samples
        if number <= 0:
            return super().read_segment(first, frames)
        self._start_at(number)
        self._file.read(first + delay - number * size)
        self._left = min(self.frames - first, len(self._mp3.frames.starts) * size - first - delay)
        return self.read(max(0, min(frames, self._left)))

    def is_cut_short(self, data: bytes) -> bool:
        return not self._mp3.xing and self._mp3.frames.is_cut

    def _start_at(self, number: int) -> None:
        stream, silent = self._mp3.from_frame(number)
        self._file = self._open_stream(stream)
        if silent:
            self._file.read(silent)

    def _open_stream(self, stream: BinaryIO) -> SndFile:
        return SndFile(self._stack.enter_context(soundfile.SoundFile(stream)), stream)


@contextmanager
def _open(source: str | BinaryIO) -> Iterator[AudioFile]:
    with ExitStack() as stack:
        stream = stack.enter_context(open(source, "rb")) if isinstance(source, str) else source
        try:
            if mp3 := find_mp3(stream):
                yield Mp3File(mp3, stack)
            else:
                stream.seek(0)
                yield SndFile(stack.enter_context(_open_as_it_is(source)), stream)
        except soundfile.SoundFileError as error:
            raise ValueError(_cause(error)) from None


def read_as_claimed(data: bytes) -> tuple[Channels, int]:
    """Return as many samples as libsndfile by itself expects of a file, and their rate. That may be only a part."""
    stream: BinaryIO = io.BytesIO(data)
    with suppress(ValueError):
        if (mp3 := find_mp3(stream)) and mp3.xing:  # which gives the same samples without a word on stderr
            stream = mp3.without_tags()
    stream.seek(0)
    with _open_as_it_is(stream) as file:
        return SndFile(file, stream).read_all(), file.samplerate


def _open_as_it_is(source: str | BinaryIO) -> soundfile.SoundFile:
    try:
        return soundfile.SoundFile(os.fsencode(source) if isinstance(source, str) else source)
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a .raw file, which has no header
        raise OtherFormatError(_cause(error)) from None


def _cause(error: Exception) -> str:
    return str(getattr(error, "error_string", error))


def _ends_its_stream(data: bytes) -> bool:
    """Tell whether the last whole Ogg page is marked as the last."""
    at, last = 0, False
    while data.startswith(b"OggS", at) and at + 27 <= len(data):
        last, body = bool(data[at + 5] & 4), at + 27 + data[at + 26]
        at = body + sum(data[at + 27 : body])
    return last and at <= len(data)


def _is_chained(stream: BinaryIO) -> bool:
    """Tell whether an Ogg stream begins after another has. Those that play together all begin at the file's start."""
    at = stream.tell()
    stream.seek(0)
    block = stream.read(2**20)
    later = OGG_LATER_PAGE.search(block)
    block = block[later.start() :] if later else b""
    while OGG_FIRST_PAGE not in block and (more := stream.read(2**20)):
        block = block[-5:] + more
    stream.seek(at)
    return OGG_FIRST_PAGE in block


def _wav_data_sizes(data: bytes) -> tuple[int, int]:
    """Return the bytes that a WAV's data chunk claims and has. libsndfile's log of them overflows after long tags."""
    at = 12 if data.startswith((b"RIFF", b"RIFX")) else len(data)
    while at + 8 <= len(data):
        size = int.from_bytes(data[at + 4 : at + 8], "little" if data.startswith(b"RIFF") else "big")
        if data[at : at + 4] == b"data":
            return size, len(data) - at - 8
        at += 8 + size + size % 2
    return 0, 0


DECODER = Decoder("libsndfile", ("wav", "flac", "mp3", "ogg", "opus", "sph", "aiff", "aif"), _open)
