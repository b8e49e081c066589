"""`--remove`: which stored rows a list means, and the record that keeps them out of later versions.

The record holds only hashes. It knows a removed clip by its path, by its audio, and perhaps by its speaker.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError, MissingFileError, counted, some, suggest
from ttsstream.format.files import File
from ttsstream.format.manifest import is_bare_number
from ttsstream.format.tables import AUDIO_HASH, encode_table, open_table
from ttsstream.writing import Snapshot, Store, key_for, key_of, open_snapshot
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.names import NamedClip, named_clips
from ttsstream_shard.corpus.rows import Row
from ttsstream_shard.corpus.stored import Entry, entries_of, stream_contents
from ttsstream_shard.rows import is_segment, iterate_rows, key_identity, plain_key, without_suffix
from ttsstream_shard.stored_rows import StoredRows

TABLE = "removed"  # begins the name of the record's file
SPEAKER = "speaker="  # begins a line, or the argument of --remove, that names a speaker


class Removal(NamedTuple):
    """One removed clip. A hash that is not known, or does not apply, is 0."""

    scope: str  # within which its path is unique: its corpus, or in place the URL of its tar
    path: int  # with the start of a segment, unless the whole recording was removed
    audio: int = 0
    key: int = 0  # which no other row gets, so that the same list never names another
    speaker: int = 0  # if the whole speaker was removed
    line: int = 0  # of the list that asked for it


SCHEMA = pa.schema([("scope", pa.string()), *[(name, pa.uint64()) for name in Removal._fields[1:]]])


class PathHashes(NamedTuple):
    """The two values of `Removal.path` that keep a clip out."""

    recording: int
    segment: int


class Removals:
    """Answers whether a listed row was removed from the dataset.

    Attributes:
        record: The removed clips.
    """

    def __init__(self, record: Sequence[Removal] = ()) -> None:
        self.record = record
        self._paths = {(removal.scope, removal.path) for removal in record}
        self._audio = {removal.audio for removal in record} - {0}
        self._speakers = {removal.speaker for removal in record} - {0}
        self._spared_paths: set[tuple[str, int]] = set()
        self._spared_audio: set[tuple[str, int]] = set()  # each with the stem of the path that may have it

    def spare(self, scope: str, entry: Entry) -> None:
        """Let a stored row be written again, although it shares its audio, path or speaker with a removed one."""
        if not self.record:
            return
        self._spared_audio |= self._find_removed_audio(entry)
        paths = _hash_paths(entry["audio"], entry["key"])
        if self._has_speaker(entry["corpus"], entry["speaker"]) or self._has_paths(scope, paths):
            self._spared_paths.add((scope, paths.segment))

    def has_path(self, scope: str, audio: str) -> bool:
        return (scope, hash_path(audio)) in self._paths

    def has_row(self, scope: str, row: Row, shared_names: Container[str] = ()) -> bool:
        """Tell whether a row's path or speaker was removed, without reading its audio.

        An embedded clip with one of the `shared_names` may be another clip than the removed one. `has_audio` tells.
        """
        if not self.record:
            return False
        paths = path_hashes(row)
        if (scope, paths.segment) in self._spared_paths:
            return False
        if self._has_speaker(row.corpus, row.speaker):
            return True
        has_shared_name = row.origin.is_embedded and stem_of(row.audio) in shared_names
        return not has_shared_name and self._has_paths(scope, paths)

    def has_audio(self, entry: Entry) -> bool:
        """Tell whether a prepared sample's audio was removed, under whichever path."""
        return bool(self._find_removed_audio(entry) - self._spared_audio)

    def _has_speaker(self, corpus: str, speaker: str) -> bool:
        return _hash_speaker(corpus, speaker) in self._speakers

    def _has_paths(self, scope: str, paths: PathHashes) -> bool:
        return any((scope, path) in self._paths for path in paths)

    def _find_removed_audio(self, entry: Entry) -> set[tuple[str, int]]:
        """Return each hash of the entry's audio that is in the record, with the stem of the entry's path."""
        hashes = {entry[AUDIO_HASH], key_of(entry["source_checksum"])} & self._audio
        return {(stem_of(entry["audio"]), audio_hash) for audio_hash in hashes}


