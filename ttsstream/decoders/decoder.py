"""Decoder: a library that reads some audio formats."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK = 2**18  # samples
LOSSY_SLACK = 5 * 1152  # encoders count their own delay and padding in different ways, by a few of MP3's frames
Channels = NDArray[np.float32]  # [samples, channels]


class OtherFormatError(ValueError):
    """The file is in none of this decoder's formats, so the next decoder may try."""


class KnownFile(ABC):
    """An opened file that a conversion or an indexing has found sound, so nothing is checked again. It is read once."""

    frames: int  # as its header claims
    sample_rate: int
    channels: int

    @abstractmethod
    def read_part(self, first: int, frames: int) -> NDArray[Any]:
        """Return up to [`frames`, channels] from the `first` on, as float32 or as int16, or raise ValueError.

        They are those samples of the whole file, but for the rounding of a float32.
        """


class AudioFile(KnownFile):
    """Anybody's opened file, which is read once. Its methods raise ValueError with the cause if they cannot decode it.

    A decoder must give the three attributes and `read`. The other methods are for those that can do better.
    """

    is_sequential = True  # a place in it is only reached by decoding what comes before
    extension: str | None = None  # the usual one for its format, if it holds nothing but audio

    @abstractmethod
    def read(self, frames: int) -> Channels:
        """Return the next [`frames`, channels], or fewer at the end."""

    def read_all(self) -> Channels:
        return self.read(self.frames)

    def read_segment(self, first: int, frames: int) -> Channels:
        """Return up to this many frames from the `first` on."""
        for done in range(0, first, BLOCK):
            self.read(min(BLOCK, first - done))
        return self.read(frames)

    def read_part(self, first: int, frames: int) -> NDArray[Any]:
        return self.read_segment(first, frames)

    def read_blocks(self) -> Iterator[Channels]:
        """Yield the whole file a block at a time."""
        done = 0
        while done < self.frames and len(block := self.read(BLOCK)):
            done += len(block)
            yield block

    def check_single(self) -> None:
        """Raise ValueError if the header tells only of the first of several recordings. It may read all bytes."""

    def is_cut_short(self, data: bytes) -> bool:
        """Tell from the file's bytes that its end is missing, where `read_all` gave as much as the header claims."""
        return False

    def check_end(self, data: bytes) -> None:
        """Raise ValueError if `read_all` has left audio unread."""


class Decoder(NamedTuple):
    """An entry of the registry. Its two ways to open a file may raise OtherFormatError."""

    name: str
    extensions: tuple[str, ...]  # by which its files are found in folders and tars, the preferred one first
    open: Callable[[str | BinaryIO], AbstractContextManager[AudioFile]] | None = None  # any file, as a path or a stream
    open_known: Callable[[BinaryIO], AbstractContextManager[KnownFile]] | None = None  # in place of that, a sound one
    is_installed: bool = True
