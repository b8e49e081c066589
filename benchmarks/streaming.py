"""Streaming from an S3 server on loopback: what latency costs, how many bytes are wasted, and whether memory grows.

python -m benchmarks.streaming [LJSPEECH_FOLDER] [--quick]
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
import torch
from threadpoolctl import threadpool_limits

from ttsstream import Sampling, Storage, TTSDataset, TTSLoader
from ttsstream.source import Source
from ttsstream.storage.store import Store

CLIPS, BATCH_SIZE, DELAY = 32, 32, 0.05
COPIES, ROUNDS, EPOCHS = 17, 4, 200  # 17 copies of 32 clips make an hour
WARM_EPOCHS = 0.1  # the share of the epochs in which heaps and caches reach their size


def _serve(folder: Path, pipe: Connection) -> None:
    """Run the tests' S3 server and proxy. Answer each delay to set with the bytes that were sent so far."""
    servers, proxies = import_module("tests.s3_server"), import_module("tests.fault_proxy")
    with servers.running(folder) as server, proxies.FaultProxy(server.endpoint) as proxy:
        pipe.send((servers.BUCKET, {"endpoint_url": proxy.endpoint, "key": servers.KEY, "secret": servers.SECRET}))
        while (delay := pipe.recv()) is not None:
            proxy.delay = delay
            proxy.requests.clear()
            pipe.send(proxy.bytes_sent)


class Bucket:
    """The other end of `_serve`, which has a process of its own so that it does not take the loader's lock."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        name, self.options = pipe.recv()
        self.url = f"s3://{name}/streaming"

    def set_delay(self, seconds: float) -> int:
        self._pipe.send(seconds)
        return int(self._pipe.recv())

    def dataset(self, batch_size: int, sampling: Sampling | None = None, **storage: Any) -> TTSDataset:
        settings = Storage(options=self.options, **storage)
        return TTSDataset(self.url, batch_size=batch_size, sampling=sampling, storage=settings)


@contextmanager
def served(folder: Path) -> Iterator[Bucket]:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=_serve, args=(folder, theirs))
    server.start()
    theirs.close()
    try:
        yield Bucket(ours)
    finally:
        ours.send(None)
        server.join()


def upload(corpus: Path, copies: int, folder: Path, bucket: Bucket) -> None:
    lines = []
    for row in (corpus / "metadata.csv").read_text("utf-8").splitlines()[:CLIPS]:
        name, _, text = row.split("|")
        for copy in range(copies):
            (folder / f"{name}-{copy}.wav").symlink_to((corpus / "wavs" / f"{name}.wav").resolve())
            lines.append(f"{name}-{copy}.wav|{text}\n")
    (folder / "list.txt").write_text("".join(lines), encoding="utf-8")
    command = [sys.executable, "-m", "ttsstream_shard", str(folder / "list.txt"), "--out", str(folder / "shards")]
    subprocess.run([*command, "--shard-size", "32MB"], check=True, capture_output=True)
    store = Store(bucket.url, Storage(options=bucket.options))
    for path in filter(Path.is_file, (folder / "shards").rglob("*")):
        store.write(path.relative_to(folder / "shards").as_posix(), path)


def compare_latencies(bucket: Bucket, rounds: int) -> None:
    loader = TTSLoader(bucket.dataset(BATCH_SIZE))
    sizes = Source.open(Store(bucket.url, Storage(options=bucket.options))).index()[["idx", "size"]]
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


def watch_memory(bucket: Bucket, epochs: int, cache: Path) -> None:
    """Short epochs, with a cache too small for the data, so that requests and hits both go on to the end."""
    data = bucket.dataset(8, Sampling(steps_per_epoch=3), cache_dir=cache, cache_bytes=64 * 2**20)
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
    if not (corpus / "metadata.csv").exists():
        print(f"Skipped: {corpus} has no metadata.csv. Give LJSpeech's folder as the argument.")
        return
    copies, rounds, epochs = (4, 1, 20) if quick else (COPIES, ROUNDS, EPOCHS)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # the server is on loopback, and so must every request be
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory() as work, served(Path(store)) as bucket:
        upload(corpus, copies, Path(work), bucket)
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) > 1:  # the loader gets one core, and the servers the others
            for process in psutil.Process().children(recursive=True):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cores[:-1])
            for thread in psutil.Process().threads():
                os.sched_setaffinity(thread.id, cores[-1:])
        with threadpool_limits(1):
            compare_latencies(bucket, rounds)
            watch_memory(bucket, epochs, Path(work) / "cache")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, default=Path("../shared/speech/ljspeech"))
    parser.add_argument("--quick", action="store_true", help="only see that it runs; the figures mean little")
    main(**vars(parser.parse_args()))
