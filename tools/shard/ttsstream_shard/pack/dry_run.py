"""`--dry-run`: checks each row's text and its audio's header, and converts a few rows to time them."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ttsstream.cli.console import duration, progress, size
from ttsstream.errors import InvalidRow
from ttsstream.writing import changed
from ttsstream_shard.corpus.rejections import Rejection, check_share, check_strict, failure, listed
from ttsstream_shard.corpus.rows import Row, note
from ttsstream_shard.gather import Corpus
from ttsstream_shard.pack import report
from ttsstream_shard.pack.checks import duration_warnings
from ttsstream_shard.pack.prepare import Prepared, Resources, check_length, prepare_rows, tokenize
from ttsstream_shard.pack.write import SAMPLE_ROWS, stored_bytes, stored_rate
from ttsstream_shard.rows import sample_rows
from ttsstream_shard.versions.job import Job
from ttsstream_shard.workers import in_order, worker_pool

ROWS_PER_TASK = 256
TIMED_ROWS = 16


def dry_run(
    job: Job,
    resources: Resources,
    corpus: Corpus,
    shards: dict[int, NDArray[np.intp]],
    scratch: Path,
    *,
    workers: int,
    strict: bool,
    max_rejected: float,
) -> Iterator[str]:
    rows = corpus.table.take(np.sort(np.concatenate([np.empty(0, int), *shards.values()])))
    rejections, notes, usable, seconds = list(job.rejections), dict(job.notes), np.zeros(len(rows), bool), 0.0
    with progress("Checking", len(rows), "rows") as advance, worker_pool(workers) as pool:
        tasks = (
            pool.submit(_check, list(corpus.spool.read(rows[i : i + ROWS_PER_TASK])), resources)
            for i in range(0, len(rows), ROWS_PER_TASK)
        )
        results = (each for some in in_order(tasks, 2 * workers) for each in some)
        for position, (row, result) in enumerate(zip(corpus.spool.read(rows), results, strict=True)):
            advance(1)
            if isinstance(result, Rejection):
                rejections.append(result)
                continue
            usable[position] = True
            seconds += result
            for warning in duration_warnings(row, result):
                note(notes, warning, row.where)
    check_strict(rejections, strict)
    if not usable.any() and not job.updates:
        raise failure("No row is usable.", rejections)
    check_share(rejections, job.listed, max_rejected)

    sample = list(corpus.spool.read(sample_rows(rows.filter(usable), SAMPLE_ROWS)))
    timed = sample[:TIMED_ROWS]
    prepare_rows(timed[:1], resources, scratch / "trial")  # loads what the first row needs
    started = time.perf_counter()
    trial = sum(
        each.seconds for each in prepare_rows(timed, resources, scratch / "trial") if isinstance(each, Prepared)
    )
    pace = (time.perf_counter() - started) / (trial or 1)
    total = int(usable.sum()) * stored_bytes(
        seconds / max(int(usable.sum()), 1), stored_rate(sample, resources.recipe), resources.recipe
    )
    lines = [
        "Dry run: nothing was written. Faults that only decoding shows were not looked for.",
        f"  utterances  {int(usable.sum()):,}, {duration(seconds)}",
        f"  speakers    {len(job.tables.speakers):,}",
        f"  size        about {size(total)} in {len(shards):,} shards",
        f"  time        about {duration(seconds * pace / workers)} with --workers {workers}, and the upload",
        *listed(rejections),
    ]
    return iter([*lines, *report.note_lines(notes)])


def _check(rows: list[Row], resources: Resources) -> list[float | Rejection]:
    """Return each row's seconds, or why it is unusable."""
    recipe, results = resources.recipe, list[float | Rejection]()
    if recipe.text.phonemes.startswith("ipa"):  # too slow, and letters are about as many
        resources = replace(resources, recipe=changed(recipe, {"text.phonemes": "none"}, "--dry-run"), symbols=None)
    for row in rows:
        try:
            tokenize(row, resources, row.origin.phonemized)
            seconds = row.origin.clips.seconds(row)
            check_length(row, round(seconds * recipe.audio.sample_rate), recipe)
            results.append(seconds)
        except InvalidRow as error:
            results.append(row.rejected(*error.args))
    return results
