"""FLAC by miniaudio, which gives libsndfile's samples at 1.7 times its speed, but passes over damaged frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from miniaudio import ffi, lib
from numpy.typing import NDArray

from ttsstream.decoders.decoder import Decoder, KnownFile, OtherFormatError

START = b"fLaC"
STREAM_INFO = slice(18, 26)  # 20 bits of rate, 3 of channels, 5 of sample size and 36 of length


class FlacFile(KnownFile):
    def __init__(self, handle: Any, data: bytes) -> None:
        self._handle, info = handle, int.from_bytes(data[STREAM_INFO], "big")
        self.sample_rate, self.channels, self.frames = info >> 44, (info >> 41 & 7) + 1, info % 2**36
        self._bits = (info >> 36 & 31) + 1

    def read_part(self, first: int, frames: int) -> NDArray[Any]:
        if first and not lib.ma_dr_flac_seek_to_pcm_frame(self._handle, first):
            raise ValueError(f"its sample {first:,} cannot be reached")
        if self._bits == 16:
            read, dtype, c_type = lib.ma_dr_flac_read_pcm_frames_s16, "int16", "ma_int16[]"
        else:
            read, dtype, c_type = lib.ma_dr_flac_read_pcm_frames_f32, "float32", "float[]"
        samples = np.empty((frames, self.channels), dtype)
        return samples[: read(self._handle, frames, ffi.from_buffer(c_type, samples))]


@contextmanager
def _open(stream: BinaryIO) -> Iterator[FlacFile]:
    is_flac = stream.read(5) in (START + b"\0", START + b"\x80")  # and its first block is STREAMINFO, as it must be
    if not is_flac:
        raise OtherFormatError("it is no FLAC")
    stream.seek(0)
    data = stream.read()  # which the decoder points into until it is closed
    handle = lib.ma_dr_flac_open_memory(data, len(data), ffi.NULL)
    if handle == ffi.NULL:
        raise OtherFormatError("miniaudio cannot open it")
    try:
        yield FlacFile(handle, data)
    finally:
        lib.ma_dr_flac_close(handle)


DECODER = Decoder("miniaudio", ("flac",), open_known=_open)
