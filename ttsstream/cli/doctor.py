"""`ttsstream doctor`: whether this machine is ready to train on a dataset."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from typer import Exit, Option

from ttsstream.cli.console import AsJson, Urls, Version, open_source, show_report, size
from ttsstream.errors import DataError, DeniedError, StorageError, counted

if TYPE_CHECKING:
    from ttsstream.data.mix import Mix
    from ttsstream.format.records import Index

STORE_CHECKS = ("store", "credentials", "ranged reads", "read path", "latency")
PROBES = 16
SLOW_SECONDS = 0.1
USUAL_BATCH_BYTES, BATCHES_PER_WORKER = 30 * 10**6, 3  # 32 long utterances with their priors; one made, two waiting
FILES_PER_WORKER, OTHER_FILES = 16, 256
DEVICE_SECONDS = 120
# In a process of its own, because a broken driver can hang or abort the one that touches it.
DEVICE_PROBE = """
import importlib.util, json, torch
if importlib.util.find_spec("torch_npu"):
    import torch_npu
kinds = {k: getattr(torch, k, None) for k in ("cuda", "npu", "xpu")} | {"mps": torch.backends.mps}
kind = next((k for k, devices in kinds.items() if devices and devices.is_available()), "cpu")
ones = torch.ones(8, 8, device=kind)
assert (ones @ ones).sum().item() == 512, "a matrix product came out wrong"
print(json.dumps([torch.__version__, kind, 1 if kind in ("cpu", "mps") else kinds[kind].device_count()]))
"""


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str


def doctor(
    urls: Urls,
    *,
    workers: Annotated[
        int,
        Option(
            min=0,
            metavar="N",
            help="Check that there are enough shared memory and open files for N loader workers. Count the workers "
            "of all ranks on this machine.",
        ),
    ] = 4,
    cache_dir: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Check that this folder can hold the cache. Give the Storage.cache_dir of your training job.",
        ),
    ] = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Check that this machine is ready to train on a dataset.

    Examples:
        # Check the store, this machine's limits, the decoders and the GPU.
        ttsstream doctor data/multi
        # Check for a job with 32 loader workers and a cache.
        ttsstream doctor data/multi --workers 32 --cache-dir cache

    The command prints one line for each check: the store, the credentials, ranged reads, the read path, latency,
    /dev/shm, open files, the cache, the decoders and the device. To test the reads, it fetches 16 samples from all over
    the dataset.

    A failed check gives the exit code 1. The store fails if the manifest or the index cannot be read, or if credentials
    are missing or refused. The reads fail if a sample is bad, or if the server ignores the Range header. The machine
    fails if /dev/shm or the cache cannot be written, or if torch cannot load or compute.

    A warning leaves the exit code at 0. The command warns about the store if reads needed retries, if samples come
    through fsspec and not from signed links, or if a typical sample takes over 100 ms. It warns about the machine if
    /dev/shm has less than 90 MB for each worker, if the limit of open files is too low, or if the cache's disk is too
    small for the dataset. It also warns if the faster library for MP3 or Opus is missing, or if torch finds no
    accelerator.
    """
    from ttsstream.storage.backends.backend import Backend

    dataset_bytes, connections = 0, Backend.connections
    try:
        source = open_source(urls, version)
        index = source.index()
        dataset_bytes = int(index["size"].sum())
        checks = [
            Check("store", "ok", f"version {source.version}, {counted(len(index), 'utterance')}"),
            *_check_reads(source, index),
        ]
        connections = max(file.store.backend.connections for file in source.files)
    except (StorageError, DataError) as error:
        failed = Check("credentials" if isinstance(error, DeniedError) else "store", "failed", str(error))
        checks = [failed if n == failed.name else Check(n, "skipped", "the dataset did not open") for n in STORE_CHECKS]
    checks += [_check_shared_memory(workers), _check_open_files(workers, connections)]
    checks += [_check_cache(cache_dir, dataset_bytes), _check_decoders(), _check_device()]
    ok = all(check.status != "failed" for check in checks)
    lines = [f"{check.status:<8} {check.name:<13} {check.detail}" for check in checks]
    show_report({"ok": ok, "checks": [check._asdict() for check in checks]}, lines, as_json)
    if not ok:
        raise Exit(1)


