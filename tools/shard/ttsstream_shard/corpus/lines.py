"""A text file's lines, however it was saved, read as a stream."""

import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import BinaryIO, TextIO, TypeVar, cast

from ttsstream.errors import DataError, InvalidRow, SettingsError
from ttsstream.writing import open_text, without_secrets
from ttsstream_shard.corpus.filesystem import WRONG_KIND, is_file, is_pattern, is_web, open_list
from ttsstream_shard.corpus.rows import storable

MAX_LINE = 100_000
SAMPLE_LINES = 200
GIVE_ENCODING = "Save the list as UTF-8, or name its encoding, as in --encoding cp1252."
COMMENT = re.compile(r"\s*(#|//(?!\S*[|\t]))")
LIST_NAME = re.compile(r"(?i).*\.(csv|tsv|txt|list|jsonl?|scp|done\.data|parquet)(\.gz)?")
ARCHIVE_STARTS = ("PK\3\4", "\x1f\udc8b")  # of zip and gzip, as UTF-8 decodes them
Item = TypeVar("Item")
Line = tuple[int, str]  # its number, and its text


class OneColumn(DataError):
    """A list has one column, so it only names clips. That is enough for a list of clips to hold out."""


class Lines:
    """A list that has been checked to be text. It iterates as `read_lines` does, any number of times."""

    def __init__(self, path: str, encoding: str | None = None, limit: int = MAX_LINE) -> None:
        self._source, self._encoding, self._limit = path, encoding, limit
        self.path = path = without_secrets(path)
        self.count, garbled = 0, []
        for number, line in self:
            self.count += 1
            if storable(line) != line:
                garbled.append(number)
        if not self.count:
            raise DataError(f"{path} has no rows. Write one clip a line, as audio|text.")
        if len(garbled) > max(1, self.count // 20):  # not a slip, and leaving those rows out would skew the data
            raise DataError(
                f"{path}:{garbled[0]}: {len(garbled):,} lines are not {encoding or 'UTF-8'}. {GIVE_ENCODING}"
            )

    def __iter__(self) -> Iterator[Line]:
        return read_lines(self._source, self._encoding, self._limit)

    @property
    def sha256(self) -> str:
        return sha256_of(self._source)

    def sample(self) -> list[Line]:
        """Return the first lines, and some from all over the file."""
        return [each for each in take_sample(self, self.count) if len(each[1]) <= self._limit]


def take_sample(rows: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield the first of `count` rows, and some from all over."""
    step = 1 + count // SAMPLE_LINES
    return (row for number, row in enumerate(rows) if number < 20 or not number % step)


def list_at(path: str) -> str:
    """Return the list that a path means: LJSpeech's folder stands for its metadata.csv."""
    usual = os.path.join(path, "metadata.csv")
    return usual if not is_web(path) and not is_pattern(path) and is_file(usual) else path


def first_lines(path: str, encoding: str | None, count: int = 20, limit: int = MAX_LINE) -> list[str]:
    """Return the first lines that are no comments, for a format to recognize. What is no text has none."""
    try:
        lines = read_lines(list_at(path), encoding, limit)
        return list(islice((line for _, line in lines if not COMMENT.match(line)), count))
    except WRONG_KIND:
        return []


def read_lines(path: str, encoding: str | None, limit: int = MAX_LINE) -> Iterator[Line]:
    """Yield the lines that are not blank, numbered as an editor shows them. Bad bytes become surrogates."""
    try:
        with open_list(path) as stored:
            binary = cast(BinaryIO, gzip.GzipFile(fileobj=stored)) if path.lower().endswith(".gz") else stored
            file = open_text(binary, encoding)
            start = file.read(4096)
            if is_binary(start) or start.startswith(ARCHIVE_STARTS):
                raise DataError(
                    f"{path} is not UTF-8 text. Give a file list, saved as UTF-8 text or CSV, or name its encoding, "
                    "as in --encoding utf-16-le."
                )
            file.seek(0)
            yield from _number_lines(file, limit)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is cut short or damaged: {error}. Copy it again.") from None
    except OSError as error:
        cause = error.strerror or error
        raise SettingsError(f"Cannot read the list {path}: {cause}. Give a file list's path.") from None
    except UnicodeError as error:
        raise DataError(f"{path} is damaged text: {error}. {GIVE_ENCODING}") from None


def _number_lines(file: TextIO, limit: int) -> Iterator[Line]:
    for number, line in enumerate(iter(lambda: file.readline(limit + 2), ""), 1):
        rest = line
        while rest and not rest.endswith("\n"):  # the line is over the limit, so skip its rest without holding it
            rest = file.readline(MAX_LINE)
        if line.strip("\ufeff\x1a \t\n"):  # files that were joined have a byte order mark in the middle
            yield number, line.rstrip("\n").lstrip("\ufeff")


def is_binary(text: str) -> bool:
    """Tell whether a file is full of NUL characters, which no text has."""
    return text.count("\0") > len(text) // 4


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    with open_list(path) as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def check_line(line: str, limit: int = MAX_LINE) -> None:
    """Raise InvalidRow for a line or a cell that is too long, or that did not decode."""
    if len(line) > limit:
        raise InvalidRow("malformed row", f"it is longer than the limit of {limit:,} characters. Split it.")
    if "\0" in line:  # no encoding would help
        raise InvalidRow("not UTF-8", f"{line!r:.200} has a NUL character, which is no text. Take it out.")
    if storable(line) != line:
        raise InvalidRow("not UTF-8", f"{storable(line)!r:.200} has bytes that are no text. {GIVE_ENCODING}")
