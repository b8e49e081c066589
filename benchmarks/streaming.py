"""Streaming from an S3 server on loopback: what latency costs, how many bytes are wasted, and whether memory grows.

python -m benchmarks.streaming [LJSPEECH_FOLDER] [--quick]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import torch
from threadpoolctl import threadpool_limits

from benchmarks.bucket import Bucket, served
from benchmarks.cores import OWN_CORE, pin
from benchmarks.corpus import BATCH_SIZE, DEFAULT_FOLDER, read_clips, repeated, shard
from ttsstream import Sampling, Storage, TTSDataset, TTSLoader
from ttsstream.data.open import open_snapshot
from ttsstream.storage.store import Store

DELAY, COPIES, ROUNDS, EPOCHS = 0.05, 34, 5, 200
WARM_EPOCHS = 0.1  # the share of the epochs in which heaps and caches reach their size


def compare_latencies(bucket: Bucket, url: str, rounds: int) -> None:
    storage = Storage(options={"endpoint_url": bucket.endpoints["proxy"]})
    loader = TTSLoader(TTSDataset(url, batch_size=BATCH_SIZE, storage=storage))
    sizes = open_snapshot(Store(url, storage)).index()[["idx", "size"]]
    size_of, used = dict(sizes.tolist()), 0
    rates: dict[float, list[float]] = {0: [], DELAY: []}
    next(iter(loader))  # loads the kernels
    time.sleep(1)  # for the answers to that loop's read-ahead, which must not be counted
    sent_before = bucket.set_delay(0)
    for _ in range(rounds):
        for delay, own in rates.items():
            bucket.set_delay(delay)
            loader.stats(reset=True)
            started = time.perf_counter()
            used += sum(size_of[idx] for batch in loader for idx in batch["idx"].tolist())
            own.append(loader.stats()["frames"] / (time.perf_counter() - started))
    ratios = [late / prompt for prompt, late in zip(*rates.values(), strict=True)]
    print(f"Epochs of {len(loader)} batches of {BATCH_SIZE}, {loader.stats()['requests']:,} requests each, on one core")
    for delay, own in rates.items():
        print(f"  {delay * 1000:2.0f} ms added to each request {statistics.median(own):>9,.0f} frames/s")
    print(f"  throughput kept              {statistics.median(ratios):.1%} ({min(ratios):.1%} to {max(ratios):.1%})")
    print(f"  bytes sent / bytes used      {(bucket.set_delay(0) - sent_before) / used:.3f}", flush=True)


def watch_memory(url: str, epochs: int, cache: Path) -> None:
    """Short epochs, with a cache too small for the data, so that requests and hits both go on to the end."""
    storage = Storage(cache_dir=cache, cache_bytes=64 * 2**20)
    data = TTSDataset(url, batch_size=8, sampling=Sampling(steps_per_epoch=3), storage=storage)
    me, others = psutil.Process(), {child.pid for child in psutil.Process().children()}
    loader, held = TTSLoader(data, num_workers=1, persistent_workers=True), []
    for _ in range(epochs):
        for _batch in loader:
            pass
        processes = [me, *(child for child in me.children() if child.pid not in others)]
        memories = [process.memory_info() for process in processes]
        heap = sum(memory.rss - memory.shared for memory in memories)  # without mapped files such as the cache
        held.append((heap / 1e6, sum(p.num_fds() for p in processes), sum(p.num_threads() for p in processes)))
    span = max(1, int(epochs * WARM_EPOCHS))
    print(
        f"{epochs} epochs with a persistent worker: the median of epochs {span} to {2 * span}, and of the last {span}"
    )
    for column, name in enumerate(("memory in MB", "open files", "threads")):
        early, late = (statistics.median(row[column] for row in part) for part in (held[span : 2 * span], held[-span:]))
        print(f"  {name:<14}{early:>8,.0f}{late:>8,.0f}{late / early:>8.3f}x")


def main(corpus: Path, quick: bool) -> None:
    if not (clips := read_clips(corpus)):
        return
    copies, rounds, epochs = (4, 1, 20) if quick else (COPIES, ROUNDS, EPOCHS)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as work, served(Path(work)) as bucket:
        rows = repeated(clips, copies, Path(work, "wavs"))
        url = bucket.upload(shard(rows, Path(work, "shards"), "--shard-size", "32MB"))
        pin(psutil.Process(), OWN_CORE)
        with threadpool_limits(1):
            compare_latencies(bucket, url, rounds)
            watch_memory(url, epochs, Path(work, "cache"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--quick", action="store_true", help="only see that it runs; the figures mean little")
    main(**vars(parser.parse_args()))
