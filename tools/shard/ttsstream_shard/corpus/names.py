"""Lists that only name clips, to hold out or to remove: keys, paths, or whole rows of a list or a manifest."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ttsstream.writing import parse_json
from ttsstream_shard.corpus.columns import from_header, names_audio
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.lines import COMMENT, Lines


class Named(NamedTuple):
    line: int
    name: str  # without an audio extension
    is_path: bool  # it had one, so it is no key
    others: frozenset[str]  # the rest of a whole row, which tells namesakes apart


def named_clips(lines: Lines) -> Iterator[Named]:
    for number, line in lines:
        fields = _fields(line.strip())
        if not COMMENT.match(line) and not from_header(fields):
            name = next(filter(names_audio, fields), fields[0])
            yield Named(number, stem_of(name), names_audio(name), frozenset(fields) - {name})


def _fields(line: str) -> list[str]:
    with suppress(ValueError, AttributeError):
        return [value for value in parse_json(line).values() if isinstance(value, str)] or [line]
    separator = next((mark for mark in "|\t" if mark in line), "" if names_audio(line) else "[;,](?! )")
    return [field.strip() for field in re.split("[|]" if separator == "|" else separator or "\n", line)]
