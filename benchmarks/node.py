"""What the ranks of one node pay for a large index: time to the first batch, and memory. `benchmarks.scale` runs it.

Each rank is a process that has loaded a small dataset before, so imports and kernels are in no figure. The ranks start
one after another, which keeps the times right on a machine with fewer cores than ranks.
"""

import multiprocessing
import os
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

from benchmarks.made_up import RECIPE, made_up_index, publish_made_up
from ttsstream import Storage, TTSDataset, TTSLoader
from ttsstream.plan.buckets import Population
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.state import Position
from ttsstream.utils.system import release_freed_memory

BASELINE, BATCH_SIZE, TAKEN = 20_000, 32, 2
_loops: list[Iterator[Any]] = []  # in a rank's process: its loop, which stays open


class Role(NamedTuple):
    """How one rank loads."""

    name: str
    workers: int = 0
    start_method: str | None = None
    resumes: bool = False  # at 90% of the epoch


ROLES = (
    Role("builds the index"),
    Role("a later rank"),
    Role("a later rank"),
    Role("a later rank"),
    Role("resumes at 90%", resumes=True),
    Role("resumes at 90%", resumes=True),
    Role("2 forked workers", 2, "fork"),
    Role("2 spawned workers", 2, "spawn"),
)


def publish(folder: Path, lengths: NDArray[np.float64], count: int, is_grouped: bool) -> None:
    """Publish a made-up dataset, with the samples that the ranks will read."""
    index = made_up_index(np.random.default_rng(1).choice(lengths, count), is_grouped=is_grouped)
    options = PlanOptions(batch_size=BATCH_SIZE, max_frames=None, world_size=len(ROLES))
    plan, wanted = Plan(Population(index, RECIPE, None), options), list[int]()
    for rank, role in enumerate(ROLES):
        start = Position(step=plan.steps * 9 // 10 if role.resumes else 0)
        for batch in islice(plan.batches(start, rank), TAKEN + 2 + 3 * role.workers):  # with what is prefetched
            wanted += batch.records["idx"].tolist()
    publish_made_up(folder, index, wanted)


def start_rank(folder: Path, rank: int) -> tuple[float, float]:
    """Open a dataset, and leave a loop open. Return the seconds to the first batch, and those of the rank's own CPU."""
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores, on purpose
    role, started, cpu_started = ROLES[rank], time.perf_counter(), time.process_time()
    small = {"storage": Storage(read_ahead_bytes=0), "overrides": {"prior.kind": "none"}}  # or batches are noise here
    data = TTSDataset(folder, batch_size=BATCH_SIZE, rank=rank, world_size=len(ROLES), **small)  # type: ignore[arg-type]
    loader = TTSLoader(data, num_workers=role.workers, multiprocessing_context=role.start_method)
    if role.resumes:
        loader.load_state_dict(loader.state_dict() | {"step": len(data) * 9 // 10})
    _loops.append(iter(loader))
    next(_loops[0])
    seconds = time.perf_counter() - started, time.process_time() - cpu_started
    for _ in range(TAKEN - 1):
        next(_loops[0])
    loader.state_dict()
    time.sleep(role.workers / 2)  # until the workers have prefetched all that they will
    return seconds


def stop_rank() -> int:
    """End the rank's loop, and return its process id."""
    _loops.clear()
    release_freed_memory()
    return os.getpid()


def private_bytes(rank: psutil.Process) -> int:
    """Return the anonymous memory and the page tables of a rank and its workers. Forked pages count once."""
    total = 0
    for process in (rank, *rank.children(recursive=True)):
        with suppress(OSError):
            for name, field in ("smaps_rollup", "Pss_Anon:"), ("status", "VmPTE:"):
                total += 1024 * int(Path(f"/proc/{process.pid}/{name}").read_text().partition(field)[2].split()[0])
    return total


def shared_bytes(ranks: list[psutil.Process]) -> int:
    """Return the size of the files in memory that the ranks hold, without those of batches."""
    sizes = {}
    for path in (path for rank in ranks for path in Path(f"/proc/{rank.pid}/fd").iterdir()):
        with suppress(OSError):
            name = str(path.readlink())
            if name.startswith("/memfd:ttsstream-") and "batch" not in name:
                sizes[path.stat().st_ino] = path.stat().st_size
    return sum(sizes.values())


def measure_node(scratch: Path, lengths: NDArray[np.float64], count: int, is_grouped: bool) -> None:
    """Print each rank's figures, and the node's total."""
    context, rows = multiprocessing.get_context("spawn"), count - BASELINE
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(publish, scratch / "small", lengths, BASELINE, is_grouped).result()
        pool.submit(publish, scratch / "large", lengths, count, is_grouped).result()
    order = "grouped by length" if is_grouped else "in no order of length"
    print(f"{count:,} utterances {order}, {len(ROLES)} ranks. Private bytes an utterance include the rank's workers.")
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in ROLES]
        ranks = [psutil.Process(started.result()) for started in [pool.submit(stop_rank) for pool in pools]]
        private = 0
        for number, (pool, rank, role) in enumerate(zip(pools, ranks, ROLES, strict=True)):
            stack.callback(pool.submit, stop_rank)
            pool.submit(start_rank, scratch / "small", number).result()
            baseline = peak = private_bytes(rank)
            pool.submit(stop_rank).result()
            running = pool.submit(start_rank, scratch / "large", number)
            while wait([running], timeout=0.05).not_done:
                peak = max(peak, private_bytes(rank))
            (seconds, cpu), steady = running.result(), private_bytes(rank)
            private += steady - baseline
            print(
                f"  rank {number}, {role.name:<18} first batch {seconds:4.1f} s ({cpu:4.1f} of CPU), "
                f"{(steady - baseline) / rows:3.1f} B while it iterates, "
                f"{(max(peak, steady) - baseline) / rows:4.1f} B at the peak",
                flush=True,
            )
        shared = shared_bytes(ranks)
        print(f"  the node: {(shared + private) / 1e9:.2f} GB, of which {shared / 1e9:.2f} GB are shared")
