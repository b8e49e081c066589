"""Arrow files, and the folders that Hugging Face's `save_to_disk` writes."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError
from ttsstream.writing import MAX_TEXT_BYTES, decode_text, parse_json, without_secrets
from ttsstream_shard.corpus.containers import ARROW, container_named
from ttsstream_shard.corpus.filesystem import is_file, names_in, read_file, walk
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.corpus.tables import BATCH_BYTES, TableFile, count_bytes
from ttsstream_shard.formats.parquet import Tables

STATE, SPLITS, INFO = "state.json", "dataset_dict.json", "dataset_info.json"
FILE_START = b"ARROW1"  # of the file format. The stream format, which Hugging Face writes, has no such mark
ZSTD_START = 0xFD2FB528


class ArrowFile(TableFile):
    """Arrow's stream format or its file format. A batch is read whole, as it was written."""

    kind = ARROW

    def __init__(self, source: BinaryIO, path: str) -> None:
        super().__init__(source, path)
        is_stream = source.read(len(FILE_START)) != FILE_START
        source.seek(0)
        options, checked = pa.ipc.IpcReadOptions(use_threads=False), _CheckedReads(source, self)
        if is_stream:
            reader = self._batches = pa.ipc.open_stream(checked, options=options)
        else:
            reader = pa.ipc.open_file(checked, options=options)
            self._batches = map(reader.get_batch, range(reader.num_record_batches))
        self.schema = reader.schema

    def read_batches(self, columns: list[str] | None, most: int) -> Iterator[pa.RecordBatch]:
        for whole in self._batches:
            whole.validate(full=True)  # Arrow trusts a file's offsets, and a damaged one would crash the process
            batch = whole if columns is None else whole.select([self._outer_column(name) for name in columns])
            size = sum(map(count_bytes, batch.columns))
            self.check_size(len(batch), size, self.stored_bytes)
            rows = max(1, min(most, BATCH_BYTES * len(batch) // max(1, size)))
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))

    def _outer_column(self, name: str) -> str:
        """Return the column that holds a field such as `audio.path`."""
        return name if name in self.schema.names else name.rpartition(".")[0]

    def read_features(self) -> Any:
        with suppress(LookupError, TypeError):
            return super().read_features()
        return _read_json(os.path.join(os.path.dirname(self.path), INFO))["features"]


class _CheckedReads(io.RawIOBase):
    """Refuses compressed buffers that claim too much. PyArrow shows their sizes only after it has unpacked them."""

    def __init__(self, source: BinaryIO, table: TableFile) -> None:
        self._source, self._table = source, table

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._source.read(min(size, self._table.stored_bytes))
        # A buffer's size stands before its Zstandard frame, on a multiple of 8. LZ4 cannot grow beyond the limit.
        words = np.frombuffer(data, "<u8", len(data) // 8)
        sizes = words[:-1][words[1:].astype(np.uint32) == ZSTD_START]
        claimed = int(sizes[sizes < 2**48].sum())  # a larger one is a chance pattern in audio, or fails to allocate
        self._table.check_size(1 + len(data) // 2**20, claimed, len(data))
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._source.seek(offset, whence)


class Arrow(Tables):
    """A folder that Hugging Face's `save_to_disk` wrote, or plain Arrow files.

    ```text
    saved/
      dataset_dict.json
      train/
        data-00000-of-00001.arrow
        state.json
    ```

    As the source, give the folder, one Arrow file or a pattern. The rows are read in the same way as those of
    [Parquet](#parquet) files.

    In a saved dataset, the converter reads only the files that `state.json` names. It ignores `cache-*.arrow` files.
    The subfolders of a `DatasetDict` give the splits.
    """

    file_type = ArrowFile

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._paths = [path for path in self._paths if not _is_cache(path)] or self._paths

    @classmethod
    def list_folder(cls, path: str) -> Iterator[str]:
        if SPLITS in names_in(path)[1]:
            for split in _read_names(os.path.join(path, SPLITS), "splits"):
                yield from _list_saved_files(os.path.join(path, split))
            return
        for folder, names in walk(path):
            own = [name for name in names if container_named(name) == ARROW and not _is_cache(name)]
            if own and STATE in names:
                yield from _list_saved_files(os.path.join(path, folder))
            else:
                yield from (os.path.join(path, folder + name) for name in own)


def _is_cache(path: str) -> bool:
    """Tell whether a file is one that `map` or `filter` has left beside a dataset's own."""
    return os.path.basename(path).startswith("cache-")


def _list_saved_files(folder: str) -> list[str]:
    """Return the files of one saved dataset."""
    state = os.path.join(folder, STATE)
    if _read_json(state).get("_indices_data_files"):
        raise DataError(
            f"{without_secrets(folder)} was saved as a selection of its files' rows, by an early version of datasets. "
            "Load it, call flatten_indices(), and save it again."
        )
    paths = [os.path.join(folder, name) for name in _read_names(state, "_data_files")]
    for path in paths:
        if not is_file(path):
            raise DataError(f"{without_secrets(path)} is missing, although {STATE} names it. Copy the folder again.")
    return paths


def _read_names(path: str, field: str) -> list[str]:
    """Return the files or the folders that a field of a JSON file lists. They must lie beside that file."""
    listed = _read_json(path).get(field)
    if isinstance(listed, list):
        names = [each.get("filename") if isinstance(each, dict) else each for each in listed]
        if all(isinstance(name, str) and "/" not in name and name != ".." for name in names):
            return list(map(str, names))
    raise DataError(f"{without_secrets(path)} is missing, or has no plain names under {field}. Save the dataset again.")


def _read_json(path: str) -> dict[str, Any]:
    """Return a file's object, which is empty if there is no such file."""
    try:
        document = parse_json(decode_text(read_file(path, MAX_TEXT_BYTES))) if is_file(path) else {}
    except ValueError as error:
        raise DataError(f"{without_secrets(path)} is not JSON: {error}. Copy the folder again.") from None
    return document if isinstance(document, dict) else {}
