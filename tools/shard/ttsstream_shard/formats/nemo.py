"""JSON Lines, as NeMo's manifests are, and JSON documents that list their entries."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from ttsstream.errors import DataError, InvalidRow
from ttsstream.format.fields import Record
from ttsstream.format.sample import Sample
from ttsstream.writing import energy
from ttsstream_shard.corpus.entries import ListEntry
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.json_lines import JsonRecords, is_json
from ttsstream_shard.corpus.lines import SAMPLE_LINES, list_at
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, note
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.formats.base import OPTIONAL, SourceContext, WritableSource
from ttsstream_shard.formats.exporter import Export, name_own_fields


class NemoManifest(WritableSource):
    """A JSON file with one object for each utterance, such as a NeMo manifest.

    ```json
    {"audio_filepath": "wavs/0001.wav", "text": "Hello there.", "speaker": "ann"}
    {"audio_filepath": "wavs/0002.wav", "text": "Good morning.", "speaker": "bob"}
    ```

    The file can have three forms: JSON Lines as above, one array of objects, or one object that maps each id to an
    entry. SpeechBrain uses the last form. In the last two forms, the reported line number of a rejected row is its
    position among the entries.

    The fields are recognized by the usual [names of fields](#names-of-fields). The audio's path may also be inside an
    object, as `{"path": ...}` or `{"file": ...}`.

    `ttsstream-export --as nemo` writes NeMo manifests, and a folder `features/` with `pitch`, `voiced_mask` and
    `energy`.
    """

    settings = OPTIONAL

    @staticmethod
    def matches(spec: Spec) -> bool:
        return is_json(spec.path, spec.encoding)

    def sample_records(self) -> Sequence[Record]:
        return JsonRecords(list_at(self.spec.path), self.spec.encoding).sample()

    def read(self, context: SourceContext) -> Listing:
        spec, records = self.spec, JsonRecords(list_at(self.spec.path), self.spec.encoding)
        reader = RecordReader(spec, records.sample())
        first = [reader.read_or_reject(records.path, *each) for each in islice(records, SAMPLE_LINES)]
        if not any(isinstance(each, ListEntry) for each in first):
            fault = next((each.detail for each in first if isinstance(each, Rejection)), "it has no entries.")
            raise DataError(f"{records.path} is no manifest: {fault}")

        def read_records(notes: Notes) -> Iterator[tuple[int, Record | InvalidRow]]:
            seen: set[str] = set()
            for number, record in records:
                if spec.one_per_file and isinstance(record, dict):
                    if (path := reader.path(record)) in seen:
                        note(notes, "further entries of a file were left out, as asked", f"{records.path}:{number}")
                        continue
                    seen.add(path)
                yield number, record

        labels, files = self.labels(context), locate(reader.sample_paths, spec, context.scratch)
        return self.list_records(records.path, read_records, reader, kind="JSON records", labels=labels, files=files)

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
