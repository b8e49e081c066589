"""What is compared: each loader with its source and its workers, and where the corpus lies."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from benchmarks.corpus import Clip


@dataclass(frozen=True)
class Contender:
    name: str
    module: str  # in contenders/
    variant: str = ""
    source: Literal["disk", "S3", "cache", "memory"] = "disk"
    workers: int = 0
    run_length: int | None = None

    @property
    def label(self) -> str:
        return f"{self.name}; {self.source}; {self.workers} workers"

    @property
    def on_device(self) -> bool:
        return self.variant == "device"

    def on(self, source: Literal["S3", "cache"]) -> "Contender":
        return replace(self, source=source)

    def with_workers(self, workers: int) -> "Contender":
        return replace(self, workers=workers)


CLASSIC = Contender("classic loader", "classic")
WEBDATASET = Contender("webdataset", "tars")
UNTUNED = Contender("webdataset, untuned features", "tars", "untuned")
LHOTSE = Contender("Lhotse Shar", "shar")
HOST = Contender("ttsstream host path", "ours")
EXACT = Contender("ttsstream host path, exact prior", "ours", "exact")
DEVICE = Contender("ttsstream device path", "ours", "device")
LONG_READS = Contender("ttsstream device path, runs of 8", "ours", "device", "S3", run_length=8)
LONG_HOST_READS = Contender("ttsstream host path, runs of 8", "ours", source="S3", run_length=8)
FFTS = Contender("the host path's FFTs alone", "limits", "ffts", "memory")
READING = Contender("reading and decoding alone", "limits", "reading")

WHOLE_LOADERS = (CLASSIC, WEBDATASET, LHOTSE, HOST)
# In the order of their turns. The two sides of a target are close, so that they meet the same machine.
CONTENDERS = (
    UNTUNED,
    *WHOLE_LOADERS,
    FFTS,
    DEVICE,
    DEVICE.on("cache"),
    LONG_READS,
    DEVICE.on("S3"),
    EXACT,
    READING,
    HOST.on("cache"),
    *(each.on("S3") for each in (HOST, WEBDATASET, LHOTSE)),
    LONG_HOST_READS,
    LONG_READS.with_workers(1),
    DEVICE.with_workers(1),
    *(each.with_workers(workers) for each in WHOLE_LOADERS for workers in (1, 2)),
)
# Those whose first batch is timed. So is resuming, except with workers: Lhotse's sampler is then out of reach.
STARTED = (
    *WHOLE_LOADERS,
    DEVICE,
    *(each.on("S3") for each in (WEBDATASET, LHOTSE, HOST)),
    *(each.with_workers(2) for each in WHOLE_LOADERS),
)


@dataclass(frozen=True)
class Corpus:
    """The same rows in each loader's own format, under `folder`."""

    folder: Path
    rows: list[Clip]
    shapes: list[tuple[int, int]]  # frames and tokens of each distinct clip
    symbol_ids: dict[str, int]
    filterbank: NDArray[np.float32]  # librosa's, so that no peer pays for importing it
    s3_url: str  # of ttsstream's dataset
    presigned: dict[Path, str]  # a URL for each of the peers' tars


@dataclass(frozen=True)
class Setup:
    contender: Contender
    corpus: Corpus

    def tars(self, pattern: str) -> list[str]:
        """Return the matching shards as webdataset and Lhotse take them: both advise `pipe:curl` for a server."""
        paths = sorted(self.corpus.folder.glob(pattern))
        if self.contender.source == "disk":
            return [str(path) for path in paths]
        # Lhotse knows a tar by the end of this string, which the shell reads as a comment.
        return [f"pipe:curl -q -sSf --noproxy '*' '{self.corpus.presigned[path]}' # {path.name}" for path in paths]
