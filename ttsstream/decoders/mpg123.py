"""MP3 by the system's libmpg123. libsndfile has the same decoder inside, but takes a third longer with it.

It is given only frames of audio. Where the clip begins and ends is counted here, so no version of it can change that.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from ttsstream.decoders.decoder import Channels, Decoder, KnownFile, OtherFormatError
from ttsstream.decoders.libraries import load_library
from ttsstream.decoders.mp3_frames import Mp3, find_mp3

ADD_FLAGS, REMOVE_FLAGS = 2, 13  # libmpg123's numbers, here and in the next two lines
QUIET, GAPLESS, FLOAT32 = 0x20, 0x40, 0x200
NEED_MORE, NEW_FORMAT = -10, -11

libmpg123 = load_library("mpg123")
if libmpg123:
    libmpg123.mpg123_init()  # which versions before 1.27 need
    libmpg123.mpg123_new.restype = ctypes.c_void_p


class Mpg123File(KnownFile):
    def __init__(self, library: ctypes.CDLL, mp3: Mp3) -> None:
        self._library, self._mp3 = library, mp3
        self.frames, self.sample_rate, self.channels = mp3.length, mp3.form.sample_rate, mp3.form.channels

    def read_part(self, first: int, frames: int) -> Channels:
        data, early = self._mp3.frames_for(first, frames)
        return self._decode(data, early + frames)[early:]

    def _decode(self, data: bytes, frames: int) -> Channels:
        """Return up to [`frames`, channels] of these MP3 frames."""
        library, handle = self._library, ctypes.c_void_p(self._library.mpg123_new(None, None))
        if not handle:
            raise MemoryError
        samples, filled = np.empty((frames, self.channels), np.float32), ctypes.c_size_t()
        try:
            library.mpg123_param(handle, ADD_FLAGS, ctypes.c_long(QUIET), ctypes.c_double())
            library.mpg123_param(handle, REMOVE_FLAGS, ctypes.c_long(GAPLESS), ctypes.c_double())
            library.mpg123_format_none(handle)
            library.mpg123_format(handle, ctypes.c_long(self.sample_rate), self.channels, FLOAT32)
            library.mpg123_open_feed(handle)
            library.mpg123_feed(handle, data, ctypes.c_size_t(len(data)))
            room, status = (ctypes.c_void_p(samples.ctypes.data), ctypes.c_size_t(samples.nbytes)), NEW_FORMAT
            while status == NEW_FORMAT and not filled.value:  # it says so once, before the first samples
                status = library.mpg123_read(handle, *room, ctypes.byref(filled))
        finally:
            library.mpg123_delete(handle)
        if status not in (0, NEED_MORE):
            raise ValueError(f"libmpg123 fails with the status {status}")
        return samples[: filled.value // samples.strides[0]]


@contextmanager
def _open(stream: BinaryIO) -> Iterator[Mpg123File]:
    if not (libmpg123 and (mp3 := find_mp3(stream))):
        raise OtherFormatError("it is no MP3, or libmpg123 is missing")
    yield Mpg123File(libmpg123, mp3)


DECODER = Decoder("libmpg123", ("mp3",), open_known=_open, is_installed=libmpg123 is not None)
