"""A conversion from end to end: prepare the rows, write the shards, publish."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ttsstream.errors import DataError, MissingFileError, SettingsError, StorageError
from ttsstream.format.manifest import LATEST, Manifest
from ttsstream.format.statistics import read_given_statistics
from ttsstream.plan.selection import check_names
from ttsstream.recipe.model import Recipe
from ttsstream.storage.store import Store
from ttsstream_shard.prepare import Prepared, prepare_rows
from ttsstream_shard.publish import name_tables, publish
from ttsstream_shard.rows import Corpus, Rejection, Row, encode_rejections
from ttsstream_shard.statistics import Tally
from ttsstream_shard.workers import in_order, worker_pool
from ttsstream_shard.write import Written, assign_shards, write_shard

MAX_ROWS_PER_TASK = 16
TASKS_PER_WORKER = 4


def refuse_existing(store: Store) -> None:
    try:
        store.read(LATEST)
    except MissingFileError:
        return
    raise SettingsError(
        f"{store.url} already holds a dataset. Choose another --out, or add --overwrite to publish a new version there."
    )


@dataclass(frozen=True, kw_only=True)
class Conversion:
    corpus: Corpus  # collects the rejections and the notes
    recipe: Recipe
    store: Store
    workers: int
    shard_size: int
    strict: bool
    overwrite: bool

    def run(self, advance: Callable[[int], None]) -> Manifest:
        """Convert and publish, calling `advance` with each number of rows done."""
        corpus, tables, tally = self.corpus, name_tables(self.corpus), Tally()
        check_names(self.recipe.select, tables)
        stats_file = self.recipe.speakers.stats
        given = read_given_statistics(stats_file, tables.speakers) if stats_file else None
        self._check_strict()
        try:
            with tempfile.TemporaryDirectory(prefix="ttsstream-") as scratch, worker_pool(self.workers) as pool:
                written = list(in_order(self._shards(pool, Path(scratch), tally, advance), self.workers))
        except OSError as error:
            raise StorageError(
                f"Cannot build shards in {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a writable folder with room for two shards per worker."
            ) from None
        corpus.rejections.sort(key=lambda rejection: (rejection.list_path, rejection.line))
        if not written:
            raise DataError(f"No row is usable, so nothing was published. {_listed(corpus.rejections)}")
        if not self.overwrite:
            refuse_existing(self.store)  # again: hours may have passed
        return publish(self.store, written, corpus, self.recipe, tables, tally.statistics(given))

    def _shards(
        self, pool: Executor, scratch: Path, tally: Tally, advance: Callable[[int], None]
    ) -> Iterator[Future[Written]]:
        """All workers prepare one shard's rows at a time, so even a corpus of one shard keeps every core busy."""
        shards = assign_shards(self.corpus.rows, self.recipe, self.shard_size)
        ahead = self.workers * TASKS_PER_WORKER
        step = max(1, min(MAX_ROWS_PER_TASK, len(self.corpus.rows) // ahead))

        def tasks(rows: list[Row]) -> list[list[Row]]:
            return [rows[start : start + step] for start in range(0, len(rows), step)]

        prepared = in_order(
            (
                pool.submit(prepare_rows, task, self.recipe, scratch / f"{task[0].idx}.spool")
                for rows in shards.values()
                for task in tasks(rows)
            ),
            ahead,
        )
        for number, rows in shards.items():
            samples: list[Prepared] = []
            for results in islice(prepared, len(tasks(rows))):
                for result in results:
                    if isinstance(result, Rejection):
                        self.corpus.rejections.append(result)
                    else:
                        samples.append(result)
                        self.corpus.notes.extend(result.notes)
                        tally.add((result.row.speaker, result.row.emotion), result.row.split, result.sums)
                self._check_strict()
                advance(len(results))
            if samples:
                yield pool.submit(write_shard, number, samples, self.store, scratch)

    def _check_strict(self) -> None:
        if self.strict and self.corpus.rejections:
            raise DataError(
                f"--strict stopped at a bad row, and nothing was published. {_listed(self.corpus.rejections)}"
            )


def _listed(rejections: list[Rejection], limit: int = 10) -> str:
    counts = ", ".join(f"{count:,} {reason}" for reason, count in Counter(r.reason for r in rejections).most_common())
    lines = [f"Rejected: {counts}.", *map(str, rejections[:limit])]
    if len(rejections) > limit:  # not under --out, where it would replace a published version's file
        with tempfile.NamedTemporaryFile(prefix="rejected-", suffix=".jsonl", delete=False) as file:
            file.write(encode_rejections(rejections))
        lines.append(f"and {len(rejections) - limit:,} more; all are in {file.name}")
    return "\n  ".join(lines)
