"""A text file's lines, however it was saved, read as a stream."""

import codecs
import hashlib
from collections.abc import Iterator
from pathlib import Path

from ttsstream.errors import DataError, SettingsError
from ttsstream_shard.corpus.rows import Unusable, printable

MAX_LINE = 100_000
SAMPLE_LINES = 200
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
GIVE_ENCODING = "Save the list as UTF-8, or name its encoding, as in --encoding cp1252."
Line = tuple[int, str]


class Lines:
    """Iterates over the lines that are not blank, numbered as an editor shows them. Bad bytes become surrogates."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path = path
        try:
            with Path(path).open("rb") as file:
                start = file.read(4096)
        except OSError as error:
            raise SettingsError(f"Cannot read the list {path}: {error.strerror}. Give a file list's path.") from None
        self._encoding = encoding_of(start, None)
        if encoding:  # the flag is for every source, and must not garble one that is UTF-8
            fits = [printable(line) == line for _, line in self if not line.isascii()]
            self._encoding = encoding_of(start, None if 2 * sum(fits) > len(fits) else encoding)
        if _is_binary(start, self._encoding):
            raise DataError(f"{path} is not UTF-8 text. Give a file list, saved as UTF-8 text or CSV.")
        self.sha256 = sha256_of(Path(path))
        self.count, garbled = 0, []
        for number, line in self:
            self.count += 1
            garbled += [number] * (printable(line) != line)
        if not self.count:
            raise DataError(f"{path} has no rows. Write one clip a line, as audio|text.")
        if len(garbled) > max(1, self.count // 20):  # not a slip, and leaving those rows out would skew the data
            raise DataError(f"{path}:{garbled[0]}: {len(garbled):,} lines are not UTF-8. {GIVE_ENCODING}")

    def __iter__(self) -> Iterator[Line]:
        try:
            with Path(self.path).open(encoding=self._encoding, errors="surrogateescape") as file:
                for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 2), ""), 1):
                    rest = line
                    while rest and not rest.endswith("\n"):  # over the limit: skip it without holding it
                        rest = file.readline(MAX_LINE)
                    if line.strip("\ufeff\x1a \t\n"):  # files that were joined have a mark in the middle
                        yield number, line.rstrip("\n").lstrip("\ufeff")
        except UnicodeError as error:
            raise DataError(f"{self.path} is damaged {self._encoding} text: {error}. {GIVE_ENCODING}") from None

    def sample(self) -> list[Line]:
        """Return the first lines, and some from all over the file."""
        step = 1 + self.count // SAMPLE_LINES
        return [each for i, each in enumerate(self) if (i < 20 or not i % step) and len(each[1]) <= MAX_LINE]


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def encoding_of(start: bytes, given: str | None) -> str:
    if marked := next((name for mark, name in MARKS.items() if start.startswith(mark)), None):
        return marked
    if given:
        try:
            "".encode(given)
            return codecs.lookup(given).name
        except LookupError:
            raise SettingsError(f"--encoding {given} is unknown. Give one such as cp1252, gbk or cp932.") from None
    even, odd = start[:4096:2].count(0), start[1:4096:2].count(0)
    if max(even, odd) > 10 * min(even, odd) + len(start[:4096]) // 40:  # UTF-16 without its mark
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def check_line(line: str) -> None:
    if len(line) > MAX_LINE:
        raise Unusable("malformed row", f"it is longer than the limit of {MAX_LINE:,} characters. Split it.")
    if printable(line) != line:
        raise Unusable("not UTF-8", f"{printable(line)!r:.200} has bytes that are no text. {GIVE_ENCODING}")


def _is_binary(start: bytes, encoding: str) -> bool:
    text = start.decode(encoding, "replace")
    return text.count("\0") > len(text) // 20 or start.startswith((b"PK\3\4", b"\x1f\x8b"))
