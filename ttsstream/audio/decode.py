"""Decodes anybody's audio file, or raises `InvalidRow` for one that is unreadable, cut short or outsized."""

import io
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from ttsstream.decoders.decoder import LOSSY_SLACK, AudioFile, OtherFormatError
from ttsstream.decoders.libsndfile import read_as_claimed
from ttsstream.decoders.registry import DECODERS
from ttsstream.errors import InvalidRow

MAX_SECONDS = 600
MAX_HOURS = 48  # of a recording that is cut into pieces
MAX_FILE_BYTES = 2**31
MAX_VALUES = 2**28  # samples in all channels: 1 GiB as floats, or 600 s of stereo at 192 kHz with room to spare
MAX_PEAK = 4.0  # float files may overshoot 1; far above it they are on another scale
SEGMENT_SLACK = 0.05  # seconds that a segment may reach past the end, as rounded durations do
INVERTED_BELOW = -0.5  # a correlation. Two such channels of one level would lose over 6 dB in their mean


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

    def lasts_about(self, seconds: float) -> bool:
        length = self.frames / self.sample_rate
        return abs(seconds - length) <= max(0.25, 0.1 * length)

    def outlasts(self, seconds: float) -> bool:
        """Tell whether a listed duration is only a part of the file."""
        return seconds < self.frames / self.sample_rate and not self.lasts_about(seconds)

    def is_cut_already(self, offset: float, seconds: float) -> bool:
        """Tell whether the file is just this segment. Its times may then be in seconds, milliseconds or samples."""
        length = self.frames / self.sample_rate
        if offset + seconds <= length + SEGMENT_SLACK:
            # The segment fits into the file, so it is only the whole file if it covers that.
            return offset == 0 and length - seconds <= SEGMENT_SLACK
        # It lies outside the file, as 83.0 to 87.5 does for a clip of 4.6 s. Such clips are often cut with a margin.
        return any(self.lasts_about(seconds / unit) for unit in (1, 1000, self.sample_rate))


class DecodedAudio(NamedTuple):
    """A file's samples, with full scale at 1."""

    channels: NDArray[np.float32]  # [samples, channels]
    sample_rate: int
    peak: np.float32
    extension: str | None = None  # of its format, if the samples are all of a file that holds nothing else

    @property
    def mono(self) -> NDArray[np.float32]:
        return mix_down(self.channels)


