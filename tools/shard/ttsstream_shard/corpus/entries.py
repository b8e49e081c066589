"""From what a list says of a clip to its row: the file is found, and the labels are filled in."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ttsstream.errors import InvalidRow
from ttsstream.writing import SEGMENT_SLACK, without_secrets
from ttsstream_shard.corpus.files import Files
from ttsstream_shard.corpus.name_index import NameIndex
from ttsstream_shard.corpus.places import is_url
from ttsstream_shard.corpus.recordings import Recordings
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row, note
from ttsstream_shard.corpus.spec import Labels
from ttsstream_shard.corpus.times import Span

# LibriSpeech, LibriTTS and MLS: READER/BOOK/READER_BOOK_NUMBER
READER = re.compile(r"(?:^|/)(\d+)/(\d+)/\1[-_]\2[-_]\d[^/]*$")


@dataclass(slots=True)
class Entry:
    line: int
    audio: str  # as listed
    values: Mapping[str, str]  # the text, and the labels that it has
    span: Span = (None, None)
    may_be_cut: bool = False  # its span may only tell where the file was once cut from
    id: str | None = None  # of an utterance that is named apart from its file
    channel: int | None = None
    split: str = "train"
    place: Any = None
    extras: tuple[str, ...] = ()


Entries = Callable[[Notes], Iterable[Entry | Rejection]]


def row_of(entry: Entry, origin: Origin, labels: Labels, notes: Notes, file: str | None = None, found: str = "") -> Row:
    """`found` is the file's path under the root, if the list does not give that."""
    path = without_secrets(entry.audio) if file and is_url(entry.audio) else entry.audio  # it is published
    row = Row(
        origin=origin,
        line=entry.line,
        audio=entry.id or path,
        has_id=bool(entry.id),
        file=file,
        channel=entry.channel,
        text=entry.values.get("text", ""),
        split=entry.split,
        offset=entry.span[0],
        seconds=entry.span[1],
        place=entry.place,
        extras=entry.extras,
        **labels.of(found or entry.audio, {**reader_of(file if found else None, labels), **entry.values}),
    )
    if entry.may_be_cut and _is_cut_already(row):
        row.offset = row.seconds = None
        note(notes, "files are as long as their listed segments, and were taken whole", row.where)
    return row


def reader_of(path: str | None, labels: Labels) -> dict[str, str]:
    """Return the speaker that the folders and the name of a LibriVox corpus's file agree on."""
    found = path and not labels.spec.speaker and READER.search(path)
    return {"speaker": found[1]} if found else {}


def rows_of(
    entries: Entries, origin: Origin, labels: Labels, files: Files
) -> Callable[[Notes], Iterator[Row | Rejection]]:
    """Return `Listing.rows` for entries that name files. If one is not where it says, they are read once more."""

    def rows(notes: Notes) -> Iterator[Row | Rejection]:
        index, last, file, found = None, None, None, None
        for entry in entries(notes):
            if isinstance(entry, Rejection):
                yield entry
                continue
            if entry.audio != last:  # a recording's segments share the search, and its result's memory
                last, file, found = None, files.find(entry.audio), None
                if not file and files.root and not labels.spec.audio_cache:
                    listed = (each.audio for each in entries({}) if isinstance(each, Entry))
                    index = index or NameIndex(files.root, files, listed)
                    try:
                        found = index.find(entry.audio)
                    except InvalidRow as error:
                        yield Rejection(origin.name, entry.line, entry.id or without_secrets(entry.audio), *error.args)
                        continue
                    file = found and os.path.join(files.root, found)
                last = entry.audio
            is_needed = found or entry.id or is_url(files.folder)
            known = (file or files.path(entry.audio)) if is_needed else None
            row = row_of(entry, origin, labels, notes, known, found or "")
            if found:
                note(notes, "clips were found by their names", f"{row.where} ({found})")
            yield row

    return rows


def _is_cut_already(row: Row) -> bool:
    """Such times are often in milliseconds or samples."""
    if not (isinstance(clips := row.origin.clips, Recordings) and row.offset is not None and row.seconds):
        return False
    try:
        frames, rate, *_ = clips.header(row)
    except InvalidRow:
        return False
    length = frames / rate
    if row.offset + row.seconds <= length + SEGMENT_SLACK:
        return row.offset == 0 and length - row.seconds <= SEGMENT_SLACK
    return any(abs(row.seconds / unit - length) <= max(0.25, 0.1 * length) for unit in (1, 1000, rate))
