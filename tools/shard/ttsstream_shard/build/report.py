"""The summary that a conversion shows when it is done."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from ttsstream.cli.console import duration, size
from ttsstream.errors import counted
from ttsstream.format.manifest import REJECTED, Manifest
from ttsstream.format.measures import MEASURES
from ttsstream.format.statistics import Measured
from ttsstream.writing import Store
from ttsstream_shard.build.record import Findings
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes
from ttsstream_shard.update import Changes

WIDE_LEVELS = 15  # dB
NO_DURATIONS = "without durations (--frame-rate NAME=HZ gives them)"


@dataclass
class Clock:
    """Times a run."""

    workers: int
    started: float = field(default_factory=time.monotonic)
    converted: float = 0  # seconds of audio, in this run


def describe_version(
    manifest: Manifest, speakers: int, changes: Changes, findings: Findings, store: Store, clock: Clock | None
) -> Iterator[str]:
    """Yield the lines that follow the name of a new version, in which so many `speakers` have rows."""
    splits = manifest.totals.splits
    by_split = ", ".join(f"{split} {amount.utterances:,}" for split, amount in splits.items())
    seconds = sum(amount.seconds for amount in splits.values())
    length = duration(seconds) if manifest.has_durations else NO_DURATIONS
    yield f"  utterances  {manifest.utterances:,} ({by_split}), {length}"
    yield f"  speakers    {speakers:,}"
    yield f"  shards      {len(manifest.shards):,}, {size(sum(shard.bytes for shard in manifest.shards))}"
    if manifest.sources:
        written = sum(file.bytes for file in manifest.files())
        yield f"  in place    the shards stay where they are, and the index takes {size(written)}"
    yield from _describe_rates(manifest)
    if "updates" not in manifest.provenance:  # an update has measured only the clips that it converted
        yield from _describe_levels(findings.levels)
    yield from _describe_measures(manifest, store)
    if clock:
        elapsed = time.monotonic() - clock.started
        speed = f", {clock.converted / elapsed:,.0f}x real time" if manifest.has_audio and clock.converted else ""
        yield f"  time        {duration(elapsed)} with --workers {clock.workers}{speed}"
    yield from _describe_changes(changes, manifest, store)
    where = f", listed in {store.url_of(REJECTED)}" if findings.rejections else ""
    rejected = len(findings.rejections)
    yield f"  rejected    {rejected:,} of {counted(rejected + manifest.utterances, 'row')}{where}"
    yield from _describe_reasons(findings.rejections)
    yield from describe_notes(findings.notes)
    yield from _describe_empty_splits(manifest)
    yield from _describe_unmeasured_speakers(manifest)


def describe_notes(notes: Notes) -> Iterator[str]:
    for topic, (count, first) in sorted(notes.items()):
        yield _warn(topic, count, first)


def _warn(topic: str, count: int, first: str) -> str:
    """Return a warning's line. The count follows the topic, so that one wording serves for one case and for many."""
    cases = f"1 case: {first}" if count == 1 else f"{count:,} cases, such as {first}"
    return f"  warning     {topic}; {cases}"


def describe_new_texts(keys: Sequence[str]) -> Iterator[str]:
    """Tell of the stored rows whose sources list another text, since an old list may so undo a newer one."""
    if keys:
        rows = counted(len(keys), "stored row gets", "stored rows get")
        yield f"  new texts   {rows} a different text from the sources, such as {keys[0]}"


def _describe_changes(changes: Changes, manifest: Manifest, store: Store) -> Iterator[str]:
    for split, count in sorted(Counter(changes.new_splits.values()).items()):
        rows = counted(count, "row")
        yield f"  moved       {rows} to {split}. A model may have trained on that data in an earlier version"
    if changes.corrected:
        yield f"  corrected   {counted(len(changes.corrected), 'row')}"
    if changes.removed:
        yield (
            f"  removed     {counted(len(changes.removed), 'row')}. Earlier versions keep that data until you run: "
            f"ttsstream prune {shlex.quote(store.url)} --keep 1"
        )
        if manifest.sources:
            yield "  warning     the tars still hold the removed audio and text, because ttsstream never changes them"


def _describe_rates(manifest: Manifest) -> Iterator[str]:
    if manifest.rates:
        rates = ", ".join(f"{rate:,}" for rate in manifest.rates)
        line = f"  rates       {rates} Hz; the loader delivers {manifest.recipe.audio.sample_rate:,} Hz"
        if (
            not manifest.sources
            and manifest.recipe.audio.codec != "source"
            and manifest.rates != (manifest.recipe.audio.sample_rate,)
        ):
            line += " (convert with your model's --config to resample only once, which makes loading faster)"
        yield line


def _describe_levels(counts: Counter[int]) -> Iterator[str]:
    if levels := sorted(counts):
        below = np.cumsum([counts[level] for level in levels])
        low, middle, high = (levels[np.searchsorted(below, share * below[-1])] for share in (0.05, 0.5, 0.95))
        line = f"  loudness    median {middle} dBFS RMS; 90% of the clips from {low} to {high}"
        line += f", all from {levels[0]} to {levels[-1]}"
        if high - low > WIDE_LEVELS:
            line += " (--set audio.rms_db=-23 makes them equally loud)"
        yield line


def _describe_measures(manifest: Manifest, store: Store) -> Iterator[str]:
    url = shlex.quote(store.url)
    if MEASURES in manifest.columns:
        yield f"  measures    stored. To find bad clips, run: ttsstream check {url}"
    elif manifest.has_audio:
        yield f"  measures    none. To find bad clips, add them: ttsstream-shard --out {url} --derive measures"


def _describe_reasons(rejections: Sequence[Rejection]) -> Iterator[str]:
    examples = {rejection.reason: rejection for rejection in reversed(rejections)}
    for reason, count in sorted(Counter(rejection.reason for rejection in rejections).items()):
        example, link = examples[reason], "at" if count == 1 else "such as"
        yield f"    {count:,} {reason}, {link} {example.list_path}:{example.line}: {example.detail}"


def _describe_empty_splits(manifest: Manifest) -> Iterator[str]:
    """Warn where a fraction, which is drawn row by row, has held out no row of a small corpus."""
    for split, share in manifest.provenance.get("held_out", {}).items():
        if share and split not in manifest.totals.splits:
            yield (
                f"  warning     the fraction {share:g} has drawn no row, so there is no {split} split. "
                f"To choose its clips, list them in a file and run again with --update --{split} FILE"
            )


def _describe_unmeasured_speakers(manifest: Manifest) -> Iterator[str]:
    measured = manifest.statistics
    rows = measured.speakers.rows_of(manifest.tables.speakers)
    voiced_frames = np.append(measured.speakers.array[:, Measured.columns().index("f0_count")], 0)[rows]
    unmeasured = list(compress(manifest.tables.speakers, voiced_frames == 0))
    if unmeasured and not measured.given and manifest.recipe.f0.track:
        topic = "speakers without voiced clips in the train split get the whole dataset's pitch statistics"
        yield _warn(topic, len(unmeasured), unmeasured[0])
