"""Compiles kernels with numba, and keeps the machine code on disk wherever something is writable."""

import os
import pickle
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
# Kernels call the functions of this package, and numba alone would notice only edits to a kernel's own file.
_PACKAGE_STAMP = sorted(
    xxhash.xxh3_64_digest(file.read_bytes())
    for file in resources.files(__package__).iterdir()
    if file.name.endswith(".py") and file.is_file()  # editors leave dangling links
)


def kernel(function: Function) -> Function:
    """Compile on first call. A kernel may only call what is in its own file or in this package.

    There is no fastmath, so results do not depend on the CPU's vector width, and no parallelism, which breaks forks.
    """

    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    if cache := _cache_for(function):
        compiled._cache = cache  # noqa: SLF001 - numba has no public way to choose the cache's class
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Let kernels call a function. It counts no references, which is faster, and so it cannot allocate."""
    return cast(Function, register_jitable(_nrt=False, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """Make a `subroutine` that becomes part of each caller, so that vectors stay in registers."""
    return cast(Function, register_jitable(_nrt=False, error_model="numpy", forceinline=True)(function))


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache, made harmless: what cannot be read is compiled again, and what cannot be written is not kept."""

    _cache_file: Any

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self._cache_file, (self._impl.locator.get_source_stamp(), _PACKAGE_STAMP))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise nearly anything
            with suppress(OSError):
                self.flush()  # or the new code could not be saved
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # a full disk, or an index that could not be replaced
            super().save_overload(signature, result)


class _CheckedFiles:
    """numba's cache files with checksums. Damaged code would crash, and a full disk can mix up two versions."""

    def __init__(self, files: Any, source_stamp: Any) -> None:
        self._files, self._stamp, self.flush = files, source_stamp, files.flush

    def save(self, key: Any, code: Any) -> None:
        data = dumps((self._stamp, key, code))
        self._files.save(key, (xxhash.xxh3_64_digest(data), data))

    def load(self, key: Any) -> Any:
        entry = self._files.load(key)
        if entry and entry[0] == xxhash.xxh3_64_digest(entry[1]):
            *made_for, code = pickle.loads(entry[1])
            return code if made_for == [self._stamp, key] else None
        return None


def _cache_for(function: Callable[..., Any]) -> _Cache | None:
    # numba raises RuntimeError if it can write neither beside the source nor in the user's cache.
    with suppress(RuntimeError):
        return _Cache(function)
    with suppress(RuntimeError, OSError):
        numba.config.CACHE_DIR = str(_private_temporary_folder())
        return _Cache(function)
    return None


def _private_temporary_folder() -> Path:
    """Return a folder that only this user can write to, because numba runs what it finds in its cache."""
    folder = Path(tempfile.gettempdir(), f"ttsstream-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(folder)
    return folder
