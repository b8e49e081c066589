"""Opens the cache's LMDB files with care: LMDB trusts them, and kills a process that reads damaged ones.

They hold audio and text, so they lie in a folder under `cache_dir` that no other user may enter.
"""

import fcntl
import os
import signal
import stat
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import lmdb

DATA_FILE, LOCK_FILE = "data.mdb", "lock.mdb"
MAX_READERS, LOCK_FILE_BYTES = 1000, 2**16  # a process has one reader at a time, which takes 64 bytes
DAMAGE = (lmdb.CorruptedError, lmdb.InvalidError, lmdb.PageNotFoundError, lmdb.PanicError, lmdb.VersionMismatchError)
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# A compacting copy visits every page, and checks that the used and the free ones add up. The cursor reads every entry.
WALK = """
import sys
sys.path[:] = sys.argv[2:]
import lmdb
database = lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=False)
database.copyfd(1, compact=True)
for key, value in database.begin(buffers=True).cursor():
    bytes(value[-1:])
"""
NAME = "ttsstream.lmdb"  # of our own, because a damaged database is deleted, and that must never hit a user's
FOLDER_MODE, FILE_MODE = 0o700, 0o600
RIGHTS_OF_OTHERS = 0o077


class Database:
    """One process's handle. Opening raises one of DAMAGE for a damaged file, after deleting it."""

    def __init__(self, cache_dir: Path, capacity: int) -> None:
        folder = make_private_folder(cache_dir)
        self._data, self._stamp = folder / DATA_FILE, folder / "stamp"
        with (folder / "opening").open("a") as opening, ExitStack() as stack:
            fcntl.flock(opening, fcntl.LOCK_EX)  # openers that race can fail, or delete each other's new files
            users = stack.enter_context((folder / "users").open("a"))
            try:
                with suppress(BlockingIOError):
                    fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._check_at_rest()
                fcntl.flock(users, fcntl.LOCK_SH)
                self._prepare_lock(folder / LOCK_FILE)
                self.handle = lmdb.open(
                    str(folder), capacity, mode=FILE_MODE, sync=False, max_readers=MAX_READERS, max_spare_txns=0
                )
                stack.callback(self.handle.close)
                self._inode = self._data.stat().st_ino
                if not self.is_whole():
                    raise lmdb.CorruptedError("its file is cut short")
            except DAMAGE:
                self._data.unlink(missing_ok=True)
                raise
            self.handle.reader_check()  # frees the slots of killed workers
            self._held = stack.pop_all()

    def is_whole(self) -> bool:
        """Tell whether the open file is still in its place, and has all the pages that it refers to."""
        page = os.sysconf("SC_PAGE_SIZE")
        with suppress(FileNotFoundError):
            if (file := self._data.stat()).st_ino == self._inode and file.st_size >= 2 * page:  # they name the last
                needed: int = (self.handle.info()["last_pgno"] + 1) * page
                return self._data.stat().st_size >= needed  # anew, because another process may just have added pages
        return False

    def close(self, *, delete: bool = False) -> None:
        with self._held, suppress(OSError):
            if delete and self._data.stat().st_ino == self._inode:
                self._data.unlink()
            elif self.is_whole():
                self._stamp.write_text(self._state())

    def _state(self) -> str:
        file = self._data.stat()
        return f"{file.st_ino} {file.st_size} {file.st_mtime_ns} {BOOT_ID.exists() and BOOT_ID.read_text()}"

    def _check_at_rest(self) -> None:
        """Walk through a file that is not as its last user left it: after a kill, a power cut or a stranger's write."""
        if not self._data.exists() or (self._stamp.exists() and self._stamp.read_text("latin-1") == self._state()):
            return
        walk = [sys.executable, "-c", WALK, str(self._data), *sys.path]  # a process of its own, which damage may kill
        code = subprocess.run(walk, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
        if code > 0 or -code in CRASHES:
            raise lmdb.CorruptedError("LMDB cannot walk through its file")
        if code:  # Ctrl-C or a scheduler's signal, which says nothing of the file
            raise InterruptedError(f"its check was stopped by signal {-code}")

    def _prepare_lock(self, path: Path) -> None:
        if not self._data.exists():
            path.unlink(missing_ok=True)  # it belongs to a file that was deleted, which others may still have open
        with path.open("ab") as file:  # LMDB's own would be sparse, which on a full disk means a SIGBUS
            file.write(bytes(max(0, LOCK_FILE_BYTES - file.tell())))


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
