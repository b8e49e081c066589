"""Parquet, as Hugging Face keeps audio: the encoded files in a column, and the splits in the files' names."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ttsstream.errors import DataError, InvalidRow, StorageError, TTSStreamError, some
from ttsstream.writing import cause_of, parse_json, without_secrets
from ttsstream_shard.corpus.columns import HEADERS, bare
from ttsstream_shard.corpus.embedded import USED, Embedded, sound_field
from ttsstream_shard.corpus.entries import Entry, rows_of
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.places import absolute, expanded, is_folder, is_pattern, open_file, size_of, walk
from ttsstream_shard.corpus.records import Fields, Record, names_sound, spelled, split_in
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Row, note_unused, storable
from ttsstream_shard.corpus.spec import Labels, Listing, Spec
from ttsstream_shard.corpus.splits import by_split, corpus_of
from ttsstream_shard.formats.base import FOR_LISTS, Context, WritableFormat, joined
from ttsstream_shard.formats.parquet_export import write_parquet
from ttsstream_shard.formats.unpack import Export

BLOCK_BYTES = 2**23
BATCH_BYTES, BATCH_ROWS = 2**24, 1024
MAX_ROW_BYTES, MAX_GROWTH = 2**31, 1000  # of a row group's rows on average; and of a large one when it is unpacked


class Parquet(WritableFormat):
    """Hugging Face's Parquet: a file, a pattern or a folder.

    The column `audio` holds encoded files, arrays with their rate, or paths, and the others are named as in JSON. A
    `ClassLabel` gives its names. Unless a YAML file gives the split, it comes from a column `split`, or from a word in
    the file's name or its folder's. The folder counts if the file is only numbered or the files lie in several. A key
    comes from the audio's path, else from `id`, else from the audio's checksum.

    An export has no `wavs/`, but `data/SPLIT-N.parquet` of about 500 MB each, for `datasets.load_dataset(DIR)`.
    """

    settings = FOR_LISTS - {"encoding"} | {"columns", "text_field"}

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._paths = expanded(spec.path) if is_pattern(spec.path) else list(_files_under(spec.path)) or [spec.path]

    @staticmethod
    def matches(spec: Spec) -> bool:
        return any(_files_under(spec.path)) if is_folder(spec.path) else _is_parquet(spec.path)

    @staticmethod
    def takes_all(paths: Sequence[str]) -> bool:
        return all(map(_is_parquet, paths))

    def read(self, context: Context) -> Listing:
        labels = self.labels(context, corpus_of(self.spec.path))
        parts = [(split, self._listing(path, labels, context)) for split, path in by_split(self._paths, self.spec)]
        if (size := sum(map(size_of, self._paths))) > shutil.disk_usage(context.scratch).free:
            raise StorageError(
                f"The audio of {self.spec.path} is first copied to the temporary folder, which has no room for "
                f"{size / 1e9:,.1f} GB. Set TMPDIR to a larger one, or add a few files at a time with --update."
            )
        return joined(parts, labels)

    def fingerprint(self) -> str:
        return hashlib.sha256(
            ascii([(os.path.basename(path), size_of(path)) for path in self._paths]).encode()
        ).hexdigest()

    @staticmethod
    def write(export: Export) -> None:
        write_parquet(export)

    def _listing(self, path: str, labels: Labels, context: Context) -> Listing:
        spec, name = self.spec, without_secrets(path)
        with _opened(path) as file:
            names, sample = file.schema_arrow.names, list(next(_batches(file, None, 16), []))
        fields = Fields(spec, sample)
        own = {name: column for column in names for name in spelled({column: None})}
        brought = [own.get(name, name) for name in map(sound_field, sample) if name]
        sounds = brought or [column for column in names if names_sound(column)]
        unused = fields.unused(names, [*USED, *sounds[:1], "id"])
        columns = [column for column in names if column not in unused or bare(column) in map(bare, HEADERS["text"])]
        if sample and not (sounds or fields.path(sample[0])):
            raise DataError(f"{name} has no audio among its columns, {some(names)}. Name that column audio.")
        values = []
        for record in sample:
            with suppress(InvalidRow):
                values.append(fields.values(record))
        fields.check_whole_files([] if brought else sample, name)
        listed = [] if brought else list(map(fields.path, sample))
        files = locate(listed, spec, context.scratch, home=os.path.dirname(absolute(path)))
        origin, where = self.origin(name, labels, files, values, fields.extras)

        def records(notes: Notes) -> Iterator[tuple[int, Record]]:
            note_unused(notes, unused, name)
            with _opened(path) as file:
                yield from enumerate((record for batch in _batches(file, columns) for record in batch), 1)

        def entries(notes: Notes) -> Iterator[Entry | Rejection]:
            for number, record in records(notes):
                try:
                    yield replace(fields.entry(number, record, fields.path(record)), split=split_in(record))
                except InvalidRow as error:
                    yield Rejection(name, number, storable(fields.path(record)), *error.args)

        def rows(notes: Notes) -> Iterator[Row | Rejection]:
            embedded = Embedded(fields, labels, files, context.scratch)
            origins = embedded.origins(origin)
            for number, record in records(notes):
                yield embedded.row(number, record, origins, notes)

        if not brought:
            return Listing(labels=labels, reading=f"Parquet, {where}", rows=rows_of(entries, origin, labels, files))
        return Listing(labels=labels, reading=f"Parquet with its audio{labels.describe(origin.listed())}", rows=rows)


def _is_parquet(path: str) -> bool:
    return without_secrets(path).lower().endswith(".parquet")


def _files_under(path: str) -> Iterator[str]:
    for folder, names in walk(path) if is_folder(path) else ():
        yield from (os.path.join(path, folder + name) for name in names if _is_parquet(name))


@contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    """Name the file in whatever goes wrong. Its footer is checked before any of it is unpacked."""
    name = without_secrets(path)
    with open_file(path, BLOCK_BYTES) as source:
        try:
            file = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                stored = sum(group.column(at).total_compressed_size for at in range(group.num_columns))
                if group.total_byte_size > min(MAX_ROW_BYTES * max(1, group.num_rows), 2**28 + MAX_GROWTH * stored):
                    raise DataError(
                        f"{name} has {group.num_rows:,} rows that claim {group.total_byte_size:,} bytes, over the "
                        f"limit of 2 GiB a row or {MAX_GROWTH:,} times their stored size. Check how it was written."
                    )
            yield file
        except TTSStreamError:
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise DataError(
                f"{name} is cut short or damaged, or is no Parquet: {str(error).strip()[:200].rstrip('.')}. Copy it "
                "again; a clone of a repository needs `git lfs pull`."
            ) from None
        except Exception as error:
            raise StorageError(f"Cannot read {name}: {cause_of(error)}. Run the command again.") from None


def _batches(file: pq.ParquetFile, columns: list[str] | None, most: int = BATCH_ROWS) -> Iterator[list[Record]]:
    classes = _class_names(file.schema_arrow)
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        size = max(1, min(most, BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)))
        for batch in file.iter_batches(size, [number], columns, use_threads=False):
            cells = {
                name: _cells(column, classes.get(name))
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
            }
            cells = dict(spelled(cells))
            yield [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def _cells(column: pa.Array, classes: dict[int, str] | None) -> list[Any]:
    """Lists of numbers keep their type."""
    kind, cells = column.type, column.to_pylist()
    while hasattr(kind, "value_type") and not pa.types.is_dictionary(kind):
        kind = kind.value_type
    if kind != column.type and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        with suppress(ValueError, TypeError):
            dtype = pa.array([], kind).to_numpy().dtype  # in older PyArrow, to_pandas_dtype needs pandas
            return [np.array(cell, dtype) for cell in cells]
    return [classes.get(cell) for cell in cells] if classes else list(cells)


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """Hugging Face stores a ClassLabel as a number, and its names in the schema."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = parse_json(schema.metadata[b"huggingface"])["info"]["features"].items()
        labels = [
            (name, each) for name, each in features if isinstance(each, dict) and each.get("_type") == "ClassLabel"
        ]
        return {name: dict(enumerate(each["names"])) for name, each in labels}
    return {}