def read_removals(dataset: Snapshot) -> list[Removal]:
    """Return the record of a dataset's removed clips."""
    removals = []
    if file := dataset.stored.removals:
        data, url = dataset.read_file(file)
        removals = [Removal(*values) for values in iterate_rows(open_table(data, file, SCHEMA, url).read(SCHEMA.names))]
    for tar, members in dataset.stored.provenance.get("removed", {}).items():  # as format 2 recorded them
        removals += [Removal(tar, hash_path(member)) for member in members]
    return removals


def read_overwritten_removals(store: Store, version: str) -> Removals:
    """Return what must stay out of a version that replaces this one wholly. The rest of it may be damaged."""
    try:
        dataset = open_snapshot(store, version)
    except (DataError, MissingFileError) as error:
        if any(name.lstrip("/").startswith(f"{TABLE}-") for name in store.sizes("")):
            raise _unreadable_record(error) from None
        return Removals()
    try:
        removals = Removals(read_removals(dataset))
    except (DataError, MissingFileError) as error:
        raise _unreadable_record(error) from None
    if removals.record:
        tar_urls = list_tar_urls(dataset)
        with suppress(DataError, MissingFileError):  # without its tables, no row is known to have stayed
            pieces, _ = stream_contents(dataset)
            for entry in chain.from_iterable(map(entries_of, pieces)):
                removals.spare(scope_of(entry, tar_urls), entry)
    return removals


def _unreadable_record(error: Exception) -> DataError:
    return DataError(
        f"Rows were removed from this dataset, but their record cannot be read, so they would come back. {error} "
        "To overwrite the dataset without that record, take the removed rows out of the sources and add --restore."
    )


def encode_removals(removals: Sequence[Removal]) -> tuple[File, bytes]:
    table = pa.Table.from_pylist([removal._asdict() for removal in removals], SCHEMA)
    return encode_table(TABLE, [table], SCHEMA)


def forget_removals(removals: Sequence[Removal], is_restored: Callable[[Removal], bool]) -> list[Removal]:
    """Return the record without the restored clips. The lines that removed those can do so again."""
    lines = {removal.line for removal in removals if is_restored(removal)}
    kept = [removal for removal in removals if not is_restored(removal)]
    return [removal._replace(line=0) if removal.line in lines else removal for removal in kept]


def forget_added_clips(removals: Sequence[Removal], added: Iterable[pa.Table]) -> list[Removal]:
    """Return the record without the clips whose path and audio are those of an `added` row, in whichever scope."""
    removed_audio, restored = {removal.audio for removal in removals}, set()
    for rows in added:
        for audio, key, audio_hash in iterate_rows(rows.select(["audio", "key", AUDIO_HASH])):
            if audio_hash in removed_audio:
                restored |= {(path, audio_hash) for path in _hash_paths(audio, key)}
    return forget_removals(removals, lambda removal: (removal.path, removal.audio) in restored)


def hash_path(audio: str, segment_key: str = "") -> int:
    return key_of(ascii((stem_of(audio), segment_key)))


def path_hashes(row: Row) -> PathHashes:
    return _hash_paths(row.audio, row.key or plain_key(row))


def _hash_paths(audio: str, key: str) -> PathHashes:
    segment_key = without_suffix(key) if is_segment(audio, key) else key_for(audio)
    return PathHashes(hash_path(audio), hash_path(audio, segment_key))


def list_tar_urls(dataset: Snapshot) -> list[str]:
    """Return where each shard of a dataset in place lies. The list is empty for a packed dataset."""
    roots = [source.root.rstrip("/") for source in dataset.stored.sources]
    return [f"{roots[shard.source]}/{shard.name}" for shard in dataset.stored.shards if shard.source is not None]


def scope_of(entry: Entry, tar_urls: Sequence[str]) -> str:
    """Return a stored row's `Removal.scope`."""
    return str(tar_urls[entry["shard"]] if tar_urls else entry["corpus"])


