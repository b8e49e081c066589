"""A folder on a local disk or a network file system."""

import errno
import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from ttsstream.storage.backends.backend import Backend, Route
from ttsstream.storage.failures import UnconditionalError
from ttsstream.storage.retries import Attempts
from ttsstream.utils import pool
from ttsstream.utils.system import read_without_waiting

MISSING_OR_SLOW = (errno.EAGAIN, errno.ENOENT)
NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK, errno.EXDEV)


class Folder(Backend):
    is_local = True
    connections = 8
    fixes: ClassVar = {}
    default_fix = "Check the path, its permissions and the free space."
    _can_peek = True

    def read(self, name: str, start: int, end: int | None, attempts: Attempts, **options: Any) -> bytes:
        if end is not None:
            end = max(start, min(end, os.path.getsize(self.path_of(name))))  # Python allocates all that is asked for
        return super().read(name, start, end, attempts)

    def peek(self, name: str, ranges: Sequence[tuple[int, int]]) -> list[memoryview]:
        """Copy from Linux's page cache, which is quicker than asking a thread to."""
        parts: list[memoryview] = []
        if not self._can_peek:
            return parts
        try:
            file = os.open(self.path_of(name), os.O_RDONLY)
            try:
                room, at = pool.empty(sum([size for _, size in ranges])).data, 0
                readable = room.toreadonly()
                for start, size in ranges:
                    count = read_without_waiting(file, room[at : at + size], start)
                    parts.append(readable[at : at + count])
                    at += size
            finally:
                os.close(file)
        except OSError as error:
            self._can_peek = error.errno in MISSING_OR_SLOW  # network file systems cannot read without waiting
        return parts

    def write(self, name: str, content: bytes | Path, attempts: Attempts, **options: Any) -> None:
        target = Path(self.path_of(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
        try:
            if isinstance(content, Path):
                shutil.copyfile(content, temporary)
            else:
                temporary.write_bytes(content)
            with temporary.open("rb") as file:
                os.fsync(file.fileno())  # or a power cut could leave a manifest without its shards
            if options.get("mode") == "create":
                os.link(temporary, target)  # fails if the target exists, where a rename would not
            else:
                temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)

    def create(self, name: str, content: bytes, attempts: Attempts) -> None:
        try:
            self.write(name, content, attempts, mode="create")
        except OSError as error:
            if error.errno in NO_HARD_LINKS:
                raise UnconditionalError from None
            raise

    def route(self) -> Route:
        return Route("the file system, since the dataset is a folder")
