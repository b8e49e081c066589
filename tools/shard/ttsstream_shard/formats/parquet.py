"""Parquet, as Hugging Face keeps audio: the encoded files in a column, and the splits in the files' names."""

import io
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from ttsstream.errors import DataError, StorageError, some
from ttsstream.format.fields import FieldMap, Record, flatten
from ttsstream.format.sample import Sample
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.containers import TAR, container_named, container_of
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.filesystem import absolute, is_folder, size_of, walk
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.rows import Notes
from ttsstream_shard.corpus.shard_lists import list_files
from ttsstream_shard.corpus.spec import NO_AUDIO, NO_TEXT, Labels, Listing, Spec
from ttsstream_shard.corpus.splits import corpus_of, sort_by_split
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.corpus.tables import ParquetFile, TableFile
from ttsstream_shard.formats.base import FOR_LISTS, Source, SourceContext, WritableSource, hash_texts, join_listings
from ttsstream_shard.formats.exporter import Export, name_own_fields

SAMPLE_ROWS = 16
GROUP_ROWS, FILE_BYTES = 100, 500 * 10**6  # of an export, as Hugging Face writes them
SOUND = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


class Tables(Source):
    """Files of columns, whose rows hold their audio or name it. A subclass names the format."""

    file_type: ClassVar[type[TableFile]]
    settings = FOR_LISTS - {"encoding"} | {"columns", "text_field"}

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._paths = list_files(spec)
        if is_folder(spec.path):
            self._paths = list(self.list_folder(spec.path))

    @classmethod
    def matches(cls, spec: Spec) -> bool:
        return any(cls.list_folder(spec.path)) if is_folder(spec.path) else cls.takes_all([spec.path])

    @classmethod
    def takes_all(cls, paths: Sequence[str]) -> bool:
        return container_of(paths) == cls.file_type.kind

    @classmethod
    def list_folder(cls, path: str) -> Iterator[str]:
        """Yield the files of this format in a folder and below."""
        for folder, names in walk(path):
            for named in (cls.file_type.kind, TAR):
                paths = [os.path.join(path, folder + name) for name in names if container_named(name) == named]
                if paths and (named != TAR or cls.takes_all(paths)):
                    yield from paths

    def sample_records(self) -> Sequence[Record]:
        return next(filter(None, (self._read_start(path)[1] for path in self._paths)), [])

    def read(self, context: SourceContext) -> Listing:
        labels = self.labels(context, corpus_of(self.spec.path))
        parts = [
            (split, self._read_file(path, labels, context)) for split, path in sort_by_split(self._paths, self.spec)
        ]
        size = 0 if self.spec.no_audio else sum(map(size_of, self._paths))
        if size > shutil.disk_usage(context.scratch).free:
            raise StorageError(
                f"The audio of {self.spec.path} is first copied to the temporary folder, which has no room for "
                f"{size / 1e9:,.1f} GB. Set TMPDIR to a larger one, or add a few files at a time with --update."
            )
        return join_listings(parts, labels)

    def fingerprint(self) -> str:
        return hash_texts([ascii([(os.path.basename(path), size_of(path)) for path in self._paths])])

    def _read_file(self, path: str, labels: Labels, context: SourceContext) -> Listing:
        """Open one file, whose rows hold their audio or name it. Only the columns that are used are read."""
        spec, name = self.spec, without_secrets(path)
        names, first = self._read_start(path)
        reader = RecordReader(spec, first)
        has_audio = reader.sound_field or reader.sample_paths or "audio" in reader.find_roles(names).values()
        if first and not (has_audio or spec.no_audio):
            raise DataError(
                f"{name} has no audio among its columns, {some(names)}. Name it with --columns audio=NAME. {NO_AUDIO}"
            )
        has_text = any(reader.fields.choose(flatten(record)).keys() & {"text", "text file"} for record in first)
        if first and not (has_text or spec.no_text):
            raise DataError(
                f"{name} has no text by a name that we know among {some(reader.find_unused() or names, 30)}. "
                f"Name it with --columns text=NAME. {NO_TEXT}"
            )

        def records(notes: Notes) -> Iterator[tuple[int, Record]]:
            with self.file_type.open(path) as file:
                yield from enumerate(chain.from_iterable(file.read_records(list(filter(reader.needs, names)))), 1)

        files = locate(reader.sample_paths, spec, context.scratch, home=os.path.dirname(absolute(path)))
        return self.list_records(name, records, reader, kind=self.file_type.kind, labels=labels, files=files)

    def _read_start(self, path: str) -> tuple[list[str], list[Record]]:
        """Return the names of a file's columns that may be read, and its first records."""
        with self.file_type.open(path) as file:
            names = file.schema.names
            if self.spec.no_audio:
                names = _list_columns_without_audio(file.schema, FieldMap.parse(self.spec.columns))
            return names, list(next(file.read_records(names, SAMPLE_ROWS), []))