class RemovalList:
    """The argument of --remove, on the `stored` rows: a speaker, or a list of keys, paths, whole rows and speakers.

    `corpus` limits the list to one corpus. `tar_urls` are those of `list_tar_urls`.
    """

    def __init__(self, argument: str, corpus: str | None, stored: StoredRows, tar_urls: Sequence[str]) -> None:
        self._corpus, self._stored, self._tar_urls = corpus, stored, tar_urls
        self._known_speakers = {speaker for (speaker,) in stored.scan("speaker")}
        self._cut_recordings: set[tuple[str, str]] = set()  # of the rows that the list names, once `match` has them
        self._speakers: dict[str, str] = {}  # each with its place, for messages
        self._clips: dict[str, NamedClip] = {}  # by their places
        if argument.startswith(SPEAKER) and not os.path.exists(argument):
            self._speakers[argument.removeprefix(SPEAKER)] = "--remove"
            return
        lines = Lines(argument)
        self._clips = {f"{lines.path}:{clip.line}": clip for clip in named_clips(lines)}
        for number, line in lines:
            if line.strip().startswith(SPEAKER):
                self._speakers[line.strip().removeprefix(SPEAKER)] = f"{lines.path}:{number}"
                self._clips.pop(f"{lines.path}:{number}", None)

    def match(self, listed: Iterable[Row], earlier: Sequence[Removal]) -> Iterator[tuple[int | None, Removal]]:
        """Yield the idx and the record of each row to remove. A row that is only `listed` has no idx."""
        names = {clip.name for clip in self._clips.values()}
        entries = self._read_named_entries(names)
        self._cut_recordings = self._stored.find_segmented({_recording_of(entry) for entry in entries})
        by_name, by_speaker = defaultdict(list), defaultdict(list)
        for entry in entries:
            by_speaker[entry["speaker"]].append(entry)
            for name in names & {entry["key"], stem_of(entry["audio"])}:
                by_name[name].append(entry)
        only_listed = defaultdict(list)
        for row in listed:
            whole, segment = path_hashes(row)
            for name, path in (stem_of(row.audio), whole), (plain_key(row), segment):
                if name in names:
                    only_listed[name].append(Removal(row.corpus, path))
        yield from self._match_speakers(by_speaker, earlier)
        yield from self._match_clips(by_name, only_listed, earlier)

    def _read_named_entries(self, names: set[str]) -> list[Entry]:
        """Return the stored rows that have one of these keys or paths, or one of the list's speakers."""
        positions = []
        for position, (corpus, speaker, key, audio) in enumerate(
            self._stored.scan("corpus", "speaker", "key", "audio")
        ):
            is_named = speaker in self._speakers or key in names or stem_of(audio) in names
            if is_named and self._corpus in (None, corpus):
                positions.append(position)
        return list(self._stored.entries(np.array(positions, np.intp)))

    def _match_speakers(
        self, entries: dict[str, list[Entry]], earlier: Sequence[Removal]
    ) -> Iterator[tuple[int, Removal]]:
        applied = {removal.line for removal in earlier}
        for speaker, place in self._speakers.items():
            line = key_of(ascii((SPEAKER, speaker, self._corpus)))
            if not entries[speaker] and line not in applied:
                raise DataError(
                    f"{place}: the dataset has no row of the speaker {speaker!r}, so nothing was changed. "
                    f"{suggest(speaker, self._known_speakers)}"
                )
            for entry in entries[speaker]:
                removal = self._record(entry, line)
                yield entry["idx"], removal._replace(speaker=_hash_speaker(entry["corpus"], speaker))

    def _match_clips(
        self, entries: dict[str, list[Entry]], only_listed: dict[str, list[Removal]], earlier: Sequence[Removal]
    ) -> Iterator[tuple[int | None, Removal]]:
        """Match each line with stored rows, or else with listed ones. One that names no row there ever was fails."""
        applied = {removal.line for removal in earlier}
        removed_names = {removal.path for removal in earlier} | {removal.key for removal in earlier}
        unknown = []
        for place, clip in self._clips.items():
            name = f"key={clip.name}" if clip.is_key else clip.name
            line = key_of(ascii((name, clip.is_path, sorted(clip.others), self._corpus)))
            if line in applied:  # it removes nothing more, although its name may now fit another row
                continue
            meant = _choose_entries(clip, entries[clip.name], place)
            was_removed_earlier = hash_path(clip.name) in removed_names or key_identity(clip.name) in removed_names
            if meant:
                takes_all = not clip.is_key and len(meant) == len(entries[clip.name])
                for entry in meant:
                    removal = self._record(entry, line)
                    if takes_all and stem_of(entry["audio"]) == clip.name:  # so later segments of it stay out too
                        removal = removal._replace(path=hash_path(entry["audio"]))
                    yield entry["idx"], removal
            elif only_listed[clip.name] and not clip.is_key:  # a row of the update's own lists, which is not stored yet
                for removal in only_listed[clip.name]:
                    yield None, removal._replace(line=line)
            elif not was_removed_earlier:
                unknown.append(place)
        if unknown:
            name = self._clips[unknown[0]].name
            fix = "Give keys, or audio paths as they were listed."
            if name in self._known_speakers:
                fix = f"To remove that speaker, write {SPEAKER}{name}."
            raise DataError(
                f"{unknown[0]}: the dataset has no such row ({counted(len(unknown), 'such line')}), so nothing was "
                f"changed. {fix}"
            )

    def _record(self, entry: Entry, line: int) -> Removal:
        """Return what is remembered of a removed row. A segment leaves the rest of its recording free."""
        paths = _hash_paths(entry["audio"], entry["key"])
        is_cut = _recording_of(entry) in self._cut_recordings
        return Removal(
            scope=scope_of(entry, self._tar_urls),
            path=paths.segment if is_cut else paths.recording,
            audio=entry[AUDIO_HASH] or key_of(entry["source_checksum"]),  # format 1 stored no hash of the samples
            key=key_identity(entry["key"]),
            line=line,
        )


