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
CURE = 'Write an array of objects, or each entry on one line, as {"audio_filepath": "a.wav", "text": "Hello."}'


class JsonRecords:
    """It yields each object with its line, or its place in the array. A bad one comes as an InvalidRow."""

    def __init__(self, path: str, encoding: str | None, limit: int = MAX_LINE) -> None:
        self._lines, self._limit = Lines(path, encoding, limit), limit
        self.path = self._lines.path
        is_array = first_lines(path, encoding, 1)[:1] and first_lines(path, encoding, 1)[0].lstrip().startswith("[")
        self._array = self._whole(path, encoding) if is_array else None

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any] | InvalidRow]]:
        if self._array is not None:
            return ((number, _object(each)) for number, each in enumerate(self._array, 1))
        return ((number, self._parsed(line)) for number, line in self._lines if not COMMENT.match(line))

    def sample(self) -> list[dict[str, Any]]:
        if self._array is not None:
            records = list(map(_object, islice(self._array, 0, None, 1 + len(self._array) // SAMPLE_LINES)))
        else:
            records = [self._parsed(line) for _, line in self._lines.sample()]
        return [record for record in records if isinstance(record, dict)]

    def _parsed(self, line: str) -> dict[str, Any] | InvalidRow:
        try:
            check_line(line, self._limit)
            return _object(parse_json(line))
        except InvalidRow as error:
            return error
        except ValueError as error:
            return InvalidRow("malformed row", f"{line!r:.200} is not JSON ({error}). {CURE}")

    def _whole(self, path: str, encoding: str | None) -> list[Any]:
        parts, size, last = [], 0, 1
        for number, line in read_lines(path, encoding, MAX_TEXT_BYTES):
            if (size := size + len(line)) > MAX_TEXT_BYTES:
                raise DataError(f"{self.path} is over the limit of 256 MiB for a JSON array. Write it as JSON Lines.")
            parts += ["\n" * (number - last), line * (not COMMENT.match(line))]
            last = number
        try:
            return list(parse_json("".join(parts)))
        except ValueError as error:
            raise DataError(f"{self.path} is not JSON: {error}. {CURE}") from None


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


def _object(value: Any) -> dict[str, Any] | InvalidRow:
    return value if isinstance(value, dict) else InvalidRow("malformed row", f"{value!r:.200} is no object. {CURE}")
