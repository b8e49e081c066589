"""JSON Lines, as NeMo's manifests are, and JSON arrays. An entry may be a segment of a longer file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ttsstream.errors import DataError, InvalidRow
from ttsstream.format.sample import Sample
from ttsstream.writing import energy
from ttsstream_shard.corpus.entries import ListEntry, reject
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.json_lines import WRITE_JSON, JsonRecords, is_json
from ttsstream_shard.corpus.lines import list_at
from ttsstream_shard.corpus.records import Record, RecordReader, normalize_names
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note, note_unused
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.formats.base import OPTIONAL, SourceContext, WritableSource
from ttsstream_shard.formats.exporter import Export, name_own_fields


class NemoManifest(WritableSource):
    """JSON Lines, as in NeMo's manifests, or one array of objects.

    The audio is under `audio_filepath` or any name that a header may have, as a path or as `{"path": ...}`.
    `normalized_text` is preferred to `text`, and `speaker`, `emotion` and `language` are used. A rejected row's line is
    its place in an array.

    An export has manifests, and `features/` with `pitch`, `voiced_mask` and `energy`.
    """

    settings = OPTIONAL

    @staticmethod
    def matches(spec: Spec) -> bool:
        return is_json(spec.path, spec.encoding)

    def read(self, context: SourceContext) -> Listing:
        spec, labels = self.spec, self.labels(context)
        records = JsonRecords(list_at(spec.path), spec.encoding)
        path, sample = records.path, records.sample()
        reader = RecordReader(spec, sample)
        first = _sample_entries(records, sample, reader)
        reader.check_whole_files(sample, path)
        files = locate([entry.audio for entry in first], spec, context.scratch)

        def entries(notes: Notes) -> Iterator[ListEntry | Rejection]:
            seen: set[str] = set()
            for number, record in records:
                try:
                    entry = _read_entry(number, record, reader)
                except InvalidRow as error:
                    yield reject(path, number, "" if isinstance(record, InvalidRow) else reader.path(record), error)
                    continue
                if entry.audio in seen:
                    note(notes, "further entries of a file were left out, as asked", f"{path}:{number}")
                    continue
                if spec.one_per_file:
                    seen.add(entry.audio)
                yield entry
            note_unused(notes, reader.find_unused(), path)

        values = [entry.values for entry in first]
        return self.make_listing(
            path, entries, kind="a NeMo manifest", labels=labels, files=files, sample=values, extras=reader.extras
        )

    @staticmethod
    def write(export: Export) -> None:
        def make_line(row: Entry, sample: Sample) -> str:
            hertz = export.hertz(sample)
            features = {"pitch": hertz, "voiced_mask": hertz > 0, "energy": energy(export.mel(sample), "norm")}
            for name, values in features.items():
                np.save(export.path(f"features/{name}/wavs/{row['key']}.npy"), values)
            record = {"audio_filepath": row["audio"], "text": row["text"], "duration": round(row["seconds"], 6)}
            record |= {name: row[name] for name in ("speaker", "emotion", "language")} | name_own_fields(sample)
            return json.dumps(record, ensure_ascii=False).translate({0x2028: "\\u2028", 0x2029: "\\u2029"})

        export.write_lists("json", make_line, features="features")


def _sample_entries(records: JsonRecords, sample: list[dict[str, Any]], reader: RecordReader) -> list[ListEntry]:
    """Return the sample's sound entries. If it has none, raise a DataError with the first record's fault."""
    entries = []
    for record in sample:
        with suppress(InvalidRow):
            entries.append(_read_entry(0, record, reader))
    if not entries:
        number, first = next(iter(records), (1, InvalidRow("", f"it has no entries. {WRITE_JSON}")))
        try:
            _read_entry(number, first, reader)
        except InvalidRow as error:
            raise DataError(f"{records.path} is no NeMo manifest: {error}") from None
    return entries


def _read_entry(number: int, record: Record | InvalidRow, reader: RecordReader) -> ListEntry:
    if isinstance(record, InvalidRow):
        raise record
    record = normalize_names(record)
    if not (audio := reader.path(record)):
        raise InvalidRow("malformed row", f"{record!r:.200} lacks audio_filepath. {WRITE_JSON}")
    return reader.read_entry(number, record, audio)
