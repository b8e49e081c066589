"""Reads all sources into one table of rows, without repeated rows and with the splits that lists ask for."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.cli.console import LOG_INTERVAL
from ttsstream.errors import DataError, SettingsError, counted
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.embedded import CHECKSUM_SUFFIX
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.lines import Lines, list_at
from ttsstream_shard.corpus.names import named_clips
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Identity, Notes, Row, note, storable
from ttsstream_shard.corpus.segments import check_time_unit, is_first_segment
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.rows import SCHEMA, RowSpool, with_column

ROWS_COMPARED = 9  # of one clip. Without a bound, one clip with many texts would take quadratic time


class ClipList:
    """A list that only names clips to hold out: by key, by path or by file name."""

    def __init__(self, lines: Lines, split: str) -> None:
        self.split, self._path = split, lines.path
        clips = list(named_clips(lines))
        self._line_of = {clip.name: clip.line for clip in clips}
        self._maybe_paths = {clip.name for clip in clips if not clip.is_key}
        self._found: set[str] = set()

    def names(self, audio: str, key: str) -> bool:
        """Tell whether the list names this clip, and remember that it was found."""
        stem = stem_of(audio)
        names = (self._maybe_paths & {stem, os.path.basename(stem)}) | (self._line_of.keys() & {key})
        self._found |= names
        return bool(names)

    def check_all_found(self) -> None:
        unknown = [name for name in self._line_of if name not in self._found]
        if unknown:
            raise DataError(
                f"{self._path}:{self._line_of[unknown[0]]}: no source has the clip {unknown[0]!r:.200} "
                f"({counted(len(unknown), 'such line')}). Give clips as the sources list them, or whole rows."
            )


@dataclass
class Corpus:
    """All that the sources of one command hold."""

    spool: RowSpool
    table: pa.Table = field(default_factory=SCHEMA.empty_table)
    listed: int = 0  # rows, with the rejected ones
    rejections: list[Rejection] = field(default_factory=list)
    notes: Notes = field(default_factory=dict)
    sources: list[dict[str, str]] = field(default_factory=list)  # for the manifest's provenance
    identities: dict[str, Identity] = field(default_factory=dict)  # by the names of the rows' origins
    clip_lists: list[ClipList] = field(default_factory=list)

    def rows(self) -> Iterator[Row]:
        return self.spool.read(self.table)

    def find_shared_names(self, stored_paths: Iterable[str] = ()) -> set[str]:
        """Return the names that several embedded clips have. Such a name does not tell which clip a row is."""
        if not any(origin.is_embedded for origin in self.spool.origins):
            return set()
        stems = map(stem_of, chain(stored_paths, (row.audio for row in self.rows())))
        return {CHECKSUM_SUFFIX.sub("", stem) for stem in stems if CHECKSUM_SUFFIX.search(stem)}

    def drop_rows(self, is_dropped: NDArray[np.bool_]) -> None:
        """Take rows out of the table, a column at a time, so that it is never in memory twice."""
        columns, self.table = self.table.columns, SCHEMA.empty_table()
        for number in range(len(columns)):
            columns[number] = columns[number].filter(~is_dropped)
            pa.default_memory_pool().release_unused()
        self.table = pa.table(columns, SCHEMA)


def gather(sources: Iterable[tuple[Spec, str, Listing | Lines]], scratch: Path, say: Callable[[str], None]) -> Corpus:
    """Read each source, which comes with its fingerprint. Plain `Lines` only name clips of the others."""
    corpus = Corpus(RowSpool(scratch))

    def all_rows() -> Iterator[Row]:
        for spec, fingerprint, source in sources:
            corpus.sources.append(describe_source(spec, fingerprint))
            if isinstance(source, Lines):
                corpus.clip_lists.append(ClipList(source, spec.split))
            else:
                yield from _read_source(source, spec, corpus, say)

    corpus.table = corpus.spool.write(all_rows())
    _resolve_rows_without_start(corpus)
    _resolve_repeated_clips(corpus)
    for clip_list in corpus.clip_lists:
        _hold_out_named_clips(corpus, clip_list)
    return corpus


def describe_source(spec: Spec, fingerprint: str) -> dict[str, str]:
    """Return what the manifest's provenance says of a source."""
    name = storable(os.path.basename(os.path.abspath(without_secrets(spec.path))))
    return {"list": name, "sha256": fingerprint, "split": spec.split}


def _read_source(source: Listing, spec: Spec, corpus: Corpus, say: Callable[[str], None]) -> Iterator[Row]:
    """Yield a source's rows with their idx, and put its rejections into `corpus`."""
    say(f"Reading {without_secrets(list_at(spec.path))}: {source.reading}")
    first, has_shown_example, last_said = corpus.listed, False, time.monotonic()
    for row in _apply_text_and_cut_flags(check_time_unit(source.rows(corpus.notes), spec.columns), spec):
        if isinstance(row, Rejection):
            corpus.rejections.append(row)
            corpus.listed += 1
            continue
        if not has_shown_example:
            say(f"  such as line {row.line}: audio {row.audio!r}, speaker {row.speaker!r}, text {row.text!r:.100}")
            has_shown_example = True
        if row.key:  # it comes from a dataset, whose gaps in idx stay
            corpus.listed = first + row.idx
        if spec.split != "train":
            row.split, row.has_requested_split = spec.split, True
        row.idx = corpus.listed
        corpus.listed += 1
        corpus.identities[row.origin.name] = source.labels.identity
        yield row
        if time.monotonic() - last_said > LOG_INTERVAL:
            last_said = time.monotonic()
            say(f"Reading: {counted(corpus.listed - first, 'row')}")


