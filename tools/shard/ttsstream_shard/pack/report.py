"""What the converter shows when it is done."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from ttsstream.cli.console import duration, size
from ttsstream.format.manifest import REJECTED
from ttsstream.format.statistics import Measured
from ttsstream.writing import Store
from ttsstream_shard.corpus.rejections import Rejection, listed
from ttsstream_shard.corpus.rows import Notes
from ttsstream_shard.versions.job import summary_in
from ttsstream_shard.versions.publish import Outcome

WIDE_LEVELS = 15  # dB


@dataclass
class Clock:
    workers: int
    started: float = field(default_factory=time.monotonic)
    converted: float = 0  # seconds of audio, in this run


def summary(outcome: Outcome, store: Store, clock: Clock | None, receipts: Iterable[bytes]) -> Iterator[str]:
    manifest, rejections = outcome.manifest, outcome.rejections
    if not outcome.changed:
        yield f"Nothing has changed: {store.url} stays at version {manifest.version}"
        yield from listed(rejections) if rejections else []
        yield from note_lines(outcome.notes)
        return
    splits = manifest.totals.splits
    utterances, seconds = sum(a.utterances for a in splits.values()), sum(a.seconds for a in splits.values())
    yield f"Published {store.url}, version {manifest.version}"
    by_split = ", ".join(f"{split} {amount.utterances:,}" for split, amount in splits.items())
    yield f"  utterances  {utterances:,} ({by_split}), {duration(seconds)}"
    yield f"  speakers    {len(manifest.tables.speakers):,}"
    yield f"  shards      {len(manifest.shards):,}, {size(sum(shard.bytes for shard in manifest.shards))}"
    if manifest.sources:
        yield f"  in place    {size(sum(file.bytes for file in manifest.files()))} were written beside those"
    if manifest.rates:
        rates = ", ".join(f"{rate:,}" for rate in manifest.rates)
        line = f"  rates       {rates} Hz; it loads at {manifest.recipe.audio.sample_rate:,}"
        if not manifest.sources and manifest.rates != (manifest.recipe.audio.sample_rate,):
            line += " (your model's --config resamples now, which makes loading faster)"
        yield line
    yield from _level_lines(receipts)
    if clock:
        elapsed = time.monotonic() - clock.started
        speed = clock.converted / elapsed
        yield f"  time        {duration(elapsed)} with --workers {clock.workers}, {speed:,.0f}x real time"
    where = f", listed in {store.url_of(REJECTED)}" if rejections else ""
    yield f"  rejected    {len(rejections):,} of {manifest.totals.rows:,} rows{where}"
    yield from _reason_lines(rejections)
    yield from note_lines(outcome.notes)
    measured = manifest.statistics
    rows = measured.speakers.rows_of(manifest.tables.speakers)
    voiced_frames = np.append(measured.speakers.array[:, Measured.columns().index("f0_count")], 0)[rows]
    unmeasured = list(compress(manifest.tables.speakers, voiced_frames == 0))
    if unmeasured and not measured.given and manifest.recipe.f0.track:
        yield (
            f"  warning     {len(unmeasured):,} speakers with no voiced frame in the train split get the whole "
            f"dataset's statistics, such as {unmeasured[0]}"
        )


def note_lines(notes: Notes) -> Iterator[str]:
    for topic, (count, first) in sorted(notes.items()):
        yield f"  warning     {count:,} {topic}, such as {first}"


def _level_lines(receipts: Iterable[bytes]) -> Iterator[str]:
    counts: Counter[int] = Counter()
    for receipt in receipts:
        counts.update(summary_in(receipt).levels)
    if levels := sorted(counts):
        below = np.cumsum([counts[level] for level in levels])
        low, middle, high = (levels[np.searchsorted(below, share * below[-1])] for share in (0.05, 0.5, 0.95))
        cure = " (--set audio.rms_db=-23 evens them out)" * (high - low > WIDE_LEVELS)
        spread = f"nine clips in ten from {low} to {high}, all from {levels[0]} to {levels[-1]}"
        yield f"  levels      {middle} dBFS RMS; {spread}{cure}"


def _reason_lines(rejections: Sequence[Rejection]) -> Iterator[str]:
    examples = {rejection.reason: rejection for rejection in reversed(rejections)}
    for reason, count in sorted(Counter(rejection.reason for rejection in rejections).items()):
        example = examples[reason]
        yield f"    {count:,} {reason}, such as {example.list_path}:{example.line}: {example.detail}"
