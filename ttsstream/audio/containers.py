"""M4A, AAC and WebM, which libsndfile does not know. PyAV decodes them, and is an extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import import_extra


def demuxer_for(file: BinaryIO) -> str | None:
    """Name FFmpeg's reader by a file's first bytes. Left to guess, it would follow playlists to other files."""
    file.seek(0)
    if (start := file.read(12)).startswith(b"ID3"):
        file.seek(10 + sum(byte << 7 * place for place, byte in enumerate(start[9:5:-1])))
        start = file.read(12)
    file.seek(0)
    if start[4:8] == b"ftyp":
        return "mov"
    if start.startswith(b"\x1a\x45\xdf\xa3"):
        return "matroska"
    return "aac" if start[:2] in (b"\xff\xf0", b"\xff\xf1", b"\xff\xf8", b"\xff\xf9") else None


class Container:
    """A file's first audio stream, to be read once, with those members of a `SoundFile` that decoding needs."""

    def __init__(self, container: Any, av: Any) -> None:
        if not container.streams.audio:
            raise ValueError("it has no audio stream")
        self._container, self._stream = container, container.streams.audio[0]
        self._resampler, self._decoded = av.AudioResampler("fltp"), self._blocks()
        self.samplerate, self.channels, self.format = int(self._stream.rate), int(self._stream.channels), "AV"
        if not self.samplerate or not self.channels:
            raise ValueError("its header names no rate")
        self._held = np.zeros((0, self.channels), np.float32)

    def claimed_seconds(self) -> float | None:
        """Return None for bare AAC, whose length FFmpeg only estimates, and for WebM as browsers record it."""
        if self._container.format.name == "aac":
            return None
        if self._stream.duration:
            return float(self._stream.duration * self._stream.time_base)
        is_alone = len(self._container.streams) == 1  # a picture may go on after the sound
        return self._container.duration / 1e6 if self._container.duration and is_alone else None

    def counted_seconds(self) -> float:
        """Go through the packets without decoding them. Nothing can be read afterwards."""
        ends = ((packet.pts or 0) + (packet.duration or 0) for packet in self._container.demux(self._stream))
        return float(max(ends, default=0) * self._stream.time_base)

    def read(self, frames: int) -> NDArray[np.float32]:
        """Return the next [`frames`, channels], or fewer at the end."""
        blocks, count = [self._held], len(self._held)
        while count < frames and (block := next(self._decoded, None)) is not None:
            blocks.append(block)
            count += len(block)
        joined = np.concatenate(blocks)
        self._held = joined[frames:]
        return joined[:frames]

    def _blocks(self) -> Iterator[NDArray[np.float32]]:
        for frame in self._container.decode(self._stream):
            if frame.sample_rate != self.samplerate:
                raise ValueError("its sample rate changes")
            yield from (each.to_ndarray().T for each in self._resampler.resample(frame))


@contextmanager
def open_container(file: BinaryIO, demuxer: str) -> Iterator[Container]:
    """Raise ValueError with the cause, which may be that the extra is missing."""
    av = import_extra("av", "av", "M4A, AAC or WebM")
    file.seek(0)
    try:
        with av.open(file, "r", format=demuxer, metadata_errors="ignore") as container:
            yield Container(container, av)
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from None