def _apply_text_and_cut_flags(rows: Iterable[Row | Rejection], spec: Spec) -> Iterator[Row | Rejection]:
    """Take the text away under --no-text, and cut each file into pieces under --cut."""
    if spec.cut and not spec.no_text:
        raise SettingsError("--cut would leave each piece with the whole recording's text. Add --no-text.")
    frame_rates = {name: rate for name, rate in spec.list_frame_rates().items() if rate}
    for row in rows:
        if isinstance(row, Rejection) or not spec.no_text:
            yield row
            continue
        row.text = ""
        row.stands_for_recording = row.offset is None and not row.key
        yield from row.origin.clips.pieces(row, spec.cut, frame_rates) if spec.cut else [row]


def _resolve_rows_without_start(corpus: Corpus) -> None:
    """Keep a row among segments from getting its whole recording. With a duration it starts at 0."""
    table = corpus.table
    with_segments = pc.is_in(table["origin"], table["origin"].filter(table["is_segment"]).unique())
    positions = np.flatnonzero(pc.and_not(with_segments, table["is_segment"]))

    @cache
    def list_recordings() -> set[tuple[str, str]]:
        return {(row.origin.name, row.audio) for row in corpus.spool.read(table.filter(table["is_segment"]))}

    changed, is_rejected = {}, np.zeros(len(table), bool)
    for at, row in zip(positions.tolist(), corpus.spool.read(table.take(positions)), strict=True):
        if is_first_segment(row):
            changed[at] = replace(row, offset=0.0, stands_for_recording=False)
        elif row.text and row.seconds is None and (row.origin.name, row.audio) in list_recordings():
            detail = f"it has no times, but other rows are segments of {row.audio}. Give its times or its duration."
            corpus.rejections.append(row.rejected("malformed row", detail))
            is_rejected[at] = True
    corpus.table = corpus.spool.replace(table, changed)
    if is_rejected.any():
        corpus.drop_rows(is_rejected)


def _resolve_repeated_clips(corpus: Corpus) -> None:
    """Reject each row that repeats an earlier one, and merge a held-out row into the train row of the same clip."""
    clips = corpus.table["clip"].to_numpy()
    positions = _find_repeated_values(clips)
    if not len(positions):
        return
    is_merged, is_rejected = np.zeros(len(clips), bool), np.zeros(len(clips), bool)
    earlier_rows: defaultdict[int, dict[int, Row]] = defaultdict(dict)  # by clip, and then by position
    changed: dict[int, Row] = {}
    for position, row in zip(positions.tolist(), corpus.spool.read(corpus.table.take(positions)), strict=True):
        earlier = earlier_rows[clips[position]]
        same_clip = {place: other for place, other in earlier.items() if _has_same_file(other, row)}
        in_train = {place: other for place, other in same_clip.items() if other.split == "train"}
        if in_train and row.split != "train":
            _move_to_split_of(row, list(in_train.values()), corpus.notes)
            changed |= in_train
            is_merged[position] = True
        elif original := next((other for other in same_clip.values() if _has_same_words(other, row)), None):
            detail = f"it repeats {original.where}. Remove it; Sampling(weights=...) repeats data."
            corpus.rejections.append(row.rejected("repeated row", detail))
            is_rejected[position] = True
        else:
            if same_clip:
                note(corpus.notes, "rows list a clip again, with another text or label", row.where)
            if len(earlier) == ROWS_COMPARED:
                earlier.popitem()
            earlier[position] = row
    corpus.table = corpus.spool.replace(corpus.table, changed)
    # A merged row is no row of its own, so it takes no idx.
    corpus.table = with_column(corpus.table, "idx", corpus.table["idx"].to_numpy() - np.cumsum(is_merged))
    corpus.listed -= int(is_merged.sum())
    corpus.drop_rows(is_merged | is_rejected)


def _find_repeated_values(values: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Return the positions of the values that occur more than once."""
    ordered = np.sort(values)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(pc.is_in(pa.array(values), pa.array(repeated)))


def _has_same_file(row: Row, other: Row) -> bool:
    return row.origin.clips.stamp(row) == other.origin.clips.stamp(other)


def _has_same_words(row: Row, other: Row) -> bool:
    return (row.text, row.speaker, row.emotion) == (other.text, other.speaker, other.emotion)


def _move_to_split_of(held_out: Row, in_train: list[Row], notes: Notes) -> None:
    for row in in_train:
        row.split, row.has_requested_split = held_out.split, held_out.has_requested_split
    in_train[0].text = held_out.text
    topic = f"clips are listed for both train and {held_out.split}, so they go to {held_out.split}, with its text"
    note(notes, topic, held_out.where)


def _hold_out_named_clips(corpus: Corpus, clip_list: ClipList) -> None:
    changed: dict[int, Row] = {}
    for position, row in enumerate(corpus.rows()):
        if clip_list.names(row.audio, row.key):
            row.split, row.has_requested_split = clip_list.split, True
            changed[position] = row
    corpus.table = corpus.spool.replace(corpus.table, changed)
