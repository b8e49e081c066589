"""Decodes anybody's audio file, or raises `InvalidRow` for one that is unreadable, cut short or outsized."""

import io
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from ttsstream.audio.containers import Container, demuxer_for, open_container
from ttsstream.errors import InvalidRow

MAX_SECONDS = 600
MAX_HOURS = 48  # of a recording that is cut into pieces
MAX_FILE_BYTES = 2**31
MAX_VALUES = 2**28  # samples in all channels: 1 GiB as floats, or 600 s of stereo at 192 kHz with room to spare
MAX_PEAK = 4.0  # float files may overshoot 1; far above it they are on another scale
PIPE_PLACEHOLDER = 0x7FFF0000  # a WAV written to a pipe claims at least this many bytes
UNKNOWN_LENGTH = 2**62
SEGMENT_SLACK = 0.05  # seconds that a segment may reach past the end, as rounded durations do
LOSSY_SLACK = 5 * 1152  # encoders count their own delay and padding in different ways, by a few of MP3's frames
INVERTED_BELOW = -0.5  # a correlation. Two such channels of one level would lose over 6 dB in their mean
BLOCK = 2**18  # samples


class Header(NamedTuple):
    """What a file claims."""

    frames: int
    sample_rate: int
    channels: int
    is_sequential: bool  # a place in it is only reached by going through all before it

    def seconds(self, name: str, offset: float | None = None, seconds: float | None = None) -> float:
        """Return the length of the file or of its segment, and check the limits before any memory is spent on it."""
        length = self.frames / self.sample_rate
        if offset is not None:
            _check_end(length, name, offset, seconds)
            length = min(seconds or length, length - offset)
        check_limits(name, seconds=length, values=length * self.sample_rate * self.channels)
        return length


class DecodedAudio(NamedTuple):
    channels: NDArray[np.float32]  # [samples, channels]
    sample_rate: int
    peak: np.float32

    @property
    def mono(self) -> NDArray[np.float32]:
        """The mean of the channels. One that was wired the wrong way round is inverted, or it would cancel another."""
        if self.channels.shape[1] == 1:
            return self.channels[:, 0]
        inverted = _inverted_channels(self.channels)
        channels = np.where(inverted, -self.channels, self.channels) if inverted.any() else self.channels
        return np.asarray(channels.mean(axis=1))


