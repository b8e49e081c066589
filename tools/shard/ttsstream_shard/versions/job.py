"""What unfinished conversions keep under URL/work/: a receipt for each finished shard, and a record of each part."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from pydantic import Field

from ttsstream.errors import DataError, MissingFileError, SettingsError
from ttsstream.format.columns import Column
from ttsstream.format.files import File, Shard
from ttsstream.format.manifest import Resampling, Tables, TarRoot
from ttsstream.format.records import RECORD
from ttsstream.format.statistics import GivenStatistics
from ttsstream.format.tables import AUDIO_HASH, CATALOG_SCHEMA
from ttsstream.writing import Head, Recipe, Section, Store, is_sealed, read_head, sealed
from ttsstream_shard.corpus.extras import extras_stamp
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Row
from ttsstream_shard.corpus.speakers import Voice

WORK = "work"
PART_FILE = re.compile(rf"{WORK}/part-(\d+)-of-(\d+)\.record")
IS_DRAWN = "is_drawn"  # a fraction has held the sample out, and no list
# What a receipt says of each sample.
CONTENTS = pa.schema(
    [field for field in CATALOG_SCHEMA if field.name != "seconds"]
    + [(name, pa.from_numpy_dtype(RECORD[name])) for name in ("offset", "size", "checksum", "samples", "tokens")]
    + [("sample_rate", pa.int32()), (AUDIO_HASH, pa.uint64()), (IS_DRAWN, pa.bool_())]
)


class Job(Section):
    """All that publishing needs beside the receipts. It is known before any audio is decoded."""

    id: str  # a hash of everything that decides the dataset's bytes, but the audio's content
    recipe: Recipe
    tables: Tables
    given: dict[str, GivenStatistics] | None
    lexicon: File | None
    provenance: dict[str, Any]
    rows: int
    shards: tuple[int, ...]
    updates: str | None  # the version whose other rows stay
    removed: tuple[int, ...]
    listed: int = 0  # the rows that this job has read, with those that it rejects or finds unchanged
    resampled: tuple[Resampling, ...] | None = ()  # before this job; None if a dataset that it builds on does not say
    corpus_ids: tuple[str, ...] = ()  # that it takes over
    has_named_corpora: bool = False
    made_up_speakers: tuple[str, ...] = ()
    has_text: bool = True
    sources: tuple[TarRoot, ...] = ()  # of a job in place, whose `tables`, `given` and `rows` wait for its receipts
    moved: tuple[tuple[int, int, str], ...] = ()  # the number of a tar that has, with its new source and name
    # These may differ from machine to machine.
    head: Head
    rejections: tuple[Rejection, ...]
    notes: Notes
    max_rejected: float = 0  # that a part was run with
    done: bool = False  # in a part's record


class Piece(Section):
    """One task's part of a derived column. The receipt's contents have its index, as the fields "NAME FIELD"."""

    column: Column  # with its sidecar shard, if it has one
    first: str  # the key of a row that has a value


class ShardSummary(Section):
    """What became of the rows of one shard."""

    stamp: str
    shard: Shard | None = None  # None if all were rejected
    rejections: list[Rejection] = Field(default_factory=list)
    notes: Notes = Field(default_factory=dict)
    sums: list[tuple[str, str, str, list[list[float]]]] = Field(default_factory=list)  # by voice and split
    symbols: list[str] = Field(default_factory=list)
    dropped: dict[str, int] = Field(default_factory=dict)
    resampled_to: list[int] = Field(default_factory=list)  # the rates that clips were brought to
    levels: dict[int, int] = Field(default_factory=dict)  # how many clips have each, in whole dB
    columns: dict[str, tuple[dict[str, Column], str]] = Field(default_factory=dict)  # by `describe_columns`, with a row
    pieces: dict[str, Piece] = Field(default_factory=dict)
    listed: int = 0  # the samples of somebody's tar
    labels: list[dict[str, str]] = Field(default_factory=list)  # each combination that those have
    voices: list[Voice] = Field(default_factory=list)  # their speakers
    unnamed: dict[str, str] = Field(default_factory=dict)  # a clip of two of their folders that name no speaker

    def is_stored(self, sizes: Mapping[str, int]) -> bool:
        shards = [self.shard, *(shard for piece in self.pieces.values() for shard in piece.column.shards)]
        return all(sizes.get(shard.name) == shard.bytes for shard in shards if shard and shard.source is None)


class PartsMissingError(DataError):
    """Nothing can be published until parts end that may still be running."""


def missing_parts(store: Store, job: str, message: str, *, all_ended: bool) -> DataError:
    """Once all have ended, none is left to publish, unless one has just done so and tidied up."""
    return (DataError if all_ended and read_head(store).job != job else PartsMissingError)(message)


class Part(NamedTuple):
    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> "Part":
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
        if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
            raise SettingsError(f"--part {text}: give I/N, with I from 0 to N-1 or from 1 to N, such as 0/4.")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    @property
    def file(self) -> str:
        return f"{WORK}/part-{self.number}-of-{self.of}.record"


def stamp_of(rows: Iterable[Row], recipe: Recipe) -> str:
    """Return what changes with any file that these rows are made from."""
    digest = xxhash.xxh3_64()
    for row in rows:
        tracks = row.origin.tracks.stamp(row, recipe) if row.origin.tracks else ""
        digest.update(ascii((row.origin.name, row.origin.clips.stamp(row), tracks, extras_stamp(row))).encode())
    return digest.hexdigest()


def receipt_name(job_id: str, number: int) -> str:
    return f"{WORK}/{job_id}-{number:06d}.receipt"


def encode_receipt(summary: ShardSummary, contents: pa.Table) -> bytes:
    """The summary is followed by Parquet with a row for each sample, in the shard's order."""
    sink = pa.BufferOutputStream()
    pq.write_table(contents, sink, compression="zstd")
    return record_of(summary, sink.getvalue().to_pybytes())


def summary_in(receipt: bytes) -> ShardSummary:
    return ShardSummary.model_validate(head_of(receipt))


def contents_in(receipt: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(receipt.split(b"\n", 2)[2])).read(columns, use_threads=False)


def stored_receipt(store: Store, name: str, sizes: Mapping[str, int]) -> bytes | None:
    """Return a receipt, if it and its shards are whole."""
    receipt = read_sealed(store, name)
    return receipt if receipt and summary_in(receipt).is_stored(sizes) else None


def part_records(store: Store) -> dict[Part, Job]:
    """A damaged record is left out, so its part counts as missing."""
    names = filter(None, map(PART_FILE.fullmatch, store.sizes(WORK)))
    records = {Part(int(name[1]), int(name[2])): read_sealed(store, name[0]) for name in names}
    return {part: Job.model_validate(head_of(data)) for part, data in records.items() if data}


def record_part(store: Store, part: Part, job: Job) -> None:
    store.write(part.file, record_of(job))


def record_of(head: Section, rest: bytes = b"") -> bytes:
    """Return a line with a checksum, a line of JSON, and the rest."""
    return sealed(json.dumps(head.model_dump()).encode() + b"\n" + rest)  # pydantic's refuses a path that is no UTF-8


def head_of(data: bytes) -> Any:
    return json.loads(data.split(b"\n", 2)[1])


def read_sealed(store: Store, name: str) -> bytes | None:
    try:
        data = store.read_checked(name, 0, None, is_sealed)
    except MissingFileError:
        return None
    return data if is_sealed(data) else None
