"""Finds the frames of an MP3 between its tags, by their headers alone. libmpg123 decodes them.

Left to itself, libsndfile guesses the length of a file without a Xing header from the first frame, and reads no further
than that or than the first of several joined files. Its libmpg123 also complains on stderr of harmless tags.
"""

import io
import re
from bisect import bisect_right
from functools import cache, cached_property
from itertools import accumulate, product
from typing import Any, BinaryIO, NamedTuple

SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\2-\4]\0")
XING_FIELDS = ((1, 4), (2, 4), (4, 100), (8, 4))  # the flag and the size of each
XING_SLACK = 5  # frames, which encoders count in different ways
DECODER_DELAY = 529  # samples
RUN_UP = 2 * 576  # samples. A granule overlaps the one before it, and so does the filter that follows
MOST_BORROWED = 511  # bytes of a frame's audio that may lie in earlier frames
CYCLE = 8  # after this many silent frames the decoder is as at its start, and so rounds in the same way
MUTED_BYTES = 4096  # of frames, which hold all that the next one may borrow, however small they are
BUFFER_BYTES = 2**16
HELD_BYTES = 2**20  # a file of up to this size is read more quickly from a copy in memory
Range = tuple[int, int]  # of bytes


class Version(NamedTuple):
    """Layer III in one version of MPEG."""

    samples: int  # of a frame
    rates: tuple[int, ...]
    kilobits: tuple[int, ...]
    side_bytes: tuple[int, int]  # in stereo and in mono


LOW_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
VERSIONS = {  # by their bits in a header
    3: Version(1152, (44100, 48000, 32000), (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320), (32, 17)),
    2: Version(576, (22050, 24000, 16000), LOW_KILOBITS, (17, 9)),
    0: Version(576, (11025, 12000, 8000), LOW_KILOBITS, (17, 9)),
}


class Form(NamedTuple):
    """What a frame's header says."""

    size: int  # in bytes
    samples: int
    sample_rate: int
    side_bytes: int  # of the side information, which tells how to read the frame's audio. Mono has less
    channels: int


class Xing(NamedTuple):
    """What a first frame without audio claims of the others. A count that it lacks is zero."""

    frames: int
    size: int  # in bytes, with itself
    delay: int  # samples that a decoder drops at the start
    padding: int  # and at the end


class Frames(NamedTuple):
    """An MP3's frames of audio."""

    runs: list[Range]
    starts: list[int]
    is_cut: bool  # it ends inside a frame, or much of it is neither audio nor a tag


