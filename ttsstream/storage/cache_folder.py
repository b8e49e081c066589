"""The folder under `cache_dir` that holds one user's cache. It has audio and text, so nobody else may enter it."""

import os
import stat
from contextlib import suppress
from pathlib import Path

NAME = "ttsstream.lmdb"  # of our own, because a damaged database is deleted, and that must never hit a user's
FOLDER_MODE, FILE_MODE = 0o700, 0o600
RIGHTS_OF_OTHERS = 0o077


def choose_folder(cache_dir: Path) -> Path:
    """Return the usual folder, or one with this user's id in its name if the usual one is somebody else's."""
    usual = cache_dir / NAME
    if os.path.lexists(usual) and not _is_own_folder(usual):
        return cache_dir / f"ttsstream-{os.geteuid()}.lmdb"
    return usual


def make_private_folder(cache_dir: Path) -> Path:
    """Return this user's folder, after making it or closing it to others. Raise an OSError if neither is possible."""
    cache_dir.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):  # before choosing, since another user may be making it just now
        (cache_dir / NAME).mkdir(FOLDER_MODE)
    folder = choose_folder(cache_dir)
    folder.mkdir(FOLDER_MODE, exist_ok=True)
    if not _is_own_folder(folder):
        raise PermissionError(f"{folder.name} belongs to another user, or is a link")
    if folder.stat().st_mode & RIGHTS_OF_OTHERS:
        _close_to_others(folder)
    return folder


def _is_own_folder(path: Path) -> bool:
    status = path.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def _close_to_others(folder: Path) -> None:
    folder.chmod(FOLDER_MODE)
    if folder.stat().st_mode & RIGHTS_OF_OTHERS:
        raise PermissionError("its file system cannot keep other users out")
    for file in folder.iterdir():
        with suppress(FileNotFoundError):  # another worker is doing the same
            status = file.lstat()
            if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and status.st_nlink == 1:
                file.chmod(FILE_MODE)
            else:
                file.unlink()  # through a link, or a file of their own, others could go on reading
