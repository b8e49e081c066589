"""M4A, AAC and WebM, which libsndfile does not know. FFmpeg decodes them through PyAV, which is an extra."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import numpy as np

from ttsstream.decoders.decoder import LOSSY_SLACK, AudioFile, Channels, Decoder, OtherFormatError
from ttsstream.decoders.mp3_frames import skip_id3
from ttsstream.errors import import_extra

EXTENSIONS = {"mov": "m4a", "aac": "aac", "matroska": "webm"}  # by FFmpeg's reader


class FFmpegFile(AudioFile):
    """A file's first audio stream. FFmpeg's seeks are not exact, so a segment is reached by decoding up to it."""

    def __init__(self, container: Any, av: Any, seconds: float) -> None:
        self._container, self._stream = container, container.streams.audio[0]
        self._resampler, self._decoded = av.AudioResampler("fltp"), self._decode()
        self.sample_rate, self.channels = int(self._stream.rate), int(self._stream.channels)
        if not self.sample_rate or not self.channels:
            raise ValueError("its header names no rate")
        if len(container.streams) == 1:
            self.extension = EXTENSIONS[container.format.name.partition(",")[0]]
        self.frames = round(seconds * self.sample_rate)
        self._held = np.zeros((0, self.channels), np.float32)

    def read(self, frames: int) -> Channels:
        blocks, count = [self._held], len(self._held)
        while count < frames and (block := next(self._decoded, None)) is not None:
            blocks.append(block)
            count += len(block)
        joined = np.concatenate(blocks)
        self._held = joined[frames:]
        return joined[:frames]

    def read_all(self) -> Channels:
        return self.read(self.frames + LOSSY_SLACK)

    def check_end(self, data: bytes) -> None:
        if len(self.read(1)):
            raise ValueError("it holds more audio than its header says")

    def _decode(self) -> Iterator[Channels]:
        for frame in self._container.decode(self._stream):
            if frame.sample_rate != self.sample_rate:
                raise ValueError("its sample rate changes")
            yield from (each.to_ndarray().T for each in self._resampler.resample(frame))


@contextmanager
def _open(source: str | BinaryIO) -> Iterator[FFmpegFile]:
    """Open a file's audio stream, and find its length."""
    with ExitStack() as stack:
        file = stack.enter_context(open(source, "rb")) if isinstance(source, str) else source
        demuxer = _choose_demuxer(file)
        av = import_extra("av", "av", "M4A, AAC, WebM or video")

        def open_container() -> Any:
            file.seek(0)
            return stack.enter_context(av.open(file, "r", format=demuxer, metadata_errors="ignore"))

        try:
            container = open_container()
            if not container.streams.audio:
                raise ValueError("it has no audio stream")
            seconds = _claimed_seconds(container)
            if not seconds:
                seconds = _count_seconds(container)
                container = open_container()  # counting has used the first one up
            yield FFmpegFile(container, av, seconds)
        except av.FFmpegError as error:
            raise ValueError(error.strerror) from None


def _choose_demuxer(file: BinaryIO) -> str:
    """Name FFmpeg's reader by a file's first bytes. Left to guess, it would follow playlists to other files."""
    file.seek(skip_id3(file, 0))
    start = file.read(12)
    if start[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):  # QuickTime's older files lack the first
        return "mov"
    if start.startswith(b"\x1a\x45\xdf\xa3"):
        return "matroska"
    if start[:2] in (b"\xff\xf0", b"\xff\xf1", b"\xff\xf8", b"\xff\xf9"):
        return "aac"
    raise OtherFormatError("it is no M4A, AAC or WebM")


def _claimed_seconds(container: Any) -> float | None:
    """Return the header's length. Bare AAC has none that is exact, and WebM as browsers record it has none at all."""
    stream = container.streams.audio[0]
    if container.format.name == "aac":
        return None
    if stream.duration:
        return float(stream.duration * stream.time_base)
    is_alone = len(container.streams) == 1  # a picture may go on after the sound
    return container.duration / 1e6 if container.duration and is_alone else None


def _count_seconds(container: Any) -> float:
    """Return the length by going through the packets, without decoding them."""
    stream = container.streams.audio[0]
    ends = ((packet.pts or 0) + (packet.duration or 0) for packet in container.demux(stream))
    return float(max(ends, default=0) * stream.time_base)


DECODER = Decoder("FFmpeg", tuple(EXTENSIONS.values()), _open)
