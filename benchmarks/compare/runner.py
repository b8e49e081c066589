"""A contender's own process. It does what the parent asks, and is idle in between."""

import multiprocessing
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch

from benchmarks.compare.check import check, check_workload
from benchmarks.compare.setups import WITHOUT_BATCHES, Setup
from benchmarks.cores import OWN_CORE, pin
from benchmarks.corpus import BATCH_SIZE

RESUME_AT = 0.9


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._workers = setup, setup.contender.workers
        self._workload = setup.corpus.workload
        self._module = import_module(f"benchmarks.compare.contenders.{setup.contender.module}")
        if hasattr(self._module, "prepare"):
            self._module.prepare(setup.corpus)
        self._state: Any = None
        self._loader: Any = None
        self._stream: Iterator[Any] = iter(())

    def write(self) -> None:
        if hasattr(self._module, "write"):  # or it reads webdataset's shards
            self._module.write(self._setup.corpus)

    def resumes_by(self) -> str | None:
        return getattr(self._module, "RESUMES_BY", None)

    def first_batch(self) -> float:
        """Return the seconds from building the loader to holding a batch."""
        return float(_in_fork(lambda: _time_to_batch(lambda: self._module.loader(self._setup, endless=False))))

    def resume(self) -> float:
        """Likewise, from a state that was saved at 90% of an epoch."""
        if self._state is None:
            steps = int(RESUME_AT * len(self._setup.corpus.rows) / BATCH_SIZE)
            self._state = _in_fork(lambda: self._module.state_after(self._setup, steps))
        return float(_in_fork(lambda: _time_to_batch(lambda: self._module.resumed(self._setup, self._state))))

    def warm_up(self, seconds: float) -> None:
        """Open the stream that the turns take from, and check its first batch."""
        self._loader = self._module.loader(self._setup, endless=True)
        self._stream = iter(self._loader)
        if self._setup.contender.module not in WITHOUT_BATCHES:
            (check_workload if self._workload else check)(next(self._stream), self._setup)
        self._take(seconds, least=1)

    def turn(self, seconds: float) -> dict[str, float]:
        """Time a segment of an endless stream, so that no epoch's start or tail counts, on any side.

        What was made ahead while the process rested is taken first, and left out of the rate by the clock. Batches are
        taken one from each worker.
        """
        is_ours = hasattr(self._loader, "stats")
        if is_ours:
            self._loader.stats(reset=True)
        ahead = 3 * self._workers or getattr(self._module, "BATCHES_AHEAD", 0)
        lead = self._take(0, least=0 if self._workload else ahead)  # a workload's figures are all of CPU time
        started = time.perf_counter()
        frames, padded = self._take(seconds, least=1 if self._workload else 2 * max(self._workers, 1))
        figures = {"frames": lead[0] + frames, "padded_frames": lead[1] + padded}
        figures |= {name: self._loader.stats()[name] for name in ("bytes", "requests", "hedges") if is_ours}
        return {**figures, "rate": frames / (time.perf_counter() - started)}

    def _take(self, seconds: float, least: int) -> tuple[int, int]:
        """Return the frames that were taken, without and with their padding."""
        key = self._workload.lengths_key if self._workload else "output_lengths"
        deadline, lengths = time.perf_counter() + seconds, list[list[int]]()
        while len(lengths) < least or time.perf_counter() < deadline:
            taken = [batch[key].tolist() for batch in islice(self._stream, max(self._workers, 1))]
            if not taken:
                raise RuntimeError(f"{self._setup.contender.label}: the endless stream has ended.")
            lengths += taken
        return sum(map(sum, lengths)), sum(len(each) * max(each) for each in lengths)


def _time_to_batch(make_loader: Callable[[], Any]) -> float:
    started = time.perf_counter()
    next(batches := iter(make_loader()))
    seconds = time.perf_counter() - started
    del batches  # only now, as ending the workers takes time
    return seconds


def _in_fork(job: Callable[[], Any]) -> Any:
    """Run the job in a copy of this process, which has its imports but has never loaded a batch."""
    ours, theirs = multiprocessing.Pipe()
    copy = multiprocessing.Process(target=lambda: theirs.send_bytes(pickle.dumps(job())))  # torch would share tensors
    copy.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        copy.join()


def main(parent: Connection) -> None:
    multiprocessing.set_start_method("fork")
    torch.set_num_threads(1)
    runner = Runner(setup := parent.recv())
    if not setup.contender.workers:
        pin(psutil.Process(), OWN_CORE)
    with suppress(EOFError):
        while True:
            name, *arguments = parent.recv()
            parent.send(getattr(runner, name)(*arguments))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