def _choose_entries(clip: NamedClip, entries: list[Entry], place: str) -> list[Entry]:
    """Return those of the rows with a line's name that it means, or refuse to guess.

    A key or a whole row means one clip, although tars and segments share paths. A path means all segments of its file.
    """
    if clip.is_key:
        return [entry for entry in entries if entry["key"] == clip.name]

    meant = _narrow_by_line(clip, entries)
    if len({(entry["corpus"], entry["audio"]) for entry in meant}) > 1:
        raise _ambiguous_line(place, meant)

    if _is_whole_row(clip, meant):
        if _count_clips(meant) > 1:
            raise _ambiguous_line(place, meant)
        return meant

    with_key = [entry for entry in meant if entry["key"] == clip.name]
    if with_key and not clip.is_path:
        return [entry for entry in meant if entry["source_checksum"] == with_key[0]["source_checksum"]]

    # The line is a path. It may take many segments, but not the members of several tars.
    whole_files = [entry for entry in meant if not is_segment(entry["audio"], entry["key"])]
    if _count_clips(whole_files) > 1:
        raise _ambiguous_line(place, meant)
    return meant


def _narrow_by_line(clip: NamedClip, entries: list[Entry]) -> list[Entry]:
    """Return the rows that fit a line's path, and also its text and its speaker if any row has those."""
    if clip.is_path:
        entries = [entry for entry in entries if stem_of(entry["audio"]) == clip.name]
    for column in ("text", "speaker"):
        fitting = [entry for entry in entries if entry[column] in clip.others]
        if fitting:
            entries = fitting
    return entries


def _is_whole_row(clip: NamedClip, entries: list[Entry]) -> bool:
    """Tell whether a line has more fields than a name and a speaker."""
    return bool(clip.others - {entry["speaker"] for entry in entries})


def _count_clips(entries: list[Entry]) -> int:
    """Count the different clips among rows of one path. A clip that was listed several times has one checksum."""
    return len({entry["source_checksum"] for entry in entries})


def _recording_of(entry: Entry) -> tuple[str, str]:
    return entry["corpus"], stem_of(entry["audio"])


def _ambiguous_line(place: str, meant: list[Entry]) -> DataError:
    return DataError(
        f"{place}: this matches the rows {some(entry['key'] for entry in meant)} of the corpora "
        f"{some(entry['corpus'] for entry in meant)}. Give key=KEY, the whole row, or --corpus. "
        "A path by itself takes all segments of its recording."
    )


def _hash_speaker(corpus: str, speaker: str) -> int:
    """Hash a speaker's name, and the corpus too if the name is only a number."""
    return key_of(corpus if is_bare_number(speaker) else "", speaker)
