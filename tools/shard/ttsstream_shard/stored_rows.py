"""The rows of the version that an update builds on. They wait in a file, so that their text takes no memory."""

import math
from collections.abc import Container, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ttsstream.writing import Snapshot
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.stored import Entry, entries_of, stream_contents
from ttsstream_shard.rows import BATCH_ROWS, is_segment, iterate_rows

MOST_PASSES = 32  # through the file, to read any number of rows in any order


class StoredRows:
    """A dataset's catalog and index, with the columns of `contents_of`. A row's position is its rank by idx.

    A method that takes the names of columns reads only those, or all if none is named.

    Attributes:
        clips: Reads a row's sample by its `record`.
    """

    def __init__(self, dataset: Snapshot, scratch: Path) -> None:
        self._path = str(scratch / "stored-rows.arrow")
        self._starts = [0]  # the position of each batch's first row, and then the number of rows
        pieces, self.clips = stream_contents(dataset)
        first = next(pieces)
        self._schema = first.drop_columns("cleaned").schema
        with pa.OSFile(self._path, "wb") as file, pa.ipc.new_file(file, self._schema) as writer:
            for piece in chain([first], pieces):
                for batch in piece.select(self._schema.names).to_batches(BATCH_ROWS):
                    writer.write_batch(batch)
                    self._starts.append(self._starts[-1] + len(batch))
        pa.default_memory_pool().release_unused()

    def __len__(self) -> int:
        return self._starts[-1]

    def pieces(self, *names: str) -> Iterator[pa.Table]:
        """Yield all rows in order, a few thousand at a time."""
        with self._open(names) as reader:
            for number in range(reader.num_record_batches):
                yield pa.table(reader.get_batch(number)).select(names or self._schema.names)

    def scan(self, *names: str) -> Iterator[tuple[Any, ...]]:
        """Yield each row's values as a tuple."""
        for piece in self.pieces(*names):
            yield from iterate_rows(piece)

    def read_numbers(self, name: str) -> np.ndarray:
        """Return one numeric column whole."""
        return np.concatenate([piece[name].to_numpy() for piece in self.pieces(name)])

    def take(self, positions: NDArray[np.intp], *names: str) -> pa.Table:
        """Return the rows at these positions, in this order."""
        wanted, order = np.unique(positions, return_inverse=True)
        bounds = wanted.searchsorted(self._starts)
        with self._open(names) as reader:
            schema, batches = reader.schema, []
            for number in np.flatnonzero(np.diff(bounds)):
                own = wanted[bounds[number] : bounds[number + 1]]
                batches.append(reader.get_batch(number).take(own - self._starts[number]))
        return pa.Table.from_batches(batches, schema).take(order).select(names or self._schema.names)

    def entries(self, positions: NDArray[np.intp]) -> Iterator[Entry]:
        """Yield the rows at these positions as dicts, without holding them all."""
        step = max(BATCH_ROWS, math.ceil(len(self) / MOST_PASSES))
        for start in range(0, len(positions), step):
            yield from entries_of(self.take(positions[start : start + step]))

    def find_segmented(self, recordings: Container[tuple[str, str]]) -> set[tuple[str, str]]:
        """Return those of the recordings that are stored in segments. Each is a corpus and the stem of a path."""
        found = set()
        for corpus, audio, key in self.scan("corpus", "audio", "key"):
            recording = corpus, stem_of(audio)
            if recording in recordings and is_segment(audio, key):
                found.add(recording)
        return found

    @contextmanager
    def _open(self, names: tuple[str, ...]) -> Iterator[pa.ipc.RecordBatchFileReader]:
        fields = sorted(map(self._schema.get_field_index, names))
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        with pa.OSFile(self._path) as file:
            yield pa.ipc.open_file(file, options=options)