class Mp3:
    """A Layer III file whose first frame, of this `form`, lies at `start`."""

    def __init__(self, file: BinaryIO, start: int, form: Form) -> None:
        self._file, self._start, self._end, self.form = file, start, _find_end(file), form
        self._first = self._read(start, form.size)
        self._xing = _read_xing(self._first, form)

    @cached_property
    def frames(self) -> Frames:
        """The result of going through all headers. It raises ValueError if the format changes."""
        return _walk(self._file, self._start + (self.form.size if self._xing else 0), self._end, self.form)

    @cached_property
    def xing(self) -> Xing | None:
        """The Xing header, if it counts all frames. That of the first of several joined files does not."""
        if not (self._xing and self._xing.frames):
            return None
        if self._start + self._xing.size == self._end:  # as nearly always, which spares the walk
            return self._xing
        self._end = max((end for _, end in self.frames.runs), default=self._end)
        return self._xing if len(self.frames.starts) <= self._xing.frames + XING_SLACK else None

    @property
    def delay(self) -> int:
        """The decoded samples that come before the recording."""
        return self.xing.delay if self.xing else 0

    @property
    def length(self) -> int:
        """The recording's samples."""
        if self.xing:
            return self.xing.frames * self.form.samples - self.xing.delay - self.xing.padding
        return len(self.frames.starts) * self.form.samples

    def first_needed(self, sample: int) -> int:
        """Return the number of the first frame that must be decoded rightly for this sample of the recording."""
        return max(0, sample + self.delay - RUN_UP) // self.form.samples

    def frames_for(self, first: int, count: int) -> tuple[bytes, int]:
        """Return the frames that give these samples of the recording, and how many samples those give before them."""
        is_whole = first == 0 and count >= self.length
        if is_whole and self.xing and self._start + self.xing.size == self._end:  # which spares the walk
            return self._read(self._start + self.form.size, self.xing.size - self.form.size), self.delay
        runs, starts, _ = self.frames
        number, borrowed = min(self.first_needed(first), len(starts)), 0
        while number > 0 and borrowed < MOST_BORROWED:
            number -= 1
            if form := _form_of(self._read(starts[number], 4)):
                borrowed += form.size - form.side_bytes - 6  # its header, and any checksum
        after = (first + count + self.delay) // self.form.samples + 2  # a decoder looks for the header that follows
        start, end = (starts[each] if each < len(starts) else self._end for each in (number, after))
        ranges = [(max(start, own_start), min(end, own_end)) for own_start, own_end in runs]
        data = b"".join(self._read(start, end - start) for start, end in ranges if start < end)
        return data, first + self.delay - number * self.form.samples

    def without_tags(self) -> BinaryIO:
        """Return a file with a `xing` header from that to its last frame."""
        return self._splice(b"", [(self._start, self._end)])

    def from_frame(self, number: int) -> tuple[BinaryIO, int]:
        """Return a file of silent frames and then those from this one on, and the samples of the silent ones.

        Some of the least size come first, unless libsndfile guesses a length that is long enough without them. Then
        come the frames before this one, muted: its audio may begin in their bytes.
        """
        runs, starts, _ = self.frames
        first = starts[number] if number < len(starts) else self._end
        lead = [self._read_muted(start) for start in starts[bisect_right(starts, first - MUTED_BYTES) : number]]
        if number or len(starts) < 2 or (starts[1] - starts[0]) * len(starts) > sum(end - start for start, end in runs):
            header = bytes([0xFF, self._first[1] | 1, 16 | self._first[2] & 12, self._first[3]])
            lead[:0] = [header.ljust(_list_forms()[header[:3]][0].size, b"\0")] * (CYCLE + -len(lead) % CYCLE)
        runs = [(max(start, first), end) for start, end in runs if end > first]
        return self._splice(b"".join(lead), runs), len(lead) * self.form.samples

    def _splice(self, lead: bytes, ranges: list[Range]) -> BinaryIO:
        if self._end > HELD_BYTES:
            return io.BufferedReader(_Spliced(lead, self._file, ranges), BUFFER_BYTES)
        return io.BytesIO(b"".join([lead, *(self._read(start, end - start) for start, end in ranges)]))

    def _read_muted(self, start: int) -> bytes:
        """Return a frame whose side information only says how many earlier bytes to keep."""
        header = self._read(start, 4)
        frame = bytearray(self._read(start, _list_forms()[header[:3]][0].size))
        side = 4 if header[1] & 1 else 6  # after any checksum
        frame[side + 1] &= 128 if self.form.samples == 1152 else 0  # that count has nine bits in MPEG-1, else eight
        frame[side + 2 : side + self.form.side_bytes] = bytes(self.form.side_bytes - 2)
        return bytes(frame)

    def _read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)


def find_mp3(file: BinaryIO) -> Mp3 | None:
    """Return None for a file that is no Layer III at a usual bit rate."""
    file.seek(start := skip_id3(file, 0))
    form = _form_of(file.read(4))
    return Mp3(file, start, form) if form else None


def skip_id3(file: BinaryIO, at: int) -> int:
    """Return the place after any ID3v2 tags that start here, and after the zeros that pad them."""
    file.seek(at)
    while len(tag := file.read(10)) == 10 and tag.startswith(b"ID3"):
        size = sum((byte & 127) << 7 * place for place, byte in enumerate(tag[:5:-1]))
        has_footer = tag[5] & 16
        file.seek(at := at + size + (20 if has_footer else 10))
        if (padding := file.read(4096)).startswith(bytes(4)):  # an MP4 begins with fewer
            at += len(padding) - len(padding.lstrip(b"\0"))
        file.seek(at)
    return at


def _form_of(header: bytes) -> Form | None:
    """Return what four bytes say, or None if they are no header of Layer III."""
    if len(header) < 4 or header[:3] not in _list_forms():
        return None
    stereo, mono = _list_forms()[header[:3]]
    return mono if header[3] >> 6 == 3 else stereo


@cache
def _list_forms() -> dict[bytes, list[Form]]:
    """Return the stereo and the mono form for the first three bytes of each header."""
    forms = {}
    for bits, version in VERSIONS.items():
        for (rate_bits, rate), (kilobit_bits, kilobits) in product(
            enumerate(version.rates), enumerate(version.kilobits, 1)
        ):
            for lacks_checksum, padding, private in product((0, 1), repeat=3):
                second = 0xE2 | bits << 3 | lacks_checksum
                third = kilobit_bits << 4 | rate_bits << 2 | padding << 1 | private
                size = version.samples * 125 * kilobits // rate + padding
                forms[bytes([0xFF, second, third])] = [
                    Form(size, version.samples, rate, side, channels)
                    for side, channels in zip(version.side_bytes, (2, 1), strict=True)
                ]
    return forms


