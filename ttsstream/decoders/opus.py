"""Ogg Opus by another build of libopus than libsndfile's, which takes three times as long for the same samples.

This takes the packets out of their Ogg pages, after RFC 3533 and RFC 7845. It leaves any unusual file to libsndfile.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL, c_char_p, c_int, c_int32, c_void_p
from typing import BinaryIO, NamedTuple

import numpy as np

from ttsstream.decoders.decoder import Channels, Decoder, KnownFile, OtherFormatError
from ttsstream.decoders.libraries import load_library

PAGE = struct.Struct("<4s2xqII4xB")  # its mark, position, stream, number, and count of segments
HEAD = struct.Struct("<8sxBHIhB")  # its mark, channels, samples to skip, the recording's rate, gain and mapping
FULL_SEGMENT = 255  # bytes. The packet goes on in the next segment
RATES = (8000, 12000, 16000, 24000, 48000)  # that libopus decodes at
CLOCK = 48000  # Hz, in which a file counts samples
LONGEST_PACKET = 0.12  # seconds

libopus = load_library("opus")
if libopus:
    libopus.opus_decoder_create.restype = c_void_p
    libopus.opus_decoder_destroy.argtypes = [c_void_p]
    libopus.opus_decode_float.argtypes = [c_void_p, c_char_p, c_int32, c_void_p, c_int, c_int]


class Page(NamedTuple):
    packets: list[bytes]  # that end in it
    position: int  # the samples up to the end of those, at CLOCK


class OpusFile(KnownFile):
    """A mono or stereo stream, at the rate that libsndfile would choose for it."""

    def __init__(self, library: CDLL, pages: list[Page]) -> None:
        head, *_ = pages[0].packets
        mark, self.channels, skipped, recorded_rate, gain, mapping = HEAD.unpack_from(head.ljust(HEAD.size))
        if mark != b"OpusHead" or gain or mapping or self.channels not in (1, 2):
            raise OtherFormatError("it is no plain Opus")
        first_audio = pages[2]  # the second has the tags
        first_samples = sum(library.opus_packet_get_nb_samples(each, len(each), CLOCK) for each in first_audio.packets)
        if first_audio.position > first_samples:
            raise OtherFormatError("it is cut out of a longer stream")
        self.sample_rate = next((rate for rate in RATES if rate >= recorded_rate), CLOCK)
        self.frames = (pages[-1].position - skipped) * self.sample_rate // CLOCK
        self._skipped = skipped * self.sample_rate // CLOCK
        self._library, self._packets = library, [packet for page in pages[2:] for packet in page.packets]

    def read_part(self, first: int, frames: int) -> Channels:
        """Decode from the file's start, since a decoder that begins later only comes close to the same samples."""
        end, longest = self._skipped + first + frames, round(LONGEST_PACKET * self.sample_rate)
        samples = np.empty((end + longest, self.channels), np.float32)
        address, frame_bytes, done = samples.ctypes.data, samples.strides[0], 0
        decoder = self._library.opus_decoder_create(self.sample_rate, self.channels, None)
        if not decoder:
            raise MemoryError
        try:
            for packet in self._packets:
                if done >= end:
                    break
                place = address + done * frame_bytes
                count = self._library.opus_decode_float(decoder, packet, len(packet), place, longest, 0)
                if count < 0:
                    raise ValueError(f"libopus fails on a packet with the error {count}")
                done += count
        finally:
            self._library.opus_decoder_destroy(decoder)
        return samples[self._skipped + first : min(done, end)]


@contextmanager
def _open(stream: BinaryIO) -> Iterator[OpusFile]:
    start = stream.read(36)
    if not (libopus and start.startswith(b"OggS") and start.endswith(b"OpusHead")):
        raise OtherFormatError("it is no Opus, or libopus is missing")
    pages = [page for page in _read_pages(start + stream.read()) if page.packets]
    if len(pages) < 3 or len(pages[0].packets) != 1 or len(pages[1].packets) != 1:
        raise OtherFormatError("its headers have no pages of their own")
    yield OpusFile(libopus, pages)


def _read_pages(data: bytes) -> Iterator[Page]:
    """Yield the pages of a file that holds one stream, with no page missing."""
    at, count, unfinished, first_stream = 0, 0, b"", None
    while at + PAGE.size <= len(data):
        mark, position, stream, number, segments = PAGE.unpack_from(data, at)
        first_stream = stream if first_stream is None else first_stream
        if (mark, stream, number) != (b"OggS", first_stream, count):
            raise OtherFormatError("it is not one whole stream")
        start = end = at + PAGE.size + segments
        packets = []
        for size in data[at + PAGE.size : start]:
            end += size
            if size < FULL_SEGMENT:
                packets.append(unfinished + data[start:end])
                start, unfinished = end, b""
        unfinished += data[start:end]
        yield Page(packets, position)
        at, count = end, count + 1


DECODER = Decoder("libopus", ("opus",), open_known=_open, is_installed=libopus is not None)
