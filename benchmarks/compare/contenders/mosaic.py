"""Mosaic Streaming, as its guide advises: uncompressed MDS shards, and a shuffled StreamingDataset in a DataLoader.

From S3 it downloads its shards to a cache, which is too small for the corpus here, as it would be for a real one. The
shards and the shuffle's block are scaled down with it.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from torch.utils.data import DataLoader

from benchmarks.compare.contenders import features
from benchmarks.compare.contenders.features import CACHE_BYTES, SHARD_BYTES, Features, Item, batch_of, sample_of
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE

SHUFFLE_BLOCK = 200  # utterances, or four shards


def _streaming() -> Any:
    """Import it without its ready-made datasets and its helpers for text, which need torchvision and transformers 4."""
    for part in ("multimodal", "text", "vision"):
        sys.modules[f"streaming.{part}"] = ModuleType(part)
    sys.modules["streaming.base.dataloader"] = SimpleNamespace(StreamingDataLoader=None)  # type: ignore[assignment]
    import streaming

    return streaming


def write(corpus: Corpus) -> None:
    columns = {"__key__": "str", "wav": "bytes", "txt": "bytes", "npy": "bytes"}
    with _streaming().MDSWriter(out=str(corpus.folder / "mosaic"), columns=columns, size_limit=SHARD_BYTES) as writer:
        for idx in range(len(corpus.rows)):
            writer.write(sample_of(corpus, idx))


def prepare(corpus: Corpus) -> None:
    os.environ["S3_ENDPOINT_URL"] = corpus.endpoints["S3"]
    features.prepare(corpus)


def loader(setup: Setup, endless: bool) -> Iterator[Item]:
    places: dict[str, Any] = {"local": setup.place("mosaic")}
    if setup.contender.source != "disk":
        places = {"remote": setup.place("mosaic"), "local": tempfile.mkdtemp(), "cache_limit": CACHE_BYTES}
    shuffle = {"shuffle": True, "shuffle_block_size": SHUFFLE_BLOCK, "predownload": 2 * BATCH_SIZE}
    data = _streaming().StreamingDataset(**places, **shuffle, batch_size=BATCH_SIZE)
    batches = DataLoader(data, BATCH_SIZE, collate_fn=partial(batch_of, Features(setup.corpus)))
    while True:
        yield from batches
