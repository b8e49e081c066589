"""Writes Parquet that Hugging Face's `load_dataset` opens, with its audio and its splits."""

import io
import json
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from ttsstream.format.columns import Column
from ttsstream.format.sample import Sample
from ttsstream_shard.corpus.extras import column_flag
from ttsstream_shard.formats.unpack import Export

GROUP_ROWS, FILE_BYTES = 100, 500 * 10**6  # as Hugging Face writes them
SOUND = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def write_parquet(export: Export) -> None:
    writers: dict[tuple[Any, ...], _Writer] = {}
    with ExitStack() as stack:
        for (record, columns), about in export.each(_record):
            about = {key: value for key, value in about.items() if key != "language"} | {"columns": columns}
            if (group := tuple(about.values())) not in writers or writers[group].bytes > FILE_BYTES:
                split = {"val": "validation"}.get(about["split"], about["split"])
                name = f"data/{split}-{len(export.sources):05d}.parquet"
                if group in writers:
                    writers[group].close()
                writers[group] = _Writer(str(export.path(name)), record)
                stack.callback(writers[group].close)
                export.add_source(name, about)
            writers[group].add(record)


def _record(entry: dict[str, Any], sample: Sample) -> tuple[dict[str, Any], str | None]:
    """Return an utterance's cells, and the `columns` that read the user's own again."""
    soundfile.write(file := io.BytesIO(), sample.audio, sample.details["sample_rate"], "PCM_16", format="WAV")
    record = {"audio": {"bytes": file.getvalue(), "path": f"{entry['key']}.wav"}}
    record |= {name: entry[name] for name in ("text", "speaker", "emotion", "language")}
    columns = [column_flag(name, Column.of_value(value, 0, "samples")) for name, value in sample.columns.items()]
    return record | sample.columns, ",".join(columns) or None


class _Writer:
    def __init__(self, path: str, record: dict[str, Any]) -> None:
        types = {name: SOUND if name == "audio" else _type_of(value) for name, value in record.items()}
        features = json.dumps({"info": {"features": {"audio": {"_type": "Audio"}}}})
        self._schema = pa.schema(types, {"huggingface": features})
        self._file = pq.ParquetWriter(path, self._schema, use_dictionary=False, write_page_checksum=True)
        self._records: list[dict[str, Any]] = []
        self.bytes = 0

    def add(self, record: dict[str, Any]) -> None:
        self._records.append({name: v.tolist() if isinstance(v, np.ndarray) else v for name, v in record.items()})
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


def _type_of(value: Any) -> pa.DataType:
    if not isinstance(value, np.ndarray):
        return pa.string() if isinstance(value, str) else pa.float64()
    kind = pa.from_numpy_dtype(value.dtype)
    for _ in value.shape:
        kind = pa.list_(kind)
    return kind
