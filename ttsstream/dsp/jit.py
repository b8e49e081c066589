"""Compiles kernels with numba, and keeps the machine code on disk wherever something is writable."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first call. A kernel may only call kernels of its own file: the cache misses edits elsewhere.

    There is no fastmath, so results do not depend on the CPU's vector width, and no parallelism, which breaks forks.
    """

    def compiled(cache: bool) -> Function:
        return cast(Function, numba.njit(cache=cache, nogil=True, error_model="numpy")(function))

    # numba raises RuntimeError if it can write neither beside the source nor in the user's cache.
    with suppress(RuntimeError):
        return compiled(cache=True)
    with suppress(RuntimeError, OSError):
        numba.config.CACHE_DIR = str(_private_temporary_folder())
        return compiled(cache=True)
    return compiled(cache=False)


def _private_temporary_folder() -> Path:
    """numba runs what it finds in its cache, so nobody else may be able to write there."""
    folder = Path(tempfile.gettempdir(), f"ttsstream-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(folder)
    return folder
