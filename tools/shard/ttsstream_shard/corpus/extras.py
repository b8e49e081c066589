"""The user's own columns: text, numbers, and arrays in .npy files."""

from typing import Any

import xxhash
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow
from ttsstream.format.foreign import as_number
from ttsstream.format.sample import Sample, read_npy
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


def columns_in(sample: Sample) -> frozenset[str]:
    """Return the sample's own columns as `--columns` names them."""
    texts = [column_for(name, value) for name, value in sample.details.get("extras", {}).items()]
    return frozenset([*texts, *(f"{name}:npy" for name in sample.arrays)])


def column_for(name: str, value: str | float) -> str:
    return f"{name}:{'text' if isinstance(value, str) else 'number'}"


def form_of(sample: Sample) -> str:
    """Describe what samples must have in common to share a batch."""
    axes = {f"{name}:npy": f" with {array.ndim} axes" for name, array in sample.arrays.items()}
    return ", ".join(column + axes.get(column, "") for column in sorted(columns_in(sample))) or "none"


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
