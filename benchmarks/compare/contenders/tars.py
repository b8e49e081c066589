"""Stock webdataset, as its README advises: shuffled shards, a shuffle buffer, and batches made inside each worker.

`.decode()` is left out, since it would only look for decoders. It has no bucketing, but only its collation pays for the
padding.
"""

from typing import Any

import webdataset

from benchmarks.compare.contenders.features import BUFFER, SHARDS
from benchmarks.compare.contenders.features import prepare as prepare
from benchmarks.compare.contenders.tasks import choose_batcher, make_sample
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE

RESUMES_BY = "replay of the reading, without decoding"


def write(corpus: Corpus) -> None:
    (corpus.folder / "tars").mkdir()
    pattern, size = str(corpus.folder / "tars" / "%06d.tar"), -(-len(corpus.rows) // SHARDS)
    with webdataset.ShardWriter(pattern, maxcount=size, verbose=0, mtime=0) as writer:  # mtime=0 saves PAX headers
        for idx in range(len(corpus.rows)):
            writer.write(make_sample(corpus, idx))


def loader(setup: Setup, endless: bool, skipped: int = 0) -> Any:
    samples = webdataset.WebDataset(setup.piped_tars("tars/*.tar"), shardshuffle=SHARDS, detshuffle=True, seed=0)
    if endless:  # it reads twice as much while its buffer grows, so that is done before the first batch
        samples = webdataset.DataPipeline(samples.repeat(), webdataset.detshuffle(BUFFER, initial=BUFFER))
    else:
        samples = webdataset.DataPipeline(samples, webdataset.detshuffle(BUFFER), webdataset.slice(skipped, None))
    make_batch = choose_batcher(setup.corpus, untuned=setup.contender.variant == "untuned")
    batches = samples.compose(webdataset.batched(BATCH_SIZE, make_batch))
    return webdataset.WebLoader(batches, batch_size=None, num_workers=setup.contender.workers)


def state_after(setup: Setup, steps: int) -> int:
    return steps * BATCH_SIZE


def resumed(setup: Setup, state: int) -> Any:
    return loader(setup, endless=False, skipped=state)
