"""JSON Lines, as NeMo's manifests are, and JSON arrays. An entry may be a segment of a longer file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ttsstream.errors import DataError, InvalidRow
from ttsstream.format.sample import Sample
from ttsstream.writing import energy
from ttsstream_shard.corpus.entries import Entry, rows_of
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.json_lines import CURE, JsonRecords, is_json
from ttsstream_shard.corpus.lines import list_at
from ttsstream_shard.corpus.records import Fields, Record, spelled
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note, note_unused, storable
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.formats.base import OPTIONAL, Context, WritableFormat
from ttsstream_shard.formats.unpack import Export, ListLine


class NemoManifest(WritableFormat):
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

    def read(self, context: Context) -> Listing:
        spec, labels, records = (
            self.spec,
            self.labels(context),
            JsonRecords(list_at(self.spec.path), self.spec.encoding),
        )
        fields, sample = Fields(spec, objects := records.sample()), []
        for record in objects:
            with suppress(InvalidRow):
                sample.append(_entry(0, record, fields))
        if not sample:
            try:
                _entry(*next(iter(records), (1, InvalidRow("", f"it has no entries. {CURE}"))), fields)
            except InvalidRow as error:
                raise DataError(f"{records.path} is no NeMo manifest: {error}") from None
        fields.check_whole_files(objects, records.path)
        files = locate([entry.audio for entry in sample], spec, context.scratch)
        origin, where = self.origin(records.path, labels, files, [entry.values for entry in sample], fields.extras)

        def entries(notes: Notes) -> Iterator[Entry | Rejection]:
            seen: set[str] = set()
            for number, record in records:
                try:
                    entry = _entry(number, record, fields)
                except InvalidRow as error:
                    audio = "" if isinstance(record, InvalidRow) else fields.path(record)
                    yield Rejection(records.path, number, storable(audio[:1000]), *error.args)
                    continue
                if entry.audio in seen:
                    note(notes, "further entries of a file were left out, as asked", f"{records.path}:{number}")
                    continue
                seen.update([entry.audio] * spec.one_per_file)
                yield entry
            note_unused(notes, fields.unused(), records.path)

        return Listing(labels=labels, reading=f"a NeMo manifest, {where}", rows=rows_of(entries, origin, labels, files))

    @staticmethod
    def write(export: Export) -> None:
        def line(entry: dict[str, Any], sample: Sample) -> ListLine:
            features = {"pitch": (hertz := export.hertz(sample)), "voiced_mask": hertz > 0}
            for name, values in (features | {"energy": energy(export.mel(sample), "norm")}).items():
                np.save(export.path(f"features/{name}/wavs/{entry['key']}.npy"), values)
            record = {"audio_filepath": entry["audio"], "text": entry["text"], "duration": round(entry["seconds"], 6)}
            record |= {name: entry[name] for name in ("speaker", "emotion", "language")}
            record |= {column.partition(":")[0]: value for column, value in entry["extras"].items()}
            text = json.dumps(record, ensure_ascii=False).translate({0x2028: "\\u2028", 0x2029: "\\u2029"})
            return text, {"features": "features", "columns": ",".join(entry["extras"]) or None}

        export.write_lists("json", line)


def _entry(number: int, record: Record | InvalidRow, fields: Fields) -> Entry:
    if isinstance(record, InvalidRow):
        raise record
    if not (audio := fields.path(record := spelled(record))):
        raise InvalidRow("malformed row", f"{record!r:.200} lacks audio_filepath. {CURE}")
    return fields.entry(number, record, audio)
