"""`--dry-run`: checks each row's text and its audio's header, and converts a few rows to time them."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ttsstream.cli.console import duration, progress, size
from ttsstream.errors import DataError
from ttsstream.recipe.load import changed
from ttsstream_shard.corpus.rows import Rejection, Row, Unusable, note
from ttsstream_shard.pack import report
from ttsstream_shard.pack.checks import duration_doubts
from ttsstream_shard.pack.prepare import Kit, Prepared, check_length, prepare_rows, read_words
from ttsstream_shard.pack.write import sample_of, stored_bytes
from ttsstream_shard.versions.job import Job
from ttsstream_shard.versions.publish import check_strict, listed
from ttsstream_shard.workers import in_order, worker_pool

ROWS_PER_TASK = 256
TIMED_ROWS = 16


def dry_run(
    job: Job, kit: Kit, shards: dict[int, list[Row]], scratch: Path, *, workers: int, strict: bool
) -> Iterator[str]:
    rows = sorted((row for own in shards.values() for row in own), key=lambda row: row.idx)
    rejections, notes, usable, seconds = list(job.rejections), dict(job.notes), [], 0.0
    with progress("Checking", len(rows), "rows") as advance, worker_pool(workers) as pool:
        tasks = (pool.submit(_check, rows[i : i + ROWS_PER_TASK], kit) for i in range(0, len(rows), ROWS_PER_TASK))
        for row, result in zip(rows, (each for some in in_order(tasks, 2 * workers) for each in some), strict=True):
            advance(1)
            if isinstance(result, Rejection):
                rejections.append(result)
                continue
            usable.append(row)
            seconds += result
            for doubt in duration_doubts(row, result):
                note(notes, doubt, row.where)
    check_strict(rejections, strict)
    if not usable and not job.updates:
        raise DataError(f"No row is usable. {listed(rejections)}")

    timed = sample_of(usable, TIMED_ROWS)
    prepare_rows(timed[:1], kit, scratch / "trial")  # loads what the first row needs
    started = time.perf_counter()
    samples = sum(r.entry["samples"] for r in prepare_rows(timed, kit, scratch / "trial") if isinstance(r, Prepared))
    pace = (time.perf_counter() - started) * kit.recipe.audio.sample_rate / max(samples, 1)
    total = len(usable) * stored_bytes(seconds / max(len(usable), 1), kit.recipe)
    lines = [
        "Dry run: nothing was written. Faults that only decoding shows were not looked for.",
        f"  utterances  {len(usable):,}, {duration(seconds)}",
        f"  speakers    {len(job.tables.speakers):,}",
        f"  size        about {size(total)} in {len(shards):,} shards",
        f"  time        about {duration(seconds * pace / workers)} with --workers {workers}, and the upload",
        f"  {listed(rejections)}",
    ]
    return iter([*lines, *report.note_lines(notes)])


def _check(rows: list[Row], kit: Kit) -> list[float | Rejection]:
    """Return each row's seconds, or why it is unusable."""
    recipe, results = kit.recipe, list[float | Rejection]()
    if recipe.text.phonemes == "ipa":  # too slow, and letters are about as many
        kit = replace(kit, recipe=changed(recipe, {"text.phonemes": "none"}, "--dry-run"), symbols=None)
    for row in rows:
        try:
            words, seconds = read_words(row, kit, row.origin.phonemized), row.origin.clips.seconds(row)
            check_length(row, round(seconds * recipe.audio.sample_rate), words, recipe)
            results.append(seconds)
        except Unusable as error:
            results.append(row.rejected(*error.args))
    return results
