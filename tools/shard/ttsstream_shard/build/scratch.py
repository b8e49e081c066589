"""The temporary folder in which a run builds its shards. Each run removes those that killed ones have left."""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ttsstream.errors import StorageError


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a new temporary folder. The run holds a lock in it, which the system releases however the run ends."""
    prefix = f"ttsstream-scratch-{socket.gethostname()}-"  # on a shared disk, a lock may not reach other machines
    try:
        for lock in Path(tempfile.gettempdir()).glob(f"{prefix}{'?' * 8}/lock"):
            _remove_if_abandoned(lock)
        with tempfile.TemporaryDirectory(prefix=prefix) as scratch, open(f"{scratch}/new", "wb") as file:
            with suppress(OSError):  # without locks, no other run removes it
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.rename(file.name, f"{scratch}/lock")  # so that nobody ever finds it unlocked
            yield Path(scratch)
    except OSError as error:
        raise StorageError(
            f"Cannot build shards in {os.environ.get('TMPDIR', 'the temporary folder')}: {error}. Set TMPDIR to a "
            "writable folder with room for two shards per worker, and run the command again."
        ) from None


def _remove_if_abandoned(lock: Path) -> None:
    with suppress(OSError):
        if lock.parent.lstat().st_uid == os.getuid():
            with lock.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)