def _read_xing(frame: bytes, form: Form) -> Xing | None:
    fields = io.BytesIO(frame[4 + form.side_bytes :])
    if fields.read(4) not in (b"Xing", b"Info"):
        return None
    flags = int.from_bytes(fields.read(4), "big")
    frames, size, _, _ = (int.from_bytes(fields.read(size if flags & bit else 0), "big") for bit, size in XING_FIELDS)
    lame = fields.read(24)
    delay, padding = divmod(int.from_bytes(lame[21:], "big"), 2**12) if len(lame) == 24 and lame[0] else (0, 0)
    return Xing(frames, size, delay + DECODER_DELAY, max(0, padding - DECODER_DELAY))


def _find_end(file: BinaryIO) -> int:
    """Return where the tags at a file's end begin: ID3v1, APE and Lyrics3."""
    end = file.seek(0, io.SEEK_END)
    for _ in range(4):
        file.seek(start := max(0, end - 128))
        tail = file.read(end - start)
        if tail[-32:-24] == b"APETAGEX":
            has_header = tail[-9] & 128
            size = int.from_bytes(tail[-20:-16], "little") + (32 if has_header else 0)
        elif tail.endswith(b"LYRICS200") and tail[-15:-9].isdigit():
            size = int(tail[-15:-9]) + 15
        elif tail.startswith(b"TAG"):
            size = 128
        else:
            break
        end = max(0, end - size)
    return end


def _walk(file: BinaryIO, at: int, end: int, first: Form) -> Frames:
    """Go from header to header, and over any tags and junk between the frames."""
    runs: list[Range] = []
    starts: list[int] = []
    sizes: dict[bytes, int] = {}  # by header, which is quicker than its form
    junk, allowed_junk = 0, max(1024, (end - at) / 50)
    while at < end:
        run_start, block, block_start = at, b"", at
        while at < end:
            if (size := sizes.get(block[at - block_start : at - block_start + 4])) is None:
                file.seek(block_start := at)  # the block is used up, or the header is a new one
                block = file.read(BUFFER_BYTES)
                if not (form := _form_of(block[:4])):
                    break
                if form[1:] != first[1:]:
                    raise ValueError("it is several MP3 files joined, with different rates or channels")
                sizes[block[:4]] = size = form.size
            starts.append(at)
            at += size
        if at > end:
            return Frames([*runs, (run_start, starts[-1])], starts[:-1], True)
        runs.append((run_start, at))
        after_tags = skip_id3(file, at)
        at = _find_next_frame(file, after_tags, end)
        if at < end or not _is_padding(file, after_tags, end):
            junk += max(0, at - after_tags)
    return Frames(runs, starts, junk > allowed_junk)


def _is_padding(file: BinaryIO, at: int, end: int) -> bool:
    """Tell whether zeros fill a file from a whole frame's end. Those of an unfinished download begin inside a frame."""
    file.seek(max(0, at - 4))
    if not any(file.read(4)):
        return False
    blocks = (file.read(min(BUFFER_BYTES, end - start)) for start in range(at, end, BUFFER_BYTES))
    return sum(len(block) - block.count(0) for block in blocks) <= 128  # the zeros may follow an ID3v1 tag


def _find_next_frame(file: BinaryIO, at: int, end: int) -> int:
    """Return where a tag or three frames in a row begin, or else the end. One header alone may be chance."""
    for start in range(at, end, BUFFER_BYTES):
        file.seek(start)
        block = file.read(min(BUFFER_BYTES + 8192, end - start))
        for found in SYNC.finditer(block, 0, BUFFER_BYTES + 4):
            place, count = found.start(), 0
            while count < 3 and (form := _form_of(block[place : place + 4])):
                place, count = place + form.size, count + 1
            if count == 3 or (found[0].startswith(b"ID3") and start + place > at):  # one at the start is cut off
                return start + found.start()
    return end


class _Spliced(io.RawIOBase):
    """A file that is some leading bytes, followed by these ranges of another file."""

    def __init__(self, lead: bytes, file: BinaryIO, ranges: list[Range]) -> None:
        self._pieces = [(io.BytesIO(lead), len(lead)), *((file, end) for _, end in ranges)]
        self._ends = list(accumulate([len(lead), *(end - start for start, end in ranges)]))
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._ends[-1])[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        number = bisect_right(self._ends, self._at)
        if number == len(self._ends):
            return 0
        (file, end), left = self._pieces[number], self._ends[number] - self._at
        file.seek(end - left)
        data = file.read(min(left, len(buffer)))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
