"""Job: restartable work that ends in one published version, and the files that it keeps under work/ until then.

Those files have no lasting format. Each is named work/TOPIC-JOB-NAME, where TOPIC is a hash of what the job changes.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ttsstream.errors import SettingsError
from ttsstream.format.manifest import Manifest
from ttsstream.writing import Store, file_sizes, key_of, sealed
from ttsstream_shard.build.results import Results, Task, TaskResult, read_sealed

WORK = "work"
ROWS = "the rows"  # the claim of every conversion and update. No column has this name
WORK_FILE = re.compile(rf"{WORK}/(?P<topic>[0-9a-f]{{16}})-(?P<job>[0-9a-f]{{16}})-[^/]+")


class Part(NamedTuple):
    """One of several runs that share a job's tasks."""

    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> "Part":
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
        if not match or int(match[2]) == 0 or int(match[1]) > int(match[2]):
            raise SettingsError(f"--part {text}: give I/N, with I from 0 to N-1 or from 1 to N, such as 0/4.")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def has(self, task: Task) -> bool:
        return task.number % self.of == self.number

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A version that is ready to be committed."""

    manifest: Manifest | None  # None if the job changes nothing
    files: Mapping[str, bytes | Path] = field(default_factory=dict)  # of the manifest, that are not stored yet
    rejected: bytes | None = None  # the new rejected.jsonl
    removed: Sequence[int] = ()  # the idx of rows of which nothing may stay under work/
    summary: Sequence[str] = ()  # for the user, after the line that names the version


class Job(ABC):
    """Tasks whose results make one version. runner.py does the rest: resuming, parts, --finalize and publishing.

    Attributes:
        id: A hash of everything that decides the results, but for the content of the files that tasks read.
        claims: What the job changes: the rows, or some columns. Jobs that share a claim are rivals, of which only one
            can be published.
        base: The version that was the latest when the job was planned.
    """

    resumes = True  # whether an earlier run's results may be used
    # A job that can follow other writers has this, which makes the same job on the latest version.
    plan_again: "Callable[[], Job] | None" = None

    def __init__(self, store: Store, id: str, claims: frozenset[str], base: str | None, tasks: Sequence[Task]) -> None:
        self.store, self.id, self.claims, self.base, self.tasks = store, id, claims, base, tasks
        self.topic = f"{key_of(*sorted(claims)):016x}"

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the JSON from which --finalize restores the job, without its sources or functions."""

    def check_results(self, kept: Results) -> list[Task]:
        """Return the tasks whose kept results still hold, or raise. It is asked before reuse, and at --finalize."""
        return list(kept)

    def run_tasks(self, tasks: Sequence[Task]) -> Generator[TaskResult, None, None]:
        """Yield the tasks' results in order. A job that --finalize has restored is never asked.

        A task stores its shards, and then its result as its `result_file`. One without any rows stores nothing, so that
        a run in which every row is rejected leaves no trace.
        """
        raise NotImplementedError

    @abstractmethod
    def draft_version(self, results: Results) -> Draft:
        """Make the version from the results of all tasks. Its bytes must not depend on which run made a result."""

    def work_file(self, name: str) -> str:
        return f"{WORK}/{self.topic}-{self.id}-{name}"

    def result_file(self, task: Task) -> str:
        return self.work_file(f"{task.name}.result")

    def download_results(self, results: Results) -> None:
        """Add to `results` the stored ones that are whole, and whose shards are still there."""
        found, sizes = self.store.sizes(WORK), file_sizes(self.store)
        for task in results:
            if self.result_file(task) in found and not results.path_of(task).exists():
                data = read_sealed(self.store, self.result_file(task))
                if data and TaskResult.decode(data).is_stored(sizes):
                    results.path_of(task).write_bytes(data)


class PartRecord(NamedTuple):
    """What a part leaves for --finalize. It is written when the part begins, and again when it is done."""

    file: str
    part: Part
    is_done: bool
    job: str
    claims: frozenset[str]
    base: str | None  # None for a job that follows other writers
    description: dict[str, Any]


def record_part(job: Job, part: Part, *, is_done: bool) -> None:
    """Store a part's record, as a list in the order of PartRecord's fields."""
    base = None if job.plan_again else job.base
    values = [part, is_done, job.id, sorted(job.claims), base, job.describe()]
    job.store.write(job.work_file(f"part-{part.number}-of-{part.of}.record"), sealed(json.dumps(values).encode()))


def read_part_records(store: Store) -> list[PartRecord]:
    """Return the records of all jobs' parts, in order. A damaged one is left out, so its part counts as missing."""
    records = []
    for name in store.sizes(WORK):
        data = read_sealed(store, name) if WORK_FILE.fullmatch(name) and name.endswith(".record") else None
        if data:
            part, is_done, job, claims, base, description = json.loads(data.partition(b"\n")[2])
            records.append(PartRecord(name, Part(*part), is_done, job, frozenset(claims), base, description))
    return sorted(records, key=lambda record: (record.part, record.file))


def list_work_files(store: Store) -> list[re.Match[str]]:
    """Return the files of all unfinished jobs, as matches of WORK_FILE."""
    return [match for name in store.sizes(WORK) if (match := WORK_FILE.fullmatch(name))]
