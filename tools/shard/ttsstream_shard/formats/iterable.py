"""The rows that `convert` is given: any iterable of dicts, which is gone through once."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from ttsstream.errors import DataError, TTSStreamError
from ttsstream.format.fields import Record
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.spec import Listing, Spec
from ttsstream_shard.formats.base import Source, SourceContext, hash_texts

SAMPLE_ROWS = 16


class PythonRows(Source):
    """The dicts that a program hands to `convert`."""

    settings = frozenset({"audio_root", "phonemized", "columns", "text_field"})

    def __init__(self, spec: Spec, rows: Iterable[Any]) -> None:
        super().__init__(spec)
        self._rows, self._records = rows, self._read_records()
        self._sample: list[Record] = []

    @staticmethod
    def matches(spec: Spec) -> bool:
        return False  # no path leads to it

    def sample_records(self) -> list[Record]:
        self._sample += islice(self._records, SAMPLE_ROWS - len(self._sample))
        return self._sample

    def read(self, context: SourceContext) -> Listing:
        spec, records, sample = self.spec, self._records, self.sample_records()
        files = locate([], spec, context.scratch, home=os.getcwd())
        return self.list_records(
            spec.path,
            lambda notes: enumerate(chain(sample, records), 1),
            RecordReader(spec, sample),
            kind="dicts",
            labels=self.labels(context, spec.path),
            files=replace(files, root=None),  # a search by name would need the rows once more
        )

    def fingerprint(self) -> str:
        return hash_texts([])  # nothing is known of them before they are read

    def _read_records(self) -> Iterator[Record]:
        number = 1
        try:
            for row in self._rows:
                if not isinstance(row, Mapping):
                    raise DataError(f"Row {number} is a {type(row).__name__}. Give dicts, with audio and text.")
                yield {str(name): _to_builtin(value) for name, value in row.items()}
                number += 1
        except TTSStreamError:
            raise
        except Exception as error:  # the user's code, or a library's
            raise DataError(f"The rows failed at row {number}, so nothing was published: {error!r:.300}") from error


def _to_builtin(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "shape", None) == ():  # a number of NumPy's or torch's
        value = value.item()
    return None if isinstance(value, float) and value != value else value  # pandas has NaN for an empty cell
