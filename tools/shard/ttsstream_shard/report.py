"""What the converter shows: progress on stderr, and the summary."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ttsstream.cli.console import duration, size
from ttsstream.format.manifest import REJECTED, Manifest
from ttsstream.storage.store import Store
from ttsstream_shard.rows import Corpus

LOG_INTERVAL = 10  # seconds


@contextmanager
def progress(total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and a line now and then in a log."""
    console = Console(stderr=True)
    columns = TextColumn("Converting"), BarColumn(), MofNCompleteColumn(), TextColumn("ETA"), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total)
        logged = time.monotonic()

        def advance(rows: int) -> None:
            nonlocal logged
            bar.advance(task, rows)
            state = bar.tasks[0]
            if not console.is_terminal and (state.finished or time.monotonic() - logged > LOG_INTERVAL):
                logged = time.monotonic()
                left = "unknown" if state.time_remaining is None else timedelta(seconds=state.time_remaining)
                print(f"Converting: {state.completed:,.0f}/{total:,} rows, ETA {left}", file=sys.stderr, flush=True)

        yield advance


def summary(manifest: Manifest, corpus: Corpus, store: Store, elapsed: float, workers: int) -> Iterator[str]:
    splits = manifest.totals.splits
    utterances, seconds = sum(a.utterances for a in splits.values()), sum(a.seconds for a in splits.values())
    yield f"Published {store.url}, version {manifest.version}"
    by_split = ", ".join(f"{split} {amount.utterances:,}" for split, amount in splits.items())
    yield f"  utterances  {utterances:,} ({by_split}), {duration(seconds)}"
    yield f"  speakers    {len(manifest.tables.speakers):,}"
    yield f"  shards      {len(manifest.shards):,}, {size(sum(shard.bytes for shard in manifest.shards))}"
    yield f"  time        {duration(elapsed)} with --workers {workers}, {seconds / elapsed:,.0f}x real time"
    where = f", listed in {store.url_of(REJECTED)}" if corpus.rejections else ""
    yield f"  rejected    {len(corpus.rejections):,} of {corpus.listed:,} rows{where}"
    examples = {rejection.reason: rejection for rejection in reversed(corpus.rejections)}
    for reason, count in manifest.totals.rejected.items():
        example = examples[reason]
        yield f"    {count:,} {reason}, such as {example.list_path}:{example.line}: {example.detail}"
    places = defaultdict(list)
    for note in corpus.notes:
        places[note.topic].append(note.place)
    for topic, found in sorted(places.items()):
        yield f"  note        {len(found):,} {topic}, such as {found[0]}"
    measured = manifest.statistics
    unmeasured = [
        n for n in manifest.tables.speakers if n not in measured.speakers or not measured.speakers[n].f0.count
    ]
    if unmeasured and not measured.given:
        yield (
            f"  note        {len(unmeasured):,} speakers with no voiced frame in the train split get the whole "
            f"dataset's statistics, such as {unmeasured[0]}"
        )
