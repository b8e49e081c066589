"""What a conversion asks of its two kinds of work, and the kind that packs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ttsstream.cli.console import progress
from ttsstream.writing import Head, Store
from ttsstream_shard.corpus.rejections import Rejection, check_strict
from ttsstream_shard.corpus.rows import Row
from ttsstream_shard.pack.dry_run import dry_run
from ttsstream_shard.pack.plan import Request, Start, set_up
from ttsstream_shard.pack.prepare import Prepared, Resources, prepare_rows
from ttsstream_shard.pack.write import write_shard
from ttsstream_shard.versions.job import Job, stamp_of
from ttsstream_shard.workers import in_order

Input = TypeVar("Input")
MAX_ROWS_PER_TASK = 16
TASKS_PER_WORKER = 4


class Work(ABC, Generic[Input]):
    job: Job
    resources: Resources
    shards: dict[int, Input]  # what each one that is left to do is made from
    converted = 0.0  # seconds of audio, in this run

    @abstractmethod
    def stamp(self, shard: Input) -> str:
        """Return what changes with any file that it is made from."""

    @abstractmethod
    def make(self, pool: Executor, workers: int, strict: bool) -> Generator[bytes, None, None]:
        """Yield the receipts of `shards`, in their order."""

    @abstractmethod
    def dry_run(self, workers: int, strict: bool, max_rejected: float) -> Iterator[str]: ...


class Packing(Work[NDArray[np.intp]]):
    def __init__(
        self, request: Request, start: Start, store: Store, head: Head, scratch: Path, say: Callable[[str], None]
    ) -> None:
        self.job, self._corpus, self.shards = set_up(request, start, head, scratch, say)
        self.resources, self._store, self._scratch = start.resources, store, scratch

    def stamp(self, shard: NDArray[np.intp]) -> str:
        return stamp_of(self._rows_at(shard), self.resources.recipe)

    def _rows_at(self, positions: NDArray[np.intp]) -> list[Row]:
        return list(self._corpus.spool.read(self._corpus.table.take(positions)))

    def make(self, pool: Executor, workers: int, strict: bool) -> Generator[bytes, None, None]:
        with progress("Converting", sum(map(len, self.shards.values())), "rows") as advance:
            yield from in_order(self._writing(pool, workers, strict, advance), workers)

    def dry_run(self, workers: int, strict: bool, max_rejected: float) -> Iterator[str]:
        return dry_run(
            self.job,
            self.resources,
            self._corpus,
            self.shards,
            self._scratch,
            workers=workers,
            strict=strict,
            max_rejected=max_rejected,
        )

    def _writing(
        self, pool: Executor, workers: int, strict: bool, advance: Callable[[int], None]
    ) -> Iterator[Future[bytes]]:
        """All workers prepare one shard's rows at a time, so even a corpus of one shard keeps every core busy."""
        ahead, stamps, scratch = workers * TASKS_PER_WORKER, {}, self._scratch
        step = max(1, min(MAX_ROWS_PER_TASK, sum(map(len, self.shards.values())) // ahead))

        def tasks() -> Iterator[Future[list[Prepared | Rejection]]]:
            for number, positions in self.shards.items():
                rows = self._rows_at(positions)
                stamps[number] = stamp_of(
                    rows, self.resources.recipe
                )  # before reading, so that a later change is noticed
                for start in range(0, len(rows), step):
                    spool = scratch / f"{number}-{start}.spool"
                    yield pool.submit(prepare_rows, rows[start : start + step], self.resources, spool)

        prepared = in_order(tasks(), ahead)
        for number, positions in self.shards.items():
            results: list[Prepared | Rejection] = []
            for some in islice(prepared, -(-len(positions) // step)):
                check_strict([result for result in some if isinstance(result, Rejection)], strict)
                results += some
                advance(len(some))
            self.converted += sum(result.seconds for result in results if isinstance(result, Prepared))
            yield pool.submit(write_shard, self.job.id, number, stamps[number], results, self._store, scratch)
