"""Reads arrays and tensors from pickles and .pt files, and nothing else. No code of NumPy's or torch's unpickles."""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_BYTES = 2**30
STORAGES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4", "Short": "<i2"}
STORAGES |= {"Char": "i1", "Byte": "u1", "Bool": "?"}
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def load_arrays(data: bytes) -> Any:
    """Return an array, or a dict of arrays and numbers. Raise ValueError for anything else."""
    try:
        return _materialize(_load(data))
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(str(error) or type(error).__name__) from None


class _LazyArray:
    """An array whose bytes may come later in the stream."""

    def __init__(self, make: Callable[[], NDArray[Any]] | None = None) -> None:
        self.make = make

    def __setstate__(self, state: Any) -> None:  # NumPy's way
        _, shape, dtype, by_column, data = state
        self.make = lambda: _from_buffer(data, dtype, shape, "F" if by_column else "C")


class _Dtype:
    """Stands in for numpy.dtype, and takes only numbers."""

    def __init__(self, name: str, *_: object) -> None:
        self.dtype = np.dtype(name)
        if self.dtype.kind not in "biuf":
            raise ValueError(f"it holds an array of {self.dtype}, which is no number")

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any = (), order: Any = "C", *_: object) -> NDArray[Any]:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


def _rebuild_tensor(storage: _LazyArray, offset: int, shape: Any, strides: Any, *_: object) -> _LazyArray:
    def make() -> NDArray[Any]:
        flat = _materialize(storage)
        if math.prod(shape) * flat.itemsize > MAX_BYTES:
            raise ValueError("its tensor is too large")
        return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, [s * flat.itemsize for s in strides])

    return _LazyArray(make)


def _load(data: bytes) -> Any:
    """Unpickle a zip file of torch.save, a file in torch's older format, or a plain pickle."""
    if data.startswith(b"PK"):  # torch.save
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError("it is too large")
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        return _Unpickler(io.BytesIO(members["data.pkl"]), lambda key: members[f"data/{key}"]).load()
    stream = io.BytesIO(data)
    contents: dict[str, bytes] = {}
    sizes: dict[str, int] = {}

    def load_next() -> Any:
        return _Unpickler(stream, contents.__getitem__, sizes).load()

    first = load_next()
    if not isinstance(first, int) or first != LEGACY_MAGIC:
        return first
    _protocol, _system, value, keys = (load_next() for _ in range(4))  # torch's older format, and a pickled tensor's
    for key in keys:
        contents[key] = stream.read(int.from_bytes(stream.read(8), "little") * sizes[key])
    return value


ALLOWED: dict[str, Any] = {f"torch.{name}Storage": np.dtype(code) for name, code in STORAGES.items()} | {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": lambda *_: _LazyArray(),
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch.storage._load_from_bytes": _load,
}


class _Unpickler(pickle.Unpickler):
    """Knows only the ALLOWED names. `content` gives a storage's bytes by its key, and `sizes` gets its item size."""

    def __init__(
        self, stream: io.BytesIO, content: Callable[[str], bytes], sizes: dict[str, int] | None = None
    ) -> None:
        super().__init__(stream)
        self._content, self._sizes = content, {} if sizes is None else sizes

    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if full not in ALLOWED:
            raise ValueError(f"it holds {full:.80}, and only arrays and tensors are allowed")
        allowed = ALLOWED[full]
        return (lambda *arguments: allowed(*arguments)) if callable(allowed) else allowed  # a pickle can set attributes

    def persistent_load(self, saved: Any) -> _LazyArray:
        _, dtype, key, *_ = saved
        self._sizes[key] = dtype.itemsize
        return _LazyArray(lambda: np.frombuffer(self._content(key), dtype))


def _materialize(value: Any) -> Any:
    """Return what was unpickled with real arrays in place of the lazy ones."""
    if isinstance(value, dict):
        return {key: _materialize(inner) for key, inner in value.items()}
    if isinstance(value, _LazyArray) and value.make:
        return value.make()
    if not isinstance(value, np.ndarray | int | float | str | None):
        raise ValueError(f"it holds a {type(value).__name__}, and only arrays and tensors are allowed")
    return value
