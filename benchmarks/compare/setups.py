"""What is compared: each loader with its source and its workers, and where the corpus lies."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from benchmarks.corpus import HOP, SEGMENT, Clip

Source = Literal["disk", "memory", "cache", "S3", "S3 with TLS", "quick store", "slow store"]
# The modules that run in the peers' own environment.
OWN_ENVIRONMENT = ("cuts", "dali", "lit", "mapped", "mosaic", "parquet", "shar", "threaded")
WITHOUT_BATCHES = ("limits", "indexing")  # the modules that only tell how many frames they have done


@dataclass(frozen=True)
class Contender:
    name: str
    module: str  # in contenders/
    variant: str = ""
    source: Source = "disk"
    workers: int = 0
    run_length: int | None = None

    @property
    def label(self) -> str:
        return f"{self.name}; {self.source}; {self.workers} workers"

    @property
    def on_device(self) -> bool:
        return self.variant == "device"

    def on(self, source: Source) -> "Contender":
        return replace(self, source=source)

    def with_workers(self, workers: int) -> "Contender":
        return replace(self, workers=workers)


CLASSIC = Contender("classic loader", "classic")
WEBDATASET = Contender("webdataset", "tars")
UNTUNED = Contender("webdataset, untuned features", "tars", "untuned")
LHOTSE = Contender("Lhotse Shar", "shar")
INDEXED_LHOTSE = Contender("Lhotse Shar, indexed", "shar", "indexed")  # from a bucket, its indexes need AIStore
DATASETS = Contender("Hugging Face datasets", "parquet")
SPDL = Contender("SPDL", "threaded")
PEERS = (
    LHOTSE,
    DATASETS,
    Contender("Mosaic Streaming", "mosaic"),
    Contender("LitData", "lit"),
    SPDL,
    WEBDATASET,
    Contender("DALI on the CPU", "dali"),
)
HOST = Contender("ttsstream CPU features", "ours")
EXACT = Contender("ttsstream CPU features, exact prior", "ours", "exact")
UNHEDGED = Contender("ttsstream CPU features, no hedges", "ours", "unhedged", "slow store")
DEVICE = Contender("ttsstream device features", "ours", "device")
LONG_READS = Contender("ttsstream device features, contiguous reads of 8", "ours", "device", "S3", run_length=8)
LONG_HOST_READS = Contender("ttsstream CPU features, contiguous reads of 8", "ours", source="S3", run_length=8)
FFTS = Contender("the FFTs of the CPU features alone", "limits", "ffts", "memory")
READING = Contender("reading and decoding alone", "limits", "reading")

WITH_WORKERS = (CLASSIC, WEBDATASET, LHOTSE, HOST)
# Those of a heat are in memory together, and take turns in this order. A ratio's two sides are in one heat, and close.
HEATS = {
    "peers": (
        *(CLASSIC, UNTUNED, INDEXED_LHOTSE, *PEERS, HOST),
        *(HOST.on("S3"), *(each.on("S3") for each in PEERS[::-1])),
    ),
    "paths": (
        *(EXACT, HOST.on("cache"), LONG_HOST_READS, FFTS, HOST.on("S3 with TLS"), HOST.on("S3"), HOST),
        *(DEVICE, LONG_READS, LONG_READS.on("S3 with TLS"), DEVICE.on("cache"), DEVICE.on("S3"), READING),
    ),
    "stragglers": (HOST.on("quick store"), HOST.on("slow store"), UNHEDGED),
    "workers": (
        *(each.with_workers(workers) for each in WITH_WORKERS for workers in (1, 2)),
        *(each.with_workers(1) for each in (DEVICE, LONG_READS)),
    ),
}
# Those whose first batch is timed. So is resuming, except with workers: Lhotse's sampler is then out of reach.
STARTED = {
    "peers": (*WITH_WORKERS, INDEXED_LHOTSE, *(each.on("S3") for each in (WEBDATASET, LHOTSE, HOST))),
    "paths": (DEVICE,),
    "workers": tuple(each.with_workers(2) for each in WITH_WORKERS),
}

IN_PLACE = Contender("ttsstream, in place", "ours")
PACKED_SOURCE = Contender("ttsstream, packed with `audio.codec=source`", "ours", "packed")
DECODING = Contender("decoding alone, with soundfile", "limits", "decoding", "memory")
INDEXING = Contender("ttsstream, indexing in place", "indexing")
CUTS = Contender("Lhotse, indexed", "cuts")
TAR_PEERS = (CUTS, DATASETS, SPDL, WEBDATASET)
TOKEN_PEERS = (*TAR_PEERS, Contender("Hugging Face datasets, mapped", "mapped"))


@dataclass(frozen=True)
class Workload:
    """A corpus in one format, and the batches that a model wants of it."""

    name: str
    format: Literal["mp3", "flac", "opus", "codes"]
    task: Literal["f5", "vocos", "tokens"]
    contenders: tuple[Contender, ...]

    @property
    def lengths_key(self) -> str:
        """The batch's key whose sum measures the work. Clips cannot, since a batch's clips may all be short."""
        return "input_lengths" if self.task == "tokens" else "output_lengths"

    def length_of(self, shape: tuple[int, int]) -> int:
        """Return what a clip of these frames and tokens has under `lengths_key`."""
        return {"f5": shape[0], "vocos": 1 + SEGMENT // HOP, "tokens": shape[1]}[self.task]


WORKLOADS = (
    Workload("MP3 at 24 kHz, `f5`", "mp3", "f5", (*TAR_PEERS, IN_PLACE, PACKED_SOURCE, DECODING, INDEXING)),
    Workload("FLAC at 48 kHz, `f5`", "flac", "f5", (*TAR_PEERS, IN_PLACE, DECODING)),
    # SPDL would need longer than a rest to fill its queues with Opus, so that some of its work would go uncounted.
    Workload("Opus at 24 kHz, `f5`", "opus", "f5", (CUTS, DATASETS, WEBDATASET, IN_PLACE, DECODING)),
    Workload("MP3 at 24 kHz, `vocos`", "mp3", "vocos", (*TAR_PEERS, IN_PLACE)),
    Workload("FLAC at 48 kHz, `vocos`", "flac", "vocos", (*TAR_PEERS, IN_PLACE)),
    Workload("`[text, codes]`", "codes", "tokens", (*TOKEN_PEERS, IN_PLACE)),
)


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """The same rows in each loader's own format: a folder for each module, under `folder` and under `bucket`."""

    folder: Path
    rows: list[Clip]
    shapes: list[tuple[int, int]]  # frames and tokens of each distinct clip
    filterbank: NDArray[np.float32]  # librosa's, so that no peer pays for importing it
    workload: Workload | None = None  # without one, the rows are WAV and the batch is the default one
    pitches: list[NDArray[np.float32]] = field(default_factory=list)  # [2, frames] for each row
    symbol_ids: dict[str, int] = field(default_factory=dict)
    bucket: str = ""  # its URL
    endpoints: dict[str, str] = field(default_factory=dict)  # by source
    presigned: dict[Path, str] = field(default_factory=dict)  # a URL for each of the peers' tars


@dataclass(frozen=True)
class Setup:
    contender: Contender
    corpus: Corpus

    def place(self, name: str) -> str:
        return f"{self.corpus.folder if self.contender.source == 'disk' else self.corpus.bucket}/{name}"

    def tars(self, pattern: str) -> list[str]:
        """Return the paths or the URLs of the matching shards."""
        paths = sorted(self.corpus.folder.glob(pattern))
        return [str(path) if self.contender.source == "disk" else self.corpus.presigned[path] for path in paths]

    def piped_tars(self, pattern: str) -> list[str]:
        """Likewise, as webdataset and Lhotse take them: both advise `pipe:curl` for a server."""
        # Lhotse knows a tar by the end of this string, which the shell reads as a comment.
        return [
            f"pipe:curl -q -sSf --noproxy '*' '{tar}' # .tar" if "://" in tar else tar for tar in self.tars(pattern)
        ]