def _list_columns_without_audio(schema: pa.Schema, fields: FieldMap) -> list[str]:
    """Return the columns that hold no audio. Of Hugging Face's object for the audio, that leaves the path."""
    chosen = fields.choose(schema.names)
    own = {name for column in fields.own for name in chosen.get(column, ())}
    names = []
    for field in schema:
        parts = {part.name for part in field.type} if pa.types.is_struct(field.type) else set()
        is_binary = pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
        if parts & {"bytes", "array"}:
            if "path" in parts:
                names.append(f"{field.name}.path")
        elif field.name in own or field.name not in chosen.get("audio", ()) or not (is_binary or field.type.num_fields):
            names.append(field.name)
    return names


class Parquet(Tables, WritableSource):
    """Parquet files with one utterance in each row, as Hugging Face stores audio datasets.

    ```text
    corpus/data/
      train-00000-of-00002.parquet
      train-00001-of-00002.parquet
      validation-00000-of-00001.parquet
    ```

    As the source, give a file, a pattern or a folder. Parquet files whose names end in `.tar`, as CosyVoice's do, are
    recognized too.

    The column `audio` holds encoded audio files, arrays with their sample rate, or paths. The other columns are
    recognized by the usual [names of fields](#names-of-fields). For a `ClassLabel` column, the converter stores the
    names of the classes, and not their numbers.

    An utterance's key is made from the audio's path. Without a path, it is made from the column `id`, or else from the
    audio's checksum.

    The split comes from a column `split`, or else from a word such as `train` in the file's name. The name of the
    file's folder is used if the file's own name is only a number, or if the files are in several folders. A split that
    you set in a YAML file of sources overrides all of these.

    `ttsstream-export --as parquet` writes files `data/SPLIT-N.parquet` of about 500 MB each, which
    `datasets.load_dataset(DIR)` can read. The audio is inside those files, so the export has no `wavs/` folder.
    """

    file_type = ParquetFile

    @staticmethod
    def write(export: Export) -> None:
        writers: dict[tuple[Any, ...], _ParquetWriter] = {}
        with ExitStack() as stack:
            for record, spec in export.map_rows(_make_record):
                del spec["language"]  # each row has its own
                group = tuple(spec.values())
                if group in writers and writers[group].bytes > FILE_BYTES:
                    writers.pop(group).close()
                if group not in writers:
                    split = "validation" if spec["split"] == "val" else spec["split"]
                    name = f"data/{split}-{len(export.sources):05d}.parquet"
                    writers[group] = _ParquetWriter(str(export.path(name)), record)
                    stack.callback(writers[group].close)
                    export.add_source(name, spec)
                writers[group].add(record)


def _make_record(row: Entry, sample: Sample) -> dict[str, Any]:
    soundfile.write(file := io.BytesIO(), sample.audio, sample.details["sample_rate"], "PCM_16", format="WAV")
    record = {"audio": {"bytes": file.getvalue(), "path": f"{row['key']}.wav"}}
    return record | {name: row[name] for name in ("text", "speaker", "emotion", "language")} | name_own_fields(sample)


class _ParquetWriter:
    """Writes records with the types of the `first` into a file that Hugging Face's `load_dataset` opens."""

    def __init__(self, path: str, first: dict[str, Any]) -> None:
        types = {name: SOUND if name == "audio" else _arrow_type(value) for name, value in first.items()}
        features = json.dumps({"info": {"features": {"audio": {"_type": "Audio"}}}})
        self._schema = pa.schema(types, {"huggingface": features})
        self._file = pq.ParquetWriter(path, self._schema, use_dictionary=False, write_page_checksum=True)
        self._records: list[dict[str, Any]] = []
        self.bytes = 0

    def add(self, record: dict[str, Any]) -> None:
        self._records.append({name: _nest_lists(value) for name, value in record.items()})
        self.bytes += len(record["audio"]["bytes"])
        if len(self._records) == GROUP_ROWS:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._file.close()

    def _flush(self) -> None:
        records, self._records = self._records, []
        if records:
            self._file.write_table(pa.Table.from_pylist(records, self._schema))


def _arrow_type(value: Any) -> pa.DataType:
    if isinstance(value, str):
        return pa.string()
    kind = pa.from_numpy_dtype(np.asarray(value).dtype)
    for _ in np.shape(value):
        kind = pa.list_(kind)
    return kind


def _nest_lists(value: Any) -> Any:
    """Return an array as lists around its last axis, which is how Arrow takes one of several axes."""
    return list(map(_nest_lists, value)) if isinstance(value, np.ndarray) and value.ndim > 1 else value
