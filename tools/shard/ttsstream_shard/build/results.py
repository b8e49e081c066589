"""Tasks and their results. A stored result lets a later run, or --finalize, do without the task."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ttsstream.errors import MissingFileError
from ttsstream.format.files import Shard
from ttsstream.format.sidecars import SUMS_SCHEMA
from ttsstream.writing import Store, is_sealed, sealed

COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class Task(NamedTuple):
    """One unit of a job, which is either done wholly or done again."""

    number: int  # part I of N has the tasks whose number is I modulo N
    name: str  # unique in its job


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """What one task has made."""

    rows: pa.Table  # one for each utterance, with its `idx`
    stamp: str = ""  # changes with the files that the task has read
    shard: Shard | None = None  # in which the rows' samples lie
    sidecars: tuple[Shard, ...] = ()
    sums: pa.Table = field(default_factory=SUMS_SCHEMA.empty_table)  # of a task that derives statistics
    facts: dict[str, Any] = field(default_factory=dict)  # JSON that only its own kind of job reads

    def is_stored(self, sizes: Mapping[str, int]) -> bool:
        """Tell whether the shards that it has written are among these files of the store."""
        shards = [shard for shard in (self.shard, *self.sidecars) if shard and shard.source is None]
        return all(sizes.get(shard.name) == shard.bytes for shard in shards)

    def encode(self) -> bytes:
        """Return a line with a checksum, a line of JSON, and the two tables as Arrow streams."""
        sink = pa.BufferOutputStream()
        for table in (self.rows, self.sums):
            with pa.ipc.new_stream(sink, table.schema, options=COMPRESSED) as writer:
                writer.write_table(table)
        header = {
            "stamp": self.stamp,
            "shard": self.shard.model_dump() if self.shard else None,
            "sidecars": [shard.model_dump() for shard in self.sidecars],
            "facts": self.facts,
        }
        return sealed(json.dumps(header).encode() + b"\n" + sink.getvalue().to_pybytes())

    @classmethod
    def decode(cls, data: bytes) -> "TaskResult":
        _, line, tables = data.split(b"\n", 2)
        header, source = json.loads(line), pa.BufferReader(tables)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return cls(
            rows=pa.ipc.open_stream(source, options=options).read_all(),
            sums=pa.ipc.open_stream(source, options=options).read_all(),
            stamp=header["stamp"],
            shard=Shard.model_validate(header["shard"]) if header["shard"] else None,
            sidecars=tuple(map(Shard.model_validate, header["sidecars"])),
            facts=header["facts"],
        )


class Results(Mapping[Task, TaskResult]):
    """The results of some tasks. They lie in a local folder and are read one at a time, since they hold all text."""

    def __init__(self, folder: Path, tasks: Iterable[Task]) -> None:
        self.folder, self._tasks = folder, list(tasks)

    def __getitem__(self, task: Task) -> TaskResult:
        return TaskResult.decode(self.path_of(task).read_bytes())

    def __iter__(self) -> Iterator[Task]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def select(self, tasks: Iterable[Task]) -> "Results":
        return Results(self.folder, tasks)

    def select_present(self) -> "Results":
        """Return the results of the tasks that have one so far."""
        return self.select(task for task in self if self.path_of(task).exists())

    def save(self, task: Task, result: TaskResult) -> None:
        self.path_of(task).write_bytes(result.encode())

    def path_of(self, task: Task) -> Path:
        return self.folder / f"{task.name}.result"


def read_sealed(store: Store, name: str) -> bytes | None:
    """Return a file of work/, or None if it is missing or damaged."""
    try:
        data = store.read_checked(name, 0, None, is_sealed)
    except MissingFileError:
        return None
    return data if is_sealed(data) else None
