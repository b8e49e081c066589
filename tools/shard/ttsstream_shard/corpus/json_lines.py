"""The objects of a file of JSON Lines, or of one JSON array."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from ttsstream.errors import DataError, InvalidRow
from ttsstream.writing import MAX_TEXT_BYTES, parse_json
from ttsstream_shard.corpus.lines import COMMENT, MAX_LINE, SAMPLE_LINES, Lines, check_line, first_lines, read_lines

MAX_ENTRY = 2**26  # characters of a line that lists all the segments of a recording
WRITE_JSON = 'Write an array of objects, or each entry on one line, as {"audio_filepath": "a.wav", "text": "Hello."}'


class JsonRecords:
    """A JSON file's objects, each with its line or its position in the array. A bad one comes as an InvalidRow."""

    def __init__(self, path: str, encoding: str | None, limit: int = MAX_LINE) -> None:
        self._lines, self._limit = Lines(path, encoding, limit), limit
        self.path = self._lines.path
        is_array = "".join(first_lines(path, encoding, 1)).lstrip().startswith("[")
        self._array = self._read_array(path, encoding) if is_array else None

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any] | InvalidRow]]:
        if self._array is not None:
            return ((number, _check_object(each)) for number, each in enumerate(self._array, 1))
        return ((number, self._parse_line(line)) for number, line in self._lines if not COMMENT.match(line))

    def sample(self) -> list[dict[str, Any]]:
        """Return sound objects from all over the file."""
        if self._array is not None:
            records = list(map(_check_object, islice(self._array, 0, None, 1 + len(self._array) // SAMPLE_LINES)))
        else:
            records = [self._parse_line(line) for _, line in self._lines.sample()]
        return [record for record in records if isinstance(record, dict)]

    def _parse_line(self, line: str) -> dict[str, Any] | InvalidRow:
        try:
            check_line(line, self._limit)
            return _check_object(parse_json(line))
        except InvalidRow as error:
            return error
        except ValueError as error:
            return InvalidRow("malformed row", f"{line!r:.200} is not JSON ({error}). {WRITE_JSON}")

    def _read_array(self, path: str, encoding: str | None) -> list[Any]:
        """Parse a whole file as one JSON array, without its comment lines."""
        parts, size, last = [], 0, 1
        for number, line in read_lines(path, encoding, MAX_TEXT_BYTES):
            if (size := size + len(line)) > MAX_TEXT_BYTES:
                raise DataError(f"{self.path} is over the limit of 256 MiB for a JSON array. Write it as JSON Lines.")
            parts.append("\n" * (number - last))  # so that an error has the file's line
            if not COMMENT.match(line):
                parts.append(line)
            last = number
        try:
            return list(parse_json("".join(parts)))
        except ValueError as error:
            raise DataError(f"{self.path} is not JSON: {error}. {WRITE_JSON}") from None


def is_json(path: str, encoding: str | None) -> bool:
    first = "".join(first_lines(path, encoding, 1)).strip()
    return "".join(first[:100].split()).startswith(('{"', "[{")) or first in ("{", "[", "[]")


def first_record(path: str) -> dict[str, Any]:
    """Return a file's first object, or an empty one, without reading all the rest."""
    with suppress(ValueError, RecursionError):
        lines = first_lines(path, None, 1, MAX_ENTRY)
        if lines and lines[0].lstrip().startswith("["):
            lines = first_lines(path, None, 10_000, MAX_ENTRY)
        if isinstance(record := json.JSONDecoder().raw_decode("".join(lines).lstrip("[ \t"))[0], dict):
            return record
    return {}


def _check_object(value: Any) -> dict[str, Any] | InvalidRow:
    return (
        value if isinstance(value, dict) else InvalidRow("malformed row", f"{value!r:.200} is no object. {WRITE_JSON}")
    )
