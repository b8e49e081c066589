"""What a conversion knows before its tasks run, and what those tasks report. The version is made from these alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from ttsstream.format.columns import Column
from ttsstream.format.manifest import Resampling, Tables, TarRoot
from ttsstream.format.records import RECORD
from ttsstream.format.statistics import GivenStatistics
from ttsstream.format.tables import AUDIO_HASH, CATALOG_SCHEMA, catalog_fields, index_fields
from ttsstream.writing import Recipe, Section, Tally
from ttsstream_shard.build.prepare import Prepared
from ttsstream_shard.build.results import Task
from ttsstream_shard.corpus.extras import describe_columns, merge_columns, packed_among
from ttsstream_shard.corpus.frame_rates import check_arrays_follow_cut
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note
from ttsstream_shard.corpus.speakers import Voice
from ttsstream_shard.rows import iterate_rows
from ttsstream_shard.update import Changes

# What a task result says of each sample. In place a few more columns follow, and then the user's.
SAMPLE_SCHEMA = pa.schema(
    [field for field in CATALOG_SCHEMA if field.name != "seconds"]
    + [(name, pa.from_numpy_dtype(RECORD[name])) for name in ("offset", "size", "checksum", "samples", "tokens")]
    + [("sample_rate", pa.int32()), (AUDIO_HASH, pa.uint64()), ("is_drawn", pa.bool_()), ("phonemized", pa.bool_())]
    + [("sums", pa.binary())]  # the bytes of its Sums, for the speakers' statistics
)
# The user's columns by their `describe_columns`, with a row that has those. A version can have only one such form.
Forms = dict[str, tuple[dict[str, Column], str]]


class Findings(Section):
    """What has become of some rows, for the manifest and the summary. Those of all tasks are added up."""

    rejections: list[Rejection] = Field(default_factory=list)
    notes: Notes = Field(default_factory=dict)
    symbols: Counter[str] = Field(default_factory=Counter)  # each of these four counts clips or symbols
    dropped_symbols: Counter[str] = Field(default_factory=Counter)
    resampled_to: Counter[int] = Field(default_factory=Counter)
    levels: Counter[int] = Field(default_factory=Counter)  # in whole dB
    forms: Forms = Field(default_factory=dict)
    cut_rows: list[str] = Field(default_factory=list)  # the first whose audio was trimmed or is a segment, if any

    def add_sample(self, sample: Prepared) -> None:
        for topic in sample.notes:
            note(self.notes, topic, sample.where)
        for symbol, count in sample.words.dropped.items():
            note(self.notes, f"the symbol {symbol!r} was dropped, because text.symbols lacks it", sample.where, count)
        self.symbols.update(sample.words.kept)
        self.dropped_symbols.update(sample.words.dropped)
        if sample.resampled_to:
            self.resampled_to[sample.resampled_to] += 1
        if sample.level is not None:
            self.levels[sample.level] += 1
        add_form(self.forms, sample.columns, sample.where)
        if sample.is_cut:
            self.cut_rows[:] = self.cut_rows or [sample.where]
            # A length that varies shows early. Whether an array of one shape follows time, only all rows can tell.
            columns = self.forms[describe_columns(sample.columns)][0]
            check_arrays_follow_cut({name: each for name, each in columns.items() if None in each.shape}, sample.where)

    def add(self, other: "Findings") -> None:
        self.rejections.extend(other.rejections)
        for topic, (count, first) in other.notes.items():
            note(self.notes, topic, first, count)
        self.symbols.update(other.symbols)
        self.dropped_symbols.update(other.dropped_symbols)
        self.resampled_to.update(other.resampled_to)
        self.levels.update(other.levels)
        self.cut_rows[:] = self.cut_rows or other.cut_rows
        for columns, where in other.forms.values():
            add_form(self.forms, columns, where)


def add_form(forms: Forms, columns: dict[str, Column], where: str) -> None:
    """Take the user's columns of a row, or of several of which `where` is the first."""
    form = describe_columns(columns)
    earlier, first = forms.get(form, (columns, where))
    forms[form] = merge_columns(earlier, columns), first


class TarFacts(Section):
    """What the task for somebody's tar reports beside its findings, because only reading the tar can tell."""

    listed: int  # its samples, with the rejected ones
    labels: list[tuple[str, ...]]  # each combination of LABELS that those have
    voices: list[Voice]
    unnamed: dict[str, str]  # a clip of each of two folders whose speaker nobody has named


class ConversionRecord(Section):
    """A conversion as it was planned, without its sources. In place, `resolve_tars` fills in what needs the tars."""

    recipe: Recipe
    has_text: bool
    has_audio: bool
    has_durations: bool
    lexicon: str | None  # the file, in base64
    tables: Tables
    columns: dict[str, Column]  # the user's, as they were declared beforehand
    given: dict[str, GivenStatistics] | None = None
    made_up_speakers: tuple[str, ...]
    has_named_corpora: bool
    corpus_ids: tuple[str, ...]  # that it takes over
    resampled: tuple[Resampling, ...] | None  # before this job; None if a dataset that it builds on does not say
    provenance: dict[str, Any]
    sources: tuple[TarRoot, ...] = ()  # of tars in place
    rows: int  # that the new version has given an idx, with the rejected ones
    listed: int = 0  # the rows that this job has read, with those that it rejects or finds unchanged
    updates: str | None  # the version whose other rows stay
    changes: Changes
    tasks: tuple[Task, ...]  # that pack or index rows
    rewrites: tuple[Task, ...]  # that erase removed rows

    # The fields of LOCAL_FIELDS.
    findings: Findings  # of reading the sources
    max_rejected: float
    checked_tars: tuple[str, ...] = ()


LOCAL_FIELDS = {"findings", "max_rejected", "checked_tars"}  # they may differ among parts, and are not in a job's id


def tabulate_samples(samples: Sequence[Prepared], schema: pa.Schema = SAMPLE_SCHEMA) -> pa.Table:
    """Return the rows of a task result."""
    packed = packed_among(samples[0].columns) if samples else {}
    schema = pa.schema([*schema, *index_fields(packed), *catalog_fields(packed)])
    return pa.Table.from_pylist([sample.entry | {"sums": sample.sums.tobytes()} for sample in samples], schema)


def tally_samples(tables: Iterable[pa.Table]) -> Tally:
    """Add up the sums of task results' rows."""
    tally = Tally()
    for rows in tables:
        for speaker, emotion, split, sums in iterate_rows(rows.select(["speaker", "emotion", "split", "sums"])):
            tally.add((speaker, emotion), split, np.frombuffer(sums).reshape(-1, 3))
    return tally
