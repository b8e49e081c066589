"""What unfinished conversions keep under URL/work/: a receipt for each finished shard, and a record of each part."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from pydantic import Field

from ttsstream.datasets.history import is_sealed, sealed
from ttsstream.datasets.latest import Head
from ttsstream.errors import MissingFileError, SettingsError
from ttsstream.format.columns import RECORD
from ttsstream.format.manifest import File, Shard, Tables
from ttsstream.format.statistics import GivenStatistics
from ttsstream.format.tables import CATALOG_SCHEMA
from ttsstream.recipe.model import Extended, Recipe, Section
from ttsstream.storage.store import Store
from ttsstream_shard.corpus.extras import extras_stamp
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Row

WORK = "work"
PART_FILE = re.compile(rf"{WORK}/part-(\d+)-of-(\d+)\.record")
# What a receipt says of each sample.
CONTENTS = pa.schema(
    [field for field in CATALOG_SCHEMA if field.name != "seconds"]
    + [(name, pa.from_numpy_dtype(RECORD[name])) for name in ("offset", "size", "checksum", "samples", "tokens")]
    + [("sample_rate", pa.int32())]
)


class Job(Extended):
    """All that publishing needs beside the receipts. It is known before any audio is decoded."""

    later_keys = ("has_text",)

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
    has_text: bool = True
    # These may differ from machine to machine.
    head: Head
    rejections: tuple[Rejection, ...]
    notes: Notes
    done: bool = False  # in a part's record


class ShardSummary(Section):
    """What became of the rows of one shard."""

    stamp: str
    shard: Shard | None  # None if all were rejected
    rejections: list[Rejection]
    notes: Notes
    sums: list[tuple[str, str, str, list[list[float]]]]  # by speaker, emotion and split
    symbols: list[str]
    dropped: dict[str, int]
    forms: dict[str, str] = Field(default_factory=dict)  # of the user's columns, each with a row that has it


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
    return _record(summary, sink.getvalue().to_pybytes())


def summary_in(receipt: bytes) -> ShardSummary:
    return ShardSummary.model_validate(_head_of(receipt))


def contents_in(receipt: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(receipt.split(b"\n", 2)[2])).read(use_threads=False)


def stored_receipt(store: Store, job_id: str, number: int, shard_sizes: dict[str, int]) -> bytes | None:
    """Return a shard's receipt, if both are whole."""
    receipt = _read_sealed(store, receipt_name(job_id, number))
    shard = summary_in(receipt).shard if receipt else None
    return receipt if shard is None or shard_sizes.get(shard.name) == shard.bytes else None


def part_records(store: Store) -> dict[Part, Job]:
    """A damaged record is left out, so its part counts as missing."""
    names = filter(None, map(PART_FILE.fullmatch, store.sizes(WORK)))
    records = {Part(int(name[1]), int(name[2])): _read_sealed(store, name[0]) for name in names}
    return {part: Job.model_validate(_head_of(data)) for part, data in records.items() if data}


def record_part(store: Store, part: Part, job: Job) -> None:
    store.write(part.file, _record(job))


def _record(head: Section, rest: bytes = b"") -> bytes:
    """Return a line with a checksum, a line of JSON, and the rest."""
    return sealed(json.dumps(head.model_dump()).encode() + b"\n" + rest)  # pydantic's refuses a path that is no UTF-8


def _head_of(data: bytes) -> Any:
    return json.loads(data.split(b"\n", 2)[1])


def _read_sealed(store: Store, name: str) -> bytes | None:
    try:
        data = store.read_checked(name, 0, None, is_sealed)
    except MissingFileError:
        return None
    return data if is_sealed(data) else None