def _check_reads(source: "Mix", index: "Index") -> Iterator[Check]:
    """Read samples from all over the dataset, as the loader would."""
    import numpy as np

    from ttsstream.format.damage import Damage
    from ttsstream.storage.retries import Attempts
    from ttsstream.storage.samples import read_run

    _, stores_files = np.unique([id(file.store) for file in source.files], return_index=True)
    rows = np.r_[np.linspace(0, len(index) - 1, PROBES), np.searchsorted(index["shard"], stores_files)].astype(int)
    probes = [(row, source.files[index["shard"][row]]) for row in np.unique(rows[rows < len(index)])]
    stores, seconds, retries = {file.store for _, file in probes}, [], 0
    is_local = all(store.is_local for store in stores)
    yield Check("credentials", "ok", "none are needed" if is_local else "the store allows reading")
    try:
        for row, file in probes:
            attempts, started = Attempts(source.storage), time.perf_counter()
            _, [part] = read_run(file, index[row : row + 1], attempts)
            seconds.append(time.perf_counter() - started)
            retries += attempts.counts["retries"]
            if isinstance(part, Damage):
                raise DataError(f"{file.url}: a sample is bad: {part}. Run `ttsstream verify` to find all that are.")
    except (StorageError, DataError) as error:
        yield Check("ranged reads", "failed", str(error))
        yield from (Check(name, "skipped", "the reads failed") for name in ("read path", "latency"))
        return
    detail = counted(len(seconds), "sample matches its checksum", "samples match their checksums")
    if retries:
        detail += f", but only after {counted(retries, 'retry', 'retries')}. Check the network and the store's load"
    yield Check("ranged reads", "warning" if retries else "ok", detail)
    routes = sorted({store.backend.route() for store in stores}, key=lambda route: (not route.slow_because, route.name))
    if why := routes[0].slow_because:
        fix = "That takes several times the CPU of signed HTTP: allow for more workers, or use a cache"
        yield Check("read path", "warning", f"{routes[0].name}, because {why}. {fix}")
    else:
        yield Check("read path", "ok", "; ".join(route.name for route in routes))
    typical = median(seconds)
    detail = f"{typical * 1000:.1f} ms to read a typical sample, and {max(seconds) * 1000:.1f} ms at worst"
    if typical > SLOW_SECONDS:
        yield Check("latency", "warning", f"{detail}. Raise Storage.connections and read_ahead_bytes, or use a cache")
    else:
        yield Check("latency", "ok", detail)


def _check_shared_memory(workers: int) -> Check:
    folder = "/dev/shm"
    if not os.path.isdir(folder):
        return Check(folder, "skipped", "this system has none")
    free, wanted = shutil.disk_usage(folder).free, workers * BATCHES_PER_WORKER * USUAL_BATCH_BYTES
    fix = "Give the container more: `--shm-size` in Docker, or a memory emptyDir in Kubernetes"
    if not os.access(folder, os.W_OK) or not free:
        return Check(folder, "failed", f"it cannot be written. {fix}")
    if free < wanted:
        need = f"{counted(workers, 'worker')} may need {size(wanted)} under the spawn start method or with a collate_fn"
        return Check(folder, "warning", f"{size(free)} free, but {need}. {fix}")
    return Check(folder, "ok", f"{size(free)} free")


def _check_open_files(workers: int, connections: int) -> Check:
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    wanted = OTHER_FILES + connections + workers * FILES_PER_WORKER
    if limit == resource.RLIM_INFINITY:
        return Check("open files", "ok", "no limit")
    if limit < wanted:
        return Check("open files", "warning", f"the limit is {limit:,}. Raise it: ulimit -n {wanted}")
    return Check("open files", "ok", f"the limit is {limit:,}")


def _check_cache(folder: Path | None, dataset_bytes: int) -> Check:
    if folder is None:
        return Check("cache", "skipped", "give --cache-dir to check one")
    from ttsstream.storage.cache import room_in
    from ttsstream.storage.database import DATA_FILE, choose_folder

    folder = folder.expanduser().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return Check("cache", "failed", f"{nearest} is not a folder that can be written. Choose another one")
    used = data.stat().st_size if os.path.exists(data := choose_folder(folder) / DATA_FILE) else 0
    room = room_in(nearest)
    detail = f"{size(used)} used and {size(room)} free, for a dataset of {size(dataset_bytes)}"
    if used + room < dataset_bytes:
        return Check("cache", "warning", f"{detail}. The rest will come from the store in every epoch")
    return Check("cache", "ok", detail)


def _check_decoders() -> Check:
    from ttsstream.decoders.registry import DECODERS

    missing = [decoder for decoder in DECODERS if not decoder.is_installed]
    if not missing:
        return Check("decoders", "ok", "MP3, FLAC and Opus have their fastest libraries")
    names, formats = (" and ".join(each) for each in zip(*((d.name, d.extensions[0]) for d in missing), strict=True))
    fix = "On Debian or Ubuntu: apt-get install libmpg123-0 libopus0"
    return Check("decoders", "warning", f"without {names}, {formats} files load more slowly. {fix}")


def _check_device() -> Check:
    try:
        done = subprocess.run(
            [sys.executable, "-c", DEVICE_PROBE], capture_output=True, text=True, timeout=DEVICE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return Check("device", "failed", f"torch did not answer in {DEVICE_SECONDS} s. Check the driver")
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
        return Check("device", "failed", f"{cause}. Check the driver, and that torch was built for it")
    release, kind, count = json.loads(done.stdout.splitlines()[-1])
    if kind == "cpu":
        return Check("device", "warning", f"torch {release} finds no accelerator, so training would run on the CPU")
    return Check("device", "ok", f"torch {release} computes on {kind}, and finds {counted(count, 'device')}")
