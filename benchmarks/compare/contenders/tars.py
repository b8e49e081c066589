"""Stock webdataset, as its README advises: shuffled shards, a shuffle buffer, and batches made inside each worker.

Its shards hold only what it needs, as WAV. SciPy decodes them, several times as fast as soundfile, and `.decode()` is
left out, since it would only look for decoders. It has no bucketing, but only its collation pays for the padding.
"""

import io
from functools import partial
from typing import Any

import numpy as np
import scipy.io.wavfile
import webdataset

from benchmarks.compare.contenders.features import BUFFER, Features, Item, collate
from benchmarks.compare.contenders.features import prepare as prepare
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE

RESUMES_BY = "replay of the reading, without decoding"
SHARDS = 8


def write(corpus: Corpus, pitches: list[Any]) -> None:
    (corpus.folder / "tars").mkdir()
    pattern, size = str(corpus.folder / "tars" / "%06d.tar"), -(-len(corpus.rows) // SHARDS)
    with webdataset.ShardWriter(pattern, maxcount=size, verbose=0, mtime=0) as writer:  # mtime=0 saves PAX headers
        for idx, ((path, text), pitch) in enumerate(zip(corpus.rows, pitches, strict=True)):
            writer.write({"__key__": str(idx), "wav": path.read_bytes(), "txt": text, "npy": pitch})


def loader(setup: Setup, endless: bool, skipped: int = 0) -> Any:
    samples = webdataset.WebDataset(setup.tars("tars/*.tar"), shardshuffle=SHARDS, detshuffle=True, seed=0)
    if endless:  # it reads twice as much while its buffer grows, so that is done before the first batch
        samples = webdataset.DataPipeline(samples.repeat(), webdataset.detshuffle(BUFFER, initial=BUFFER))
    else:
        samples = webdataset.DataPipeline(samples, webdataset.detshuffle(BUFFER), webdataset.slice(skipped, None))
    features = Features(setup.corpus, untuned=setup.contender.variant == "untuned")
    batches = samples.compose(webdataset.batched(BATCH_SIZE, partial(_batch, features)))
    return webdataset.WebLoader(batches, batch_size=None, num_workers=setup.contender.workers)


def state_after(setup: Setup, steps: int) -> int:
    return steps * BATCH_SIZE


def resumed(setup: Setup, state: int) -> Any:
    return loader(setup, endless=False, skipped=state)


def _batch(features: Features, samples: list[dict[str, Any]]) -> Item:
    return collate([_item(features, sample) for sample in samples])


def _item(features: Features, sample: dict[str, Any]) -> Item:
    audio = scipy.io.wavfile.read(io.BytesIO(sample["wav"]))[1] * np.float32(1 / 32768)
    return features(int(sample["__key__"]), audio, sample["txt"].decode(), np.load(io.BytesIO(sample["npy"])))
