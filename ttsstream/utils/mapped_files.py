"""Values in files that lie in memory, so that any number of processes map one copy of their NumPy arrays.

Such a file is in no folder, and Linux frees it when its last user is gone. It is sealed once it is written, so nobody
can change or shorten it under a reader. On other systems, writing one raises OSError.
"""

import io
import mmap
import os
import pickle
import weakref
from collections.abc import Iterable, Sequence
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np

from ttsstream.utils.system import memory_file, seal_file

ALIGNMENT = 64
LENGTH_BYTES = 8  # a file has the arrays, then the pickle, and then the pickle's length


class _Place(NamedTuple):
    """Where an array's bytes lie."""

    file: int  # its place among the value's files
    start: int
    end: int


class MappedFile(mmap.mmap):
    """A sealed file, mapped for reading. It stays open while anything refers to it, or to an array in it."""

    descriptor: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _write_file, ([self[:]], "ttsstream-copy")

    def __deepcopy__(self, memo: object) -> "MappedFile":
        return self


_open_files: weakref.WeakSet[MappedFile] = weakref.WeakSet()
# A process that multiprocessing starts gets the descriptor, and not the bytes.
reduction.ForkingPickler.register(MappedFile, lambda file: (_map_received, (reduction.DupFd(file.descriptor),)))


def map_file(descriptor: int) -> MappedFile:
    """Map a sealed file, which keeps a descriptor of its own."""
    # Linux before 6.7 refuses MAP_SHARED for a sealed file. Pages that nobody writes to are shared either way.
    file = MappedFile(descriptor, 0, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    file.descriptor = os.dup(descriptor)
    weakref.finalize(file, os.close, file.descriptor).atexit = False
    _open_files.add(file)
    return file


def list_open_files() -> list[MappedFile]:
    return list(_open_files)


class _Pickler(pickle.Pickler):
    """Pickles a value without its arrays' bytes, which it lists, and with only a number for each object `apart`."""

    def __init__(self, file: io.BytesIO, apart: Sequence[object]) -> None:
        self.buffers: list[pickle.PickleBuffer] = []
        self._numbers = {id(each): number for number, each in enumerate(apart)}
        super().__init__(file, protocol=5, buffer_callback=self.buffers.append)

    def persistent_id(self, part: object) -> int | None:
        return self._numbers.get(id(part))


class _Unpickler(pickle.Unpickler):
    """Puts together what `_Pickler` took apart."""

    def __init__(self, skeleton: bytes, buffers: list[memoryview], apart: Sequence[object]) -> None:
        super().__init__(io.BytesIO(skeleton), buffers=buffers)
        self._apart = apart

    def persistent_load(self, number: int) -> object:
        return self._apart[number]


def write_value(
    value: object, name: str, reusable: Sequence[MappedFile] = (), apart: Sequence[object] = ()
) -> list[MappedFile]:
    """Return a new file with the value, followed by those `reusable` files that hold some of its arrays already.

    The objects `apart` stay out of the file, wherever the value refers to them. `read_value` must be given them.
    """
    skeleton = io.BytesIO()
    pickler = _Pickler(skeleton, apart)
    pickler.dump(value)
    parts: list[bytes | memoryview] = []
    reused: list[MappedFile] = []
    places, size = [], 0
    for array in (buffer.raw() for buffer in pickler.buffers):
        if found := _find_among(reusable, array):
            file, start = found
            if file not in reused:
                reused.append(file)
            places.append(_Place(1 + reused.index(file), start, start + len(array)))
        else:
            padding = bytes(-len(array) % ALIGNMENT)
            places.append(_Place(0, size, size + len(array)))
            parts += [array, padding]
            size += len(array) + len(padding)
    ending = pickle.dumps((places, skeleton.getvalue()))
    return [_write_file([*parts, ending, len(ending).to_bytes(LENGTH_BYTES, "little")], name), *reused]


def read_value(files: Sequence[MappedFile], apart: Sequence[object] = ()) -> Any:
    """Return the value that `write_value` has put into these files. Its arrays are read-only views of them."""
    own = files[0]
    length = int.from_bytes(own[-LENGTH_BYTES:], "little")
    places, skeleton = pickle.loads(own[-LENGTH_BYTES - length : -LENGTH_BYTES])
    return _Unpickler(skeleton, [memoryview(files[file])[start:end] for file, start, end in places], apart).load()


def _find_among(files: Iterable[MappedFile], array: memoryview) -> tuple[MappedFile, int] | None:
    """Return the file that these bytes lie in, and their offset."""
    for file in files:
        start = _address_of(array) - _address_of(file)
        if 0 <= start < len(file):
            return file, start
    return None


def _address_of(memory: memoryview | MappedFile) -> int:
    return int(np.frombuffer(memory, np.uint8).ctypes.data)


def _write_file(parts: Iterable[bytes | memoryview], name: str) -> MappedFile:
    # Written, and not filled through a mapping, where a lack of room would be a SIGBUS.
    with open(memory_file(name), "wb") as file:
        os.fchmod(file.fileno(), 0o400)
        file.writelines(parts)
        file.flush()
        seal_file(file.fileno())
        return map_file(file.fileno())


def _map_received(duplicate: Any) -> MappedFile:
    with open(duplicate.detach(), "rb") as file:
        return map_file(file.fileno())