def _inverted_channels(channels: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mark the channels that run against the loudest one."""
    centred = [channel - channel.mean() for channel in channels.T]  # an offset is no sound
    levels = np.sqrt([np.dot(channel, channel) for channel in centred])
    loudest = int(levels.argmax())
    products = np.array([np.dot(channel, centred[loudest]) for channel in centred])
    return np.asarray(products < INVERTED_BELOW * levels * levels[loudest])


def decode_audio(data: bytes, name: str) -> DecodedAudio:
    """Decode a whole file, which messages call `name`, as in `decode_audio(data, "a.flac").mono`.

    libsndfile gives what there is of a cut file without complaint, so each way to notice one is used here.
    """
    stream = io.BytesIO(data)
    with _opened(stream, name) as (file, header):
        header.seconds(name)
        is_container = isinstance(file, Container)
        channels = _read(file, header.frames + LOSSY_SLACK * is_container, name)
        missing = header.frames - len(channels)
        if missing > max(0.02 * header.frames, LOSSY_SLACK * header.is_sequential) or _is_cut(data, file):
            raise InvalidRow("cut short", f"{name} holds less audio than it should. Copy it again. {_convert(name)}")
        if is_container and len(_read(file, 1, name)):
            raise unreadable(name, "it holds more audio than its header says")
        if file.format == "MP3" and len(data) - stream.tell() > max(1024, len(data) / 50):
            raise unreadable(name, "only its start can be decoded, as happens to an MP3 without a Xing header")
        return checked_audio(channels, header.sample_rate, name)


def decode_segment(source: str | BinaryIO, name: str, offset: float, seconds: float | None) -> DecodedAudio:
    """Decode `seconds` of a file from `offset` seconds on, or all that follows. The file may be of any length."""
    with _opened(source, name) as (file, header):
        rate, wanted = header.sample_rate, header.seconds(name, offset, seconds)
        first = round(offset * rate)
        if isinstance(file, Container):  # FFmpeg's seeks are not exact
            for done in range(0, first, BLOCK):
                file.read(min(BLOCK, first - done))
            run_up = 0
        else:
            run_up = min(first, rate // 2) * header.is_sequential  # an MP3's frames draw on those before them
            file.seek(first - run_up)
        channels = _read(file, run_up + round(wanted * rate), name)[run_up:]
    _check_end(offset + len(channels) / rate, name, offset, wanted)
    return checked_audio(channels, rate, name)


def write_decoded(source: str | BinaryIO, name: str, target: str) -> None:
    """Write a recording as floats, in which a segment is quick to reach. Of a damaged one, write the sound start."""
    with (
        _opened(source, name) as (file, header),
        soundfile.SoundFile(target, "w", header.sample_rate, header.channels, "FLOAT", format="W64") as copy,
        suppress(ValueError, soundfile.SoundFileError),
    ):
        if not isinstance(file, Container):
            file.seekable = lambda: False  # or soundfile seeks after each block, which disturbs the MP3 decoder
        while copy.frames < header.frames and len(block := _read(file, BLOCK, name)):
            copy.buffer_write(np.ascontiguousarray(block), "float32")


def read_header(source: str | BinaryIO, name: str) -> Header:
    """Return what a file claims, as in `read_header("a.flac", "a.flac").frames`."""
    with _opened(source, name) as (_, header):
        return header


def header_seconds(source: str | BinaryIO, name: str) -> float:
    """Return the length that a file claims, within the limits of a clip."""
    return read_header(source, name).seconds(name)


def check_limits(name: str, *, seconds: float = 0, size: int = 0, values: float = 0) -> None:
    if seconds > MAX_SECONDS or size > MAX_FILE_BYTES:
        raise InvalidRow(
            "too long",
            f"{name} is over the limit of {MAX_SECONDS} s or 2 GiB. Cut it into sentences, or use --cut.",
        )
    if values > MAX_VALUES:
        raise InvalidRow(
            "too long",
            f"{name} claims {values:,.0f} samples in all its channels, over the limit of {MAX_VALUES:,}. "
            "Cut it into sentences, or save it with fewer channels or at a lower rate.",
        )


def checked_audio(channels: NDArray[np.float32], sample_rate: int, name: str) -> DecodedAudio:
    """Take samples [samples, channels] that were decoded elsewhere."""
    if not channels.size:
        raise InvalidRow("empty audio", f"the header of {name} says that it holds no samples. {_convert(name)}")
    if not np.isfinite(peak := np.maximum(channels.max(), -channels.min())):
        raise InvalidRow("not finite", f"{name} holds NaN or infinite samples. Export it again.")
    if peak > MAX_PEAK:
        raise InvalidRow("out of range", f"{name} peaks at {peak:g}. Scale float audio to between -1 and 1.")
    return DecodedAudio(channels, sample_rate, peak)


def unreadable(name: str, cause: Exception | str) -> InvalidRow:
    return InvalidRow(
        "unreadable audio", f"{name}: {str(getattr(cause, 'error_string', cause)).rstrip('. ')}. {_convert(name)}"
    )


def _convert(name: str) -> str:
    return f"If it plays to its end, convert it: ffmpeg -i {shlex.quote(name)} {shlex.quote(name + '.wav')}"


def _check_end(whole: float, name: str, offset: float, seconds: float | None) -> None:
    if offset >= whole or offset + (seconds or 0) > whole + SEGMENT_SLACK:
        raise InvalidRow(
            "cut short",
            f"{name} ends at {whole:.2f} s, but the segment at {offset + (seconds or 0):.2f} s. "
            "Correct its offset or its duration.",
        )


def _read(file: soundfile.SoundFile | Container, frames: int, name: str) -> NDArray[np.float32]:
    try:
        if isinstance(file, Container):
            return file.read(frames)
        return np.asarray(file.read(frames, dtype="float32", always_2d=True))
    except MemoryError:  # the room is taken on the header's word
        raise InvalidRow(
            "too long", f"{name} claims more samples than the memory holds. Cut it into sentences."
        ) from None


@contextmanager
def _opened(source: str | BinaryIO, name: str) -> Iterator[tuple[soundfile.SoundFile | Container, Header]]:
    if not isinstance(source, str):
        source.seek(0)
    try:
        file = soundfile.SoundFile(os.fsencode(source) if isinstance(source, str) else source)
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a .raw file, which has no header
        with _opened_container(source, name, error) as opened:
            yield opened
        return
    try:
        with file:
            if file.frames >= UNKNOWN_LENGTH:
                raise unreadable(name, "its length is unknown, so it was cut short or written through a pipe")
            yield file, Header(file.frames, file.samplerate, file.channels, file.format == "MP3")
    except soundfile.SoundFileError as error:
        raise unreadable(name, error) from None


@contextmanager
def _opened_container(source: str | BinaryIO, name: str, refusal: Exception) -> Iterator[tuple[Container, Header]]:
    try:
        with open(source, "rb") if isinstance(source, str) else nullcontext(source) as stream:
            if not (demuxer := demuxer_for(stream)):
                raise unreadable(name, refusal)
            with open_container(stream, demuxer) as file:
                if seconds := file.claimed_seconds():
                    yield file, Header(round(seconds * file.samplerate), file.samplerate, file.channels, True)
                    return
                seconds = file.counted_seconds()
            with open_container(stream, demuxer) as file:
                yield file, Header(round(seconds * file.samplerate), file.samplerate, file.channels, True)
    except InvalidRow:
        raise
    except (ValueError, OSError) as error:
        raise unreadable(name, error) from None


def _is_cut(data: bytes, file: soundfile.SoundFile | Container) -> bool:
    if isinstance(file, Container):
        return False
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
