"""From what a list says of a clip to its row: the file is found, and the labels are filled in."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, cast

import xxhash

from ttsstream.errors import InvalidRow
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.embedded import Spool
from ttsstream_shard.corpus.extras import find_listed_file
from ttsstream_shard.corpus.files import AudioFolder
from ttsstream_shard.corpus.filesystem import is_url
from ttsstream_shard.corpus.name_index import NameIndex
from ttsstream_shard.corpus.recordings import ByteRanges
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row, note, storable
from ttsstream_shard.corpus.segments import is_cut_already
from ttsstream_shard.corpus.spec import Labels
from ttsstream_shard.corpus.times import Times
from ttsstream_shard.corpus.transcripts import read_transcript
from ttsstream_shard.corpus.without_audio import NoClips

SKIPPED_LINES = "header, title or comment lines were skipped"
# LibriSpeech, LibriTTS and MLS: READER/BOOK/READER_BOOK_NUMBER
READER = re.compile(r"(?:^|/)(\d+)/(\d+)/\1[-_]\2[-_]\d[^/]*$")


@dataclass(slots=True)
class ListEntry:
    """What a list says of one clip, before its file is found and its labels are filled in."""

    line: int
    audio: str  # as listed
    values: Mapping[str, str]  # the text, and the labels that it has
    span: Times = (None, None)
    in_samples: tuple[bool, bool] = (False, False)  # the two numbers of the span count samples, and not seconds
    may_be_cut: bool = False  # its span may only tell where the file was once cut from
    id: str | None = None  # of an utterance that is named apart from its file
    channel: int | None = None
    split: str = "train"
    place: Any = None  # as a Row's
    extras: tuple[str | bytes, ...] = ()  # a cell for each of the user's columns, or an array as a .npy file
    text_file: str = ""  # as listed, in place of the text
    sound: bytes | None = None  # the audio as a file, if the record brings it along


ReadEntries = Callable[[Notes], Iterable[ListEntry | Rejection]]  # it reads a list anew with each call


def reject(list_path: str, line: int, audio: str, error: InvalidRow) -> Rejection:
    """Return the rejection of a line, whose audio cell may be too long or no text."""
    return Rejection(list_path, line, storable(audio[:1000]), *error.args)


def row_of(
    entry: ListEntry, origin: Origin, labels: Labels, notes: Notes, file: str | None = None, found: str = ""
) -> Row:
    """Return an entry's row, or raise InvalidRow. `found` is its file's path under the root, if its name led there."""
    path = without_secrets(entry.audio) if file and is_url(entry.audio) else entry.audio  # it is published
    spool = cast(Spool, origin.spool)
    row = Row(
        origin=origin,
        line=entry.line,
        audio=entry.id or path,
        has_id=bool(entry.id),
        file=file,
        channel=entry.channel,
        text=_read_text_file(entry, origin, labels) if entry.text_file else entry.values.get("text", ""),
        split=entry.split,
        offset=entry.span[0],
        seconds=entry.span[1],
        place=entry.place,
        extras=tuple(cell if isinstance(cell, str) else spool.append(cell) for cell in entry.extras),
        **labels.of(found or entry.audio, {**speaker_in_path(file if found else None, labels), **entry.values}),
    )
    if row.offset and entry.in_samples[0]:
        row.offset /= origin.clips.sample_rate(row)
    if row.seconds and entry.in_samples[1]:
        row.seconds /= origin.clips.sample_rate(row)
    if entry.may_be_cut and is_cut_already(row):
        row.offset = row.seconds = None
        note(notes, "files are as long as their listed segments, and were taken whole", row.where)
    return row


def speaker_in_path(path: str | None, labels: Labels) -> dict[str, str]:
    """Return the speaker that the folders and the name of a LibriVox corpus's file agree on."""
    found = path and not labels.spec.speaker and READER.search(path)
    return {"speaker": found[1]} if found else {}


def rows_of(
    entries: ReadEntries, origin: Origin, labels: Labels, files: AudioFolder, notes: Notes
) -> Iterator[Row | Rejection]:
    """Yield the rows of a list's entries. If a file is not where its entry says, all are read once more."""
    spool = cast(Spool, origin.spool)
    with_sounds = replace(origin, clips=ByteRanges(spool.read, scratch=files.scratch), tracks=None, is_embedded=True)
    without_audio = replace(with_sounds, clips=NoClips())
    checksums: dict[str | tuple[str, float], int] = {}  # of the first embedded clip of each name

    def name_apart(entry: ListEntry, name: str | tuple[str, float], checksum: int) -> ListEntry:
        if not entry.audio or checksums.setdefault(name, checksum) != checksum:  # see CHECKSUM_SUFFIX
            entry.audio = f"{os.path.splitext(entry.audio)[0]}-{checksum:016x}".lstrip("-")
        return entry

    def place_sound(entry: ListEntry, sound: bytes) -> ListEntry:
        entry.place = _, _, checksum = spool.append(sound)
        return name_apart(entry, entry.audio, checksum)

    def place_arrays(entry: ListEntry) -> ListEntry:
        cells = [cell for column, cell in zip(origin.extras, entry.extras, strict=True) if column.endswith(":npy")]
        digests = [xxhash.xxh3_64_digest(cell.encode() if isinstance(cell, str) else cell) for cell in cells]
        entry.place = xxhash.xxh3_64_intdigest(b"".join(sorted(digests)))
        entry.audio = without_secrets(entry.audio)  # it is published
        return name_apart(entry, (entry.audio, entry.span[0] or 0), entry.place)

    def speaker_of(entry: ListEntry) -> str:
        return entry.values.get("speaker") or labels.spec.speaker or ""

    @cache
    def name_index(root: str) -> NameIndex:
        listed = ((each.audio, speaker_of(each)) for each in entries({}) if isinstance(each, ListEntry))
        return NameIndex(root, files, listed, is_given=bool(labels.spec.audio_root))

    @lru_cache(1)  # a recording's segments share the search, and its result's memory
    def find_file(listed: str, speaker: str) -> tuple[str | None, str]:
        """Return the file, and its path under the root if only its name led to it."""
        file = files.find(listed)
        if file or not files.root or labels.spec.audio_cache:
            return file, ""
        found = name_index(files.root).find(listed, speaker)
        return (os.path.join(files.root, found), found) if found else (None, "")

    def make_row(entry: ListEntry) -> Row:
        if labels.spec.no_audio:
            return row_of(place_arrays(entry), without_audio, labels, notes)
        if entry.sound is not None:
            return row_of(place_sound(entry, entry.sound), with_sounds, labels, notes)
        file, found = find_file(entry.audio, speaker_of(entry))
        if not (found or entry.id or is_url(files.folder)):  # the row's `audio` leads to the file
            return row_of(entry, origin, labels, notes)
        row = row_of(entry, origin, labels, notes, file or files.path(entry.audio), found)
        if found:
            note(notes, "clips were found by their names", f"{row.where} ({found})")
        return row

    for entry in entries(notes):
        if isinstance(entry, Rejection):
            yield entry
            continue
        try:
            yield make_row(entry)
        except InvalidRow as error:
            yield reject(origin.name, entry.line, entry.id or without_secrets(entry.audio), error)


def _read_text_file(entry: ListEntry, origin: Origin, labels: Labels) -> str:
    if not (path := find_listed_file(origin, entry.text_file)):
        raise InvalidRow("empty text", f"there is no transcript {entry.text_file!r:.200}. Correct the path.")
    return read_transcript(path, entry.audio, labels.spec.encoding)
