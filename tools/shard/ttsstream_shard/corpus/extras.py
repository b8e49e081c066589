"""The user's own columns: text, numbers, and arrays in .npy files."""

from collections.abc import Mapping
from typing import Any

import xxhash
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow
from ttsstream.format.columns import Column
from ttsstream.format.foreign import as_number
from ttsstream.format.sample import read_npy
from ttsstream_shard.corpus.files import Files, existing
from ttsstream_shard.corpus.places import file_stamp, read_file, size_of
from ttsstream_shard.corpus.rows import Row

MAX_ARRAY_BYTES = 2**28


def read_extras(row: Row) -> tuple[dict[str, str | float], dict[str, NDArray[Any]]]:
    """Return what a sample has in its JSON, and the arrays."""
    texts, arrays = dict[str, str | float](), {}
    for column, value in zip(row.origin.extras, row.extras, strict=True):
        name, _, kind = column.partition(":")
        if kind != "npy":
            try:
                texts[name] = as_number(name, value) if kind == "number" else value
            except ValueError as error:
                raise InvalidRow("malformed row", f"{error}. Correct it, or remove the row.") from None
            continue
        try:
            if not (path := _array_file(row, value)):
                raise ValueError("there is no such file")
            if size_of(path) > MAX_ARRAY_BYTES:
                raise ValueError("it is over the limit of 256 MiB")
            arrays[name] = read_npy(read_file(path))
        except (ValueError, OSError) as error:
            cure = "Give a file from numpy.save, beside the list or under the audio's folder."
            raise InvalidRow("unusable array", f"{name}, {value!r:.200}: {error}. {cure}") from None
    return texts, arrays


def column_flags(columns: Mapping[str, Column]) -> frozenset[str]:
    """Return the user's columns as `--columns` names them."""
    return frozenset(column_flag(name, column) for name, column in columns.items())


def column_flag(name: str, column: Column) -> str:
    return f"{name}:{'npy' if column.kind == 'array' else column.kind}"


def describe_columns(columns: Mapping[str, Column]) -> str:
    """Describe what samples must have in common to share a batch."""
    words = []
    for name, column in sorted(columns.items()):
        words.append(column_flag(name, column) + (f" with {column.form}" if column.kind == "array" else ""))
    return ", ".join(words) or "none"


def merge_columns(first: Mapping[str, Column], second: Mapping[str, Column]) -> dict[str, Column]:
    """Return the declarations that fit two sets of samples, for which `describe_columns` says the same."""
    return {name: column.merge(second[name]) for name, column in first.items()}


def checksum_with(checksum: str, texts: dict[str, str | float], arrays: dict[str, NDArray[Any]]) -> str:
    """Fold the columns into the audio's checksum, so that an update notices a change of either."""
    if not texts and not arrays:
        return checksum
    digest = xxhash.xxh3_64(f"{checksum} {sorted(texts.items())!a}".encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def extras_stamp(row: Row) -> str:
    values = zip(row.origin.extras, row.extras, strict=True)
    return "".join(file_stamp(_array_file(row, value)) for column, value in values if column.endswith(":npy"))


def _array_file(row: Row, listed: str) -> str | None:
    paths = (existing(Files(folder).path(listed)) for folder in row.origin.array_folders)
    return next(filter(None, paths), None)
