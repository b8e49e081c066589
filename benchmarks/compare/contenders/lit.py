"""LitData, as its README advises: `optimize`, a shuffled StreamingDataset and a StreamingDataLoader.

From a folder it maps its chunks in place. From S3 it downloads them to a cache, which is too small for the corpus here,
as it would be for a real one. The chunks are scaled down with it.
"""

import tempfile
from collections.abc import Iterator
from functools import partial

from litdata import StreamingDataLoader, StreamingDataset, optimize
from litdata.streaming.downloader import _OBSTORE_CLIENT_OPTIONS

from benchmarks.compare.contenders.features import CACHE_BYTES, SHARD_BYTES, Features, Item, batch_of, sample_of
from benchmarks.compare.contenders.features import prepare as prepare
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE


def write(corpus: Corpus) -> None:
    rows, out = list(range(len(corpus.rows))), str(corpus.folder / "lit")
    optimize(partial(sample_of, corpus), rows, out, chunk_bytes=SHARD_BYTES, num_workers=1, start_method="fork")


def loader(setup: Setup, endless: bool) -> Iterator[Item]:
    _OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for a server without TLS
    cache = {} if setup.contender.source == "disk" else {"cache_dir": tempfile.mkdtemp(), "max_cache_size": CACHE_BYTES}
    data = StreamingDataset(setup.place("lit"), shuffle=True, **cache)
    batches = StreamingDataLoader(data, batch_size=BATCH_SIZE, collate_fn=partial(batch_of, Features(setup.corpus)))
    while True:
        yield from batches
