"""Finds codec libraries that PyPI has no well-kept wheel of, but that most machines have. They are never required."""

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path


def load_library(name: str) -> ctypes.CDLL | None:
    """Return a library such as "opus": the copy in PyAV's wheel, or else the system's, or else None."""
    for path in _list_candidates(name):
        with suppress(OSError):
            return ctypes.CDLL(path)
    return None


def _list_candidates(name: str) -> Iterator[str]:
    """Yield PyAV's first, because its version is pinned with the environment. PyAV itself is not imported."""
    with suppress(ValueError):  # a program may have put a stand-in for it into sys.modules
        if (av := find_spec("av")) and av.origin:
            yield from map(str, Path(av.origin).parents[1].glob(f"av.libs/lib{name}-*.so*"))
    yield f"lib{name}.so.0"
    yield f"lib{name}.0.dylib"
