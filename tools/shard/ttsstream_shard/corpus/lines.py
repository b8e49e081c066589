"""A text file's lines, however it was saved, read as a stream."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ttsstream.errors import DataError, SettingsError
from ttsstream.format.unusable import Unusable
from ttsstream.utils.text_files import open_text
from ttsstream_shard.corpus.rows import storable

MAX_LINE = 100_000
SAMPLE_LINES = 200
GIVE_ENCODING = "Save the list as UTF-8, or name its encoding, as in --encoding cp1252."
COMMENT = re.compile(r"\s*(#|//(?!\S*[|\t]))")
Line = tuple[int, str]


class OneColumn(DataError):
    """The list only names clips."""


class Lines:
    """A list that has been checked to be text. It iterates as `read_lines` does, any number of times."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path, self._encoding = path, encoding
        self.count, garbled = 0, []
        for number, line in self:
            self.count += 1
            garbled += [number] * (storable(line) != line)
        if not self.count:
            raise DataError(f"{path} has no rows. Write one clip a line, as audio|text.")
        if len(garbled) > max(1, self.count // 20):  # not a slip, and leaving those rows out would skew the data
            raise DataError(f"{path}:{garbled[0]}: {len(garbled):,} lines are not UTF-8. {GIVE_ENCODING}")

    def __iter__(self) -> Iterator[Line]:
        return read_lines(self.path, self._encoding)

    @property
    def sha256(self) -> str:
        return sha256_of(self.path)

    def sample(self) -> list[Line]:
        """Return the first lines, and some from all over the file."""
        step = 1 + self.count // SAMPLE_LINES
        return [each for i, each in enumerate(self) if (i < 20 or not i % step) and len(each[1]) <= MAX_LINE]


def list_at(path: str) -> str:
    """Return the list that a path means: LJSpeech's folder stands for its metadata.csv."""
    return str(usual) if os.path.exists(usual := Path(path, "metadata.csv")) else path


def read_lines(path: str, encoding: str | None) -> Iterator[Line]:
    """Yield the lines that are not blank, numbered as an editor shows them. Bad bytes become surrogates."""
    try:
        with open(path, "rb") as binary:
            start = binary.peek()[:4096]
            file = open_text(binary, encoding, rows=True)
            text = start.decode(file.encoding, "replace")
            if text.count("\0") > len(text) // 20 or start.startswith((b"PK\3\4", b"\x1f\x8b")):
                raise DataError(f"{path} is not UTF-8 text. Give a file list, saved as UTF-8 text or CSV.")
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 2), ""), 1):
                rest = line
                while rest and not rest.endswith("\n"):  # over the limit: skip it without holding it
                    rest = file.readline(MAX_LINE)
                if line.strip("\ufeff\x1a \t\n"):  # files that were joined have a mark in the middle
                    yield number, line.rstrip("\n").lstrip("\ufeff")
    except OSError as error:
        raise SettingsError(
            f"Cannot read the list {path}: {error.strerror or error}. Give a file list's path."
        ) from None
    except UnicodeError as error:
        raise DataError(f"{path} is damaged text: {error}. {GIVE_ENCODING}") from None


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def check_line(line: str) -> None:
    if len(line) > MAX_LINE:
        raise Unusable("malformed row", f"it is longer than the limit of {MAX_LINE:,} characters. Split it.")
    if storable(line) != line:
        raise Unusable("not UTF-8", f"{storable(line)!r:.200} has bytes that are no text. {GIVE_ENCODING}")
