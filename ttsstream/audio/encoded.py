"""EncodedClip: a clip that a dataset holds as a file, such as an MP3, which is decoded only as far as needed."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.decode import (
    DecodedAudio,
    check_limits,
    decode_as_released,
    decode_audio,
    decode_segment,
    mix_down,
)
from ttsstream.audio.level import Level
from ttsstream.audio.storing import Stored, as_stored, scale_for, storable_rate
from ttsstream.decoders.decoder import LOSSY_SLACK, KnownFile, OtherFormatError
from ttsstream.decoders.registry import DECODERS
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.dsp.waveform import as_floats
from ttsstream.errors import DataError
from ttsstream.format.damage import OTHER_LENGTH
from ttsstream.format.records import samples_at
from ttsstream.recipe.model import Audio


class UndecodableError(DataError, ValueError):
    """A file has the right checksum, but does not give the clip that the index describes."""


class Segment(NamedTuple):
    """The part of an audio file that a row is."""

    start: float
    seconds: float  # infinite for all the rest


@dataclass(kw_only=True)
class EncodedClip:
    """An audio file in a sample, with all that tells which samples it stands for.

    A conversion or an indexing has checked the file, and a checksum shows that it is still the same. So the fastest
    decoder reads it without checks, if the file claims just the length in the index. Any other file is read as it was
    then. The clip always gets the index's length, whichever decoder and version is at hand.
    """

    content: bytes | memoryview
    name: str  # for messages
    settings: Audio  # that the dataset was made with
    at_own_rate: bool  # the clip stays at the file's rate, and is not brought to that of the settings
    length: int  # the index's, in samples at `length_rate`
    length_rate: int
    level: Level | None = None  # before any scaling down. A clip with an inverted channel has none
    segment: Segment | None = None
    as_released: bool = False  # an earlier release has indexed it

    def decode(self) -> Stored:
        """Return the whole clip: as int16 if the file has just those samples, and else as float32."""
        try:
            with self._open_quickly() as file:
                channels, rate = _read_exactly(file, 0, file.frames), file.sample_rate
        except ValueError:
            channels, rate = self.checked.channels, self.checked.sample_rate
        return self._as_stored(channels, rate)

    def decode_part(self, wanted: Audio, start: int, count: int) -> tuple[NDArray[Any], Level] | None:
        """Return `count` samples at the wanted rate from `start` on, and the whole clip's level.

        The result is None if it would take the whole clip to tell either.
        """
        if self.level is None:
            return None
        try:
            with self._open_quickly() as file:
                if file.sample_rate == wanted.sample_rate:
                    part = _MonoSamples(file)[start : start + count]
                else:
                    part = at_recipes_rate(_MonoSamples(file), file.sample_rate, wanted, start, count)
        except ValueError:
            return None
        scale = scale_for(self.level.peak)
        if scale != 1:
            part = as_floats(part) * np.float32(scale)
        return part, Level(self.level.peak * scale, self.level.rms * scale)

    @cached_property
    def checked(self) -> DecodedAudio:
        """The file or its segment, as the conversion or the indexing has decoded it."""
        try:
            if self.segment:
                seconds = self.segment.seconds if math.isfinite(self.segment.seconds) else None
                return decode_segment(io.BytesIO(self.content), self.name, self.segment.start, seconds)
            return (decode_as_released if self.as_released else decode_audio)(bytes(self.content), self.name)
        except (ValueError, RuntimeError) as error:
            raise UndecodableError(f"it cannot be decoded ({error!r:.200})") from None

    @contextmanager
    def _open_quickly(self) -> Iterator[KnownFile]:
        """Open the file without checks, or raise ValueError unless it claims to be just the clip."""
        if self.segment:
            raise ValueError("the clip is a part of its file")
        with _open_known(self.content, self.name) as file:
            rounding = 0 if file.sample_rate == self.length_rate else 1  # soxr rounds a length, and we round it up
            if abs(samples_at(file.frames, file.sample_rate, self.length_rate) - self.length) > rounding:
                raise ValueError("the file claims another length")
            yield file

    def _as_stored(self, channels: NDArray[Any], rate: int) -> Stored:
        """Return decoded samples [frames, channels] in mono, at the clip's rate, trimmed, and of its length."""
        mono = channels[:, 0] if channels.shape[1] == 1 else mix_down(as_floats(channels))
        keeps_rate = rate == (storable_rate(rate) if self.at_own_rate else self.settings.sample_rate)
        if mono.dtype == np.int16 and keeps_rate and not self.settings.trim_db:
            stored = Stored(mono, rate)
        else:
            stored = as_stored(mono, rate, self.settings, at_own_rate=self.at_own_rate, rounds=False)
        if samples_at(len(stored.samples), stored.rate, self.length_rate) == self.length:
            return stored
        missing = self.length * stored.rate // self.length_rate - len(stored.samples)
        if abs(missing) > LOSSY_SLACK:
            raise UndecodableError(OTHER_LENGTH)
        return stored._replace(
            samples=np.pad(stored.samples, (0, missing)) if missing > 0 else stored.samples[:missing]
        )


class _MonoSamples:
    """A file's samples in mono, of which one slice can be taken. Only that is decoded."""

    def __init__(self, file: KnownFile) -> None:
        self._file = file

    def __len__(self) -> int:
        return self._file.frames

    def __getitem__(self, wanted: slice) -> NDArray[Any]:
        start, end, _ = wanted.indices(len(self))
        channels = _read_exactly(self._file, start, end - start)
        return channels[:, 0] if channels.shape[1] == 1 else np.asarray(as_floats(channels).mean(axis=1))


def _read_exactly(file: KnownFile, first: int, frames: int) -> NDArray[Any]:
    channels = file.read_part(first, frames)
    if len(channels) < frames:
        raise ValueError("the file holds less audio than it claims")
    return channels


@contextmanager
def _open_known(content: bytes | memoryview, name: str) -> Iterator[KnownFile]:
    """Open a file with the first decoder that knows its format, or raise ValueError."""
    stream = io.BytesIO(content)
    with ExitStack() as stack:
        for decoder in sorted(DECODERS, key=lambda each: not name.endswith(each.extensions)):  # the likely ones first
            open_file = decoder.open_known or decoder.open
            assert open_file
            stream.seek(0)
            try:
                file = stack.enter_context(open_file(stream))
            except OtherFormatError:
                continue
            if not file.sample_rate:
                break
            check_limits(name, values=file.frames * file.channels)  # an index may be somebody else's
            yield file
            return
    raise ValueError("no decoder knows its format")
