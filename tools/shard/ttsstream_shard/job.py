"""What unfinished conversions keep under URL/work/: a receipt for each finished shard, and a record of each part."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from ttsstream.errors import DataError, MissingFileError, SettingsError
from ttsstream.format.manifest import File, Shard, Tables
from ttsstream.format.statistics import GivenStatistics
from ttsstream.recipe.model import Recipe, Section
from ttsstream.storage.store import Store
from ttsstream_shard.extras import extras_stamp
from ttsstream_shard.history import Head
from ttsstream_shard.rows import Notes, Rejection, Row

WORK = "work"
PART_FILE = re.compile(rf"{WORK}/part-(\d+)-of-(\d+)\.json")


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
    # These may differ from machine to machine.
    head: Head
    rejections: tuple[Rejection, ...]
    notes: Notes
    done: bool = False  # in a part's record


class Account(Section):
    """What became of the rows of one shard."""

    stamp: str
    shard: Shard | None  # None if all were rejected
    rejections: list[Rejection]
    notes: Notes
    sums: list[tuple[str, str, str, list[list[float]]]]  # by speaker, emotion and split
    symbols: list[str]
    dropped: dict[str, int]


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
        return f"{WORK}/part-{self.number}-of-{self.of}.json"


def stamp_of(rows: Iterable[Row], recipe: Recipe) -> str:
    """Return what changes with any file that these rows are made from."""
    digest = xxhash.xxh3_64()
    for row in rows:
        tracks = row.origin.tracks.stamp(row, recipe) if row.origin.tracks else ""
        digest.update(ascii((row.origin.name, row.origin.clips.stamp(row), tracks, extras_stamp(row))).encode())
    return digest.hexdigest()


def receipt_name(job_id: str, number: int) -> str:
    return f"{WORK}/{job_id}-{number:06d}.receipt"


def encode_receipt(account: Account, contents: pa.Table) -> bytes:
    """Return a checksum, the account on one line, and Parquet with a row for each sample, in the shard's order."""
    sink = pa.BufferOutputStream()
    pq.write_table(contents, sink, compression="zstd")
    body: bytes = _ascii_json(account) + b"\n" + sink.getvalue().to_pybytes()
    return xxhash.xxh3_64_digest(body) + body


def account_in(receipt: bytes) -> Account:
    return Account.model_validate(json.loads(receipt[8 : receipt.index(b"\n", 8)]))


def contents_in(receipt: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(receipt[receipt.index(b"\n", 8) + 1 :])).read(use_threads=False)


def stored_receipt(store: Store, job_id: str, number: int, shard_sizes: dict[str, int]) -> bytes | None:
    """Return a shard's receipt, if both are whole."""
    try:
        receipt = store.read(receipt_name(job_id, number))
    except MissingFileError:
        return None
    if xxhash.xxh3_64_digest(receipt[8:]) != receipt[:8]:
        return None
    shard = account_in(receipt).shard
    return receipt if shard is None or shard_sizes.get(shard.name) == shard.bytes else None


def part_records(store: Store) -> dict[Part, Job]:
    records = {}
    for match in filter(None, map(PART_FILE.fullmatch, store.sizes(WORK))):
        try:
            records[Part(int(match[1]), int(match[2]))] = Job.model_validate(json.loads(store.read(match[0])))
        except ValueError:
            raise DataError(f"{store.url_of(match[0])} is damaged. Delete it, and run that part again.") from None
    return records


def record_part(store: Store, part: Part, job: Job) -> None:
    store.write(part.file, _ascii_json(job))


def _ascii_json(model: Section) -> bytes:
    return json.dumps(model.model_dump()).encode()  # not pydantic's JSON, which refuses a path that is no UTF-8
