"""Start-up time, resume time, memory and requests on made-up indexes.

python -m benchmarks.scale [PART ...] [--lengths TABLE.tsv] [--rows N]

By default it runs all of its parts:

- `rank`: one rank and its workers, on 1 and 10 million utterances.
- `node`: eight ranks that share the index of 40 million utterances, or of `--rows`, in packed shards. It needs 10 GB.
- `node-tars`: the same for samples in no order of length, as in others' tars.
- `requests`: the requests for each utterance, by how the data is stored and by what a batch holds.
- `writing`: the converter's memory at the sizes of `rank`. This is benchmarks.writing, which can be run by itself.
"""

import argparse
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from benchmarks import writing
from benchmarks.made_up import made_up_index, publish_made_up
from benchmarks.node import measure_node
from benchmarks.request_counts import measure_requests
from ttsstream import Storage, TTSDataset, TTSLoader
from ttsstream.data.open import open_snapshot
from ttsstream.data.selection import Selection
from ttsstream.data.view import View
from ttsstream.format.records import ranges_of
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.state import Position
from ttsstream.storage.store import Store

BASELINE, SIZES = 20_000, (1_000_000, 10_000_000)
BATCH_SIZE, TAKEN, READABLE = 32, 12, 32  # READABLE covers what the workers prefetch
PARTS = ("rank", "node", "node-tars", "requests", "writing")
WORKERS = ((0, None), (2, "fork"), (4, "fork"), (2, "spawn"), (4, "spawn"))


def build(folder: Path, lengths: NDArray[np.float64], count: int) -> tuple[int, float]:
    """Publish the dataset, and return the step at 90% of the epoch and the mean contiguous read."""
    index = made_up_index(np.random.default_rng(1).choice(lengths, count))
    publish_made_up(folder, index)
    source = open_snapshot(Store(folder))
    plan = Selection(View(source), "train").plan(PlanOptions(batch_size=BATCH_SIZE, max_frames=None))
    late = plan.steps * 9 // 10
    wanted = [batch for step in (0, late) for batch in islice(plan.batches(Position(step=step), 0), READABLE)]
    publish_made_up(folder, index, [idx for batch in wanted for idx in batch.records["idx"]])
    return late, count / sum(len(ranges_of(batch.records)) for batch in plan.batches(Position(), 0))


def loader_for(folder: Path, workers: int, start_method: str | None, **options: Any) -> TTSLoader:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores, on purpose
    data = TTSDataset(folder, batch_size=BATCH_SIZE, **options)
    return TTSLoader(data, num_workers=workers, multiprocessing_context=start_method)


def seconds_to_batch(folder: Path, step: int, workers: int, start_method: str | None) -> float:
    started = time.perf_counter()
    loader = loader_for(folder, workers, start_method)
    if step:
        loader.load_state_dict(loader.state_dict() | {"step": step})
    next(batches := iter(loader))
    seconds = time.perf_counter() - started
    del batches  # stopping the workers is not part of it
    return seconds


def steady_memory(folder: Path, workers: int, start_method: str | None) -> int:
    """Return the bytes of the rank and its workers. Batches in flight are kept small: their size is noise here."""
    small = {"storage": Storage(read_ahead_bytes=0), "overrides": {"prior.kind": "none"}}
    batches = iter(loader_for(folder, workers, start_method, **small))
    for _ in range(TAKEN):
        next(batches)
    time.sleep(2)  # until the workers have prefetched all that they will
    rank = psutil.Process()
    return sum(process.memory_full_info().pss for process in (rank, *rank.children(recursive=True)))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_rank(lengths: NDArray[np.float64]) -> None:
    baselines: dict[object, int] = {}
    for count in (BASELINE, *SIZES):
        with tempfile.TemporaryDirectory() as name:
            late, mean_run = in_new_process(build, Path(name), lengths, count)
            print(f"{count:,} utterances: {mean_run:.2f} in a contiguous read, on average")
            for setup in WORKERS:
                first, resumed = (in_new_process(seconds_to_batch, Path(name), step, *setup) for step in (0, late))
                memory = in_new_process(steady_memory, Path(name), *setup)
                extra = memory - baselines.setdefault(setup, memory)
                each = f", {extra / (count - BASELINE):.1f} B for each further utterance" if count > BASELINE else ""
                print(
                    f"  {setup[0]} workers {setup[1] or '':<6} first batch {first:.1f} s, "
                    f"resume at 90% {resumed:.1f} s, {memory / 1e6:,.0f} MB{each}",
                    flush=True,
                )


def parse_arguments(description: str, parts: Sequence[str]) -> argparse.Namespace:
    """Read the command line of a benchmark that has these parts, and that makes up a corpus from a table of lengths."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=parts, metavar="PART")
    parser.add_argument("--lengths", type=Path, default=Path("../shared/speech/ljspeech_lengths.tsv"))
    parser.add_argument("--rows", type=int, default=40_000_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"{min(unknown)} is no part. Choose among {', '.join(parts)}.")
    return arguments


def main() -> None:
    arguments = parse_arguments(__doc__, PARTS)
    for part in arguments.parts:
        if part == "writing":
            writing.main(SIZES)
        elif not arguments.lengths.exists():
            print(
                f"Skipped {part}: there is no {arguments.lengths}. Give --lengths a column of seconds, under a header."
            )
        else:
            measure_part(part, np.loadtxt(arguments.lengths, skiprows=1, usecols=0), arguments.rows)


def measure_part(part: str, lengths: NDArray[np.float64], rows: int) -> None:
    if part == "rank":
        measure_rank(lengths)
    elif part == "requests":
        measure_requests(lengths)
    else:
        with tempfile.TemporaryDirectory() as name:
            measure_node(Path(name), lengths, rows, is_grouped=part == "node")


if __name__ == "__main__":
    main()