def mix_down(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the channels' mean. One that was wired the wrong way round is inverted, or it would cancel another."""
    if channels.shape[1] == 1:
        return channels[:, 0]
    inverted = inverted_channels(channels)
    return np.asarray((np.where(inverted, -channels, channels) if inverted.any() else channels).mean(axis=1))


def inverted_channels(channels: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mark the channels that run against the loudest one."""
    centred = [channel - channel.mean() for channel in channels.T]  # an offset is no sound
    levels = np.sqrt([np.dot(channel, channel) for channel in centred])
    loudest = int(levels.argmax())
    products = np.array([np.dot(channel, centred[loudest]) for channel in centred])
    return np.asarray(products < INVERTED_BELOW * levels * levels[loudest])


def decode_audio(data: bytes, name: str) -> DecodedAudio:
    """Decode a whole file, which messages call `name`, as in `decode_audio(data, "a.flac").mono`."""
    with _open_audio(io.BytesIO(data), name) as file:
        _header_of(file).seconds(name)  # which checks the limits
        file.check_single()
        channels = file.read_all()
        tolerated = max(0.02 * file.frames, LOSSY_SLACK if file.is_sequential else 0)
        if file.frames - len(channels) > tolerated or file.is_cut_short(data):
            raise InvalidRow(
                "cut short", f"{name} holds less audio than it should. Copy it again. {_how_to_convert(name)}"
            )
        file.check_end(data)
        return checked_audio(channels, file.sample_rate, name)._replace(extension=file.extension)


def decode_as_released(data: bytes, name: str) -> DecodedAudio:
    """Decode a file that an earlier release has indexed in place, to the length that it had then.

    Those releases took libsndfile's word for the length, also of a chained Ogg file or an MP3 without a Xing header.
    """
    try:
        return checked_audio(*read_as_claimed(data), name)
    except OtherFormatError:
        return decode_audio(data, name)


def decode_segment(source: str | BinaryIO, name: str, offset: float, seconds: float | None) -> DecodedAudio:
    """Decode `seconds` of a file from `offset` seconds on, or all that follows. The file may be of any length."""
    with _open_audio(source, name) as file:
        rate, wanted = file.sample_rate, _header_of(file).seconds(name, offset, seconds)
        channels = file.read_segment(round(offset * rate), round(wanted * rate))
    _check_end(offset + len(channels) / rate, name, offset, wanted)
    return checked_audio(channels, rate, name)


def write_decoded(source: str | BinaryIO, name: str, target: str) -> None:
    """Write a recording as floats, in which a segment is quick to reach. Of a damaged one, write the sound start."""
    with (
        _open_audio(source, name) as file,
        soundfile.SoundFile(target, "w", file.sample_rate, file.channels, "FLOAT", format="W64") as copy,
        suppress(ValueError, soundfile.SoundFileError),
    ):
        for block in file.read_blocks():
            copy.buffer_write(np.ascontiguousarray(block), "float32")


def read_header(source: str | BinaryIO, name: str) -> Header:
    """Return what a file claims, as in `read_header("a.flac", "a.flac").frames`."""
    with _open_audio(source, name) as file:
        file.check_single()
        return _header_of(file)


def header_seconds(source: str | BinaryIO, name: str) -> float:
    """Return the length that a file claims, within the limits of a clip."""
    return read_header(source, name).seconds(name)


def check_limits(name: str, *, seconds: float = 0, size: int = 0, values: float = 0) -> None:
    """Refuse a clip that is too long: in seconds, in the bytes of its file, or in the samples of all its channels."""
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
    """Return decoded samples [samples, channels], or refuse ones that are empty, not finite or out of range."""
    if not channels.size:
        raise InvalidRow("empty audio", f"the header of {name} says that it holds no samples. {_how_to_convert(name)}")
    if not np.isfinite(peak := np.maximum(channels.max(), -channels.min())):
        raise InvalidRow("not finite", f"{name} holds NaN or infinite samples. Export it again.")
    if peak > MAX_PEAK:
        raise InvalidRow("out of range", f"{name} peaks at {peak:g}. Scale float audio to between -1 and 1.")
    return DecodedAudio(channels, sample_rate, peak)


def unreadable(name: str, cause: Exception | str) -> InvalidRow:
    return InvalidRow("unreadable audio", f"{name}: {str(cause).rstrip('. ')}. {_how_to_convert(name)}")


def _how_to_convert(name: str) -> str:
    return f"If it plays to its end, convert it: ffmpeg -i {shlex.quote(name)} {shlex.quote(name + '.wav')}"


def _check_end(whole: float, name: str, offset: float, seconds: float | None) -> None:
    if offset >= whole or offset + (seconds or 0) > whole + SEGMENT_SLACK:
        raise InvalidRow(
            "cut short",
            f"{name} ends at {whole:.2f} s, but the segment at {offset + (seconds or 0):.2f} s. "
            "Correct its offset or its duration.",
        )


def _header_of(file: AudioFile) -> Header:
    return Header(file.frames, file.sample_rate, file.channels, file.is_sequential)


@contextmanager
def _open_audio(source: str | BinaryIO, name: str) -> Iterator[AudioFile]:
    """Open a file with the first decoder that knows its format. Whatever fails while it is open is an InvalidRow."""
    refusals = []
    for decoder in DECODERS:
        if decoder.open is None:
            continue
        if not isinstance(source, str):
            source.seek(0)
        try:
            with decoder.open(source) as file:
                yield file
            return
        except OtherFormatError as refusal:
            refusals.append(refusal)
        except InvalidRow:
            raise
        except (ValueError, OSError) as error:
            raise unreadable(name, error) from None
        except MemoryError:  # the room is taken on the header's word
            raise InvalidRow(
                "too long", f"{name} claims more samples than the memory holds. Cut it into sentences."
            ) from None
    raise unreadable(name, refusals[0])
