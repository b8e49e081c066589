"""`--dry-run` of packing: checks each row's text and its audio's header, and converts a few rows to time them."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from ttsstream.cli.console import duration, progress, size
from ttsstream.errors import InvalidRow, counted
from ttsstream.format.sample import encode_sample
from ttsstream.writing import changed, storable_rate
from ttsstream_shard.build import report
from ttsstream_shard.build.prepare import (
    Prepared,
    Resources,
    check_length,
    find_duration_warnings,
    prepare,
    prepare_rows,
    tokenize,
)
from ttsstream_shard.build.record import ConversionRecord, Findings
from ttsstream_shard.build.settings import ConversionSettings
from ttsstream_shard.corpus.rejections import Rejection, check_share, check_strict, failure, listed
from ttsstream_shard.corpus.rows import Row, note
from ttsstream_shard.rows import RowSpool, sample_rows
from ttsstream_shard.workers import in_order, worker_pool

SAMPLE_ROWS = 256  # whose headers an estimate reads
ROWS_PER_CALL = 256
TIMED_ROWS = 16
BYTES_PER_SAMPLE = {"wav": 2.0, "flac": 1.2, "source": 1.2}  # the last for clips that become FLAC
TAR_OVERHEAD = 4096  # four headers, their padding, the text and the JSON


def dry_run_packing(
    settings: ConversionSettings, record: ConversionRecord, spool: RowSpool, rows: pa.Table, shards: int
) -> list[str]:
    """Return the summary of what packing these rows into so many shards would give."""
    request, resources, findings = settings.request, settings.resources, Findings()
    findings.add(record.findings)
    is_usable, seconds = np.zeros(len(rows), bool), 0.0
    with progress("Checking", len(rows), "rows") as advance, worker_pool(request.workers) as pool:
        batches = (
            list(spool.read(rows[start : start + ROWS_PER_CALL])) for start in range(0, len(rows), ROWS_PER_CALL)
        )
        checked = in_order((pool.submit(_check_rows, batch, resources) for batch in batches), 2 * request.workers)
        for position, (row, outcome) in enumerate(zip(spool.read(rows), chain.from_iterable(checked), strict=True)):
            advance(1)
            if isinstance(outcome, Rejection):
                findings.rejections.append(outcome)
                continue
            is_usable[position] = True
            seconds += outcome
            for warning in find_duration_warnings(row, outcome):
                note(findings.notes, warning, row.where)
    usable = int(is_usable.sum())
    check_strict(findings.rejections, request.strict)
    if not usable and not record.updates:
        raise failure("No row is usable.", findings.rejections)
    check_share(findings.rejections, record.listed, request.max_rejected)

    sample = list(spool.read(sample_rows(rows.filter(is_usable), SAMPLE_ROWS)))
    pace = _measure_pace(sample[:TIMED_ROWS], resources, settings.scratch / "trial")
    total = usable * estimate_bytes(seconds / max(usable, 1), sample, resources)
    return [
        "Dry run: nothing was written. Only the audio headers were checked, so a conversion may find more bad rows.",
        f"  utterances  {usable:,}, {duration(seconds) if resources.has_durations else report.NO_DURATIONS}",
        f"  speakers    {len(record.tables.speakers):,}",
        f"  size        about {size(total)} in {counted(shards, 'shard')}",
        f"  time        about {duration(seconds * pace / request.workers)} with --workers {request.workers}, "
        "plus the upload",
        *listed(findings.rejections),
        *report.describe_notes(findings.notes),
    ]


def estimate_bytes(seconds: float, sample: list[Row], resources: Resources) -> float:
    """Estimate the stored size of a clip of this length. Clips that keep their rates have the mean of the sample's."""
    if not resources.has_audio:
        return _measure_sample_bytes(sample[:TIMED_ROWS], resources)
    recipe, rates = resources.recipe, []
    if recipe.audio.own_rates:
        for row in sample:
            with suppress(InvalidRow):
                rates.append(storable_rate(row.origin.clips.sample_rate(row)))
    rate = sum(rates) / len(rates) if rates else recipe.audio.sample_rate
    frames = recipe.frames(seconds * recipe.audio.sample_rate)
    audio_bytes = seconds * rate * BYTES_PER_SAMPLE[recipe.audio.codec]
    if recipe.audio.codec == "source":
        audio_bytes = seconds * _measure_bytes_per_second(sample[:TIMED_ROWS]) or audio_bytes
    return float(audio_bytes + 8 * frames + TAR_OVERHEAD)


def _measure_sample_bytes(rows: list[Row], resources: Resources) -> float:
    """Return the mean stored size of these rows without audio."""
    sizes = []
    for row in rows:
        with suppress(InvalidRow):
            sizes.append(len(encode_sample(prepare(row, resources)[0])))
    return sum(sizes) / len(sizes) if sizes else TAR_OVERHEAD


def _measure_bytes_per_second(rows: list[Row]) -> float:
    """Return what a second of audio takes in these rows' own files, or 0 if none is a whole file."""
    size, seconds = 0, 0.0
    for row in rows:
        with suppress(InvalidRow):
            recording = row.origin.clips.read(row)
            if file := recording.stored[0].file if recording.stored else recording.file:
                size, seconds = size + len(file.content), seconds + len(recording.audio) / recording.sample_rate
    return size / seconds if seconds else 0


def _measure_pace(rows: list[Row], resources: Resources, spool: Path) -> float:
    """Return the seconds that preparing one second of audio takes. Raise if the rows' columns would be refused."""
    prepare_rows(rows[:1], resources, spool)  # loads what the first row needs
    started = time.perf_counter()
    samples = [each for each in prepare_rows(rows, resources, spool) if isinstance(each, Prepared)]
    elapsed = time.perf_counter() - started
    findings = Findings()
    for sample in samples:
        findings.add_sample(sample)
    return elapsed / (sum(sample.seconds for sample in samples) or 1)


def _check_rows(rows: list[Row], resources: Resources) -> list[float | Rejection]:
    """Return each row's seconds, or why it is unusable."""
    recipe, outcomes = resources.recipe, list[float | Rejection]()
    if recipe.text.phonemes.startswith("ipa"):  # too slow, and letters are about as many
        resources = replace(resources, recipe=changed(recipe, {"text.phonemes": "none"}, "--dry-run"), symbols=None)
    for row in rows:
        try:
            outcomes.append(_check_row(row, resources))
        except InvalidRow as error:
            outcomes.append(row.rejected(*error.args))
    return outcomes


def _check_row(row: Row, resources: Resources) -> float:
    """Return a row's seconds, or raise InvalidRow."""
    if not resources.has_audio:  # its arrays tell the length, and nothing needs decoding
        return prepare(row, resources)[1].seconds
    tokenize(row, resources, row.origin.phonemized)
    seconds = row.origin.clips.seconds(row)
    check_length(row, round(seconds * resources.recipe.audio.sample_rate), resources.recipe)
    return seconds
