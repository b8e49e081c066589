"""The base class of the kinds of source. A new kind is a subclass in a file of its own, and a line in `registry.py`."""

import hashlib
import os
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ttsstream.errors import InvalidRow
from ttsstream.format.fields import Record
from ttsstream.writing import Snapshot
from ttsstream_shard.corpus.columns import look_phonemized
from ttsstream_shard.corpus.embedded import Spool
from ttsstream_shard.corpus.entries import ListEntry, ReadEntries, rows_of
from ttsstream_shard.corpus.files import AudioFolder
from ttsstream_shard.corpus.filesystem import absolute, is_url
from ttsstream_shard.corpus.lines import list_at, sha256_of
from ttsstream_shard.corpus.precomputed import clips_and_tracks
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row, note_unused
from ttsstream_shard.corpus.spec import Labels, Listing, Spec, corpus_name
from ttsstream_shard.formats.exporter import Export

FOR_LISTS = frozenset({"audio_root", "encoding", "phonemized", "features", "audio_cache"})
OPTIONAL = FOR_LISTS | {"columns", "text_field", "one_per_file"}  # the keys of `Spec` that not every format has use for
ReadRecords = Callable[[Notes], Iterable[tuple[int, Record | InvalidRow] | Rejection]]  # anew with each call


@dataclass(frozen=True)
class SourceContext:
    """What a source may need to know of the run."""

    scratch: Path  # a folder that lasts as long
    paths: Sequence[str] = ()  # of all train sources, to tell lists of one name apart
    part_of: Listing | None = None  # the source that a held-out one belongs to
    labels: Labels | None = None  # of the source whose split this is


class Source(ABC):
    """A corpus that is being read. Each subclass is one format, and making an instance reads no rows yet."""

    dataset: Snapshot | None = None  # if the source brings a recipe and ids to start from
    settings: ClassVar[frozenset[str]] = FOR_LISTS  # those of `OPTIONAL` that it makes use of

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @staticmethod
    @abstractmethod
    def matches(spec: Spec) -> bool:
        """Tell quickly whether `spec.path` is of this kind. The kinds before it in the registry have said no."""

    @staticmethod
    def takes_all(paths: Sequence[str]) -> bool:
        """Tell whether what a pattern stands for is one source of this kind. Otherwise each path is a source."""
        return False

    @abstractmethod
    def read(self, context: SourceContext) -> Listing:
        """Open the source. Raise DataError if it is wrong as a whole; a bad row is a `Rejection` among its rows."""

    def sample_records(self) -> Sequence[Record] | None:
        """Return a few of its records, if it is of a kind whose records can do without audio."""
        return None

    def apply_stored_filters(self, given: Mapping[str, Any]) -> None:  # noqa: B027
        """Leave out the rows that the source's own filters exclude, if it has any. A null in `given` lifts one."""

    def fingerprint(self) -> str:
        """Return a hash that changes with the source's rows, for the manifest's provenance."""
        return sha256_of(list_at(self.spec.path))

    def labels(self, context: SourceContext, corpus: str | None = None) -> Labels:
        """Return what fills in the labels that rows leave out. By default the corpus is named after the file."""
        name = corpus_name(self.spec.path, context.paths) if corpus is None else corpus
        return context.labels or Labels(self.spec, name, context.part_of.labels if context.part_of else None)

    def make_origin(
        self,
        name: str,
        labels: Labels,
        files: AudioFolder,
        sample: Sequence[Mapping[str, str]],
        extras: tuple[str, ...] = (),
    ) -> Origin:
        """Return what the rows of the list `name` share. `sample` has some rows' texts and labels."""
        spec, listed = self.spec, {label for values in sample for label in values}
        clips, tracks = clips_and_tracks(spec, files, pitch_column="pitch" in listed)
        phonemized = look_phonemized([values.get("text", "") for values in sample])
        return Origin(
            name=name,
            clips=clips,
            tracks=tracks,
            phonemized=phonemized if spec.phonemized is None else spec.phonemized,
            extras=extras,
            stored_columns=spec.stored_columns,
            array_folders=(files.folder, os.path.dirname(absolute(spec.path if is_url(name) else name))),
            spool=Spool(f"{files.scratch}/{uuid.uuid4().hex}.spool"),
            given=labels.given,
            names_language=labels.names_language,
        )

    def make_listing(
        self,
        name: str,
        entries: ReadEntries,
        *,
        kind: str,
        labels: Labels,
        files: AudioFolder,
        sample: Sequence[Mapping[str, str]] = (),
        extras: tuple[str, ...] = (),
        has_sounds: bool = False,
    ) -> Listing:
        """Return the opened source for a list whose entries name files. `kind` tells the user how it is read."""
        origin = self.make_origin(name, labels, files, sample, extras)
        where = " with its audio" if has_sounds else f", audio in {files}"
        if self.spec.no_audio:
            where = " without audio or text" if self.spec.no_text else " without audio"
        reading = f"{kind}{where}{labels.describe(sample)}"
        if origin.phonemized:
            reading += ", phonemized"
        return Listing(labels=labels, reading=reading, rows=partial(rows_of, entries, origin, labels, files))

    def list_records(
        self,
        name: str,
        records: ReadRecords,
        reader: RecordReader,
        *,
        kind: str,
        labels: Labels,
        files: AudioFolder,
    ) -> Listing:
        """Return the opened source for records with named fields. `records` yields each with its line."""

        def entries(notes: Notes) -> Iterator[ListEntry | Rejection]:
            for each in records(notes):
                yield each if isinstance(each, Rejection) else reader.read_or_reject(name, *each)
            note_unused(notes, reader.find_unused(), name)

        has_sounds = reader.sound_field is not None
        if has_sounds:  # a search by name would read all the audio once more
            files = replace(files, root=None)
        sample, extras = reader.sample_labels, reader.extras
        return self.make_listing(
            name, entries, kind=kind, labels=labels, files=files, sample=sample, extras=extras, has_sounds=has_sounds
        )


class WritableSource(Source):
    """A format that `ttsstream-export --as` offers."""

    has_mels: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def write(export: Export) -> None:
        """Write every utterance under `export.out`, and add what converts them again to `export.sources`."""


def hash_texts(texts: Iterable[str]) -> str:
    """Return one fingerprint for a source of several files."""
    return hashlib.sha256(os.fsencode("".join(texts))).hexdigest()


def join_listings(parts: Sequence[tuple[str, Listing]], labels: Labels) -> Listing:
    """Return one source for several files, each with its split."""

    def rows(notes: Notes) -> Iterator[Row | Rejection]:
        for split, part in parts:
            for row in part.rows(notes):
                if isinstance(row, Row) and row.split == "train":
                    row.split = split
                yield row

    splits, reading = Counter(split for split, _ in parts), parts[0][1].reading
    if splits != {"train": 1}:
        reading += "; files: " + ", ".join(f"{count:,} for {split}" for split, count in splits.items())
    return Listing(labels=labels, reading=reading, rows=rows)
