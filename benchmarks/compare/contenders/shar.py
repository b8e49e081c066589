"""Lhotse Shar, as in its tutorial: repeated cuts that each worker shuffles, and the sampler inside the worker.

The audio is WAV and f0 an uncompressed array. libsndfile is named as the backend, which saves a search for each clip.
The buckets' edges are given, so that the sampler need not read the data to find them, and the manifests stay on the
local disk when the tars come from S3. The buffer is as large as webdataset's: the default of 20,000 cuts would hold
6 GB of audio in each worker, and delay the first batch. 20 buckets are about as many as that buffer can fill.

The indexed variant reads the same tars in any order, through Lhotse 2's indexes. Its buffer holds only pointers, and it
resumes in constant time. It cannot read from a pipe, and reads from a bucket only through AIStore.
"""

from itertools import islice
from typing import Any

import numpy as np
from lhotse import CutSet, Recording, SupervisionSegment, set_current_audio_backend
from lhotse.dataset import DynamicBucketingSampler, IterableDatasetWrapper, make_worker_init_fn
from lhotse.shar import SharWriter
from lhotse.shar.readers.indexed import LazyIndexedSharIterator
from torch.utils.data import DataLoader, Dataset

from benchmarks.compare.contenders import features
from benchmarks.compare.contenders.features import BUFFER, SHARDS, Features, Item, collate
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE, HOP, RATE

RESUMES_BY = "the sampler's state, which replays the reading unless it is indexed"
BUCKETS = 20


class CutsToBatch(Dataset[Item]):
    def __init__(self, corpus: Corpus) -> None:
        self.features = Features(corpus)

    def __getitem__(self, cuts: Any) -> Item:
        return collate(
            [self.features(int(cut.id), cut.load_audio()[0], cut.supervisions[0].text, cut.load_f0()) for cut in cuts]
        )


def write(corpus: Corpus) -> None:
    (corpus.folder / "shar").mkdir()
    fields, size = {"recording": "wav", "f0": "numpy"}, -(-len(corpus.rows) // SHARDS)
    with SharWriter(corpus.folder / "shar", fields, shard_size=size, compress_jsonl=False) as writer:
        for idx, ((path, text), pitch) in enumerate(zip(corpus.rows, corpus.pitches, strict=True)):
            cut = Recording.from_file(path, recording_id=str(idx)).to_cut()
            cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=text)]
            writer.write(cut.attach_tensor("f0", pitch))


def prepare(corpus: Corpus) -> None:
    set_current_audio_backend("LibsndfileBackend")
    features.prepare(corpus)


def loader(setup: Setup, endless: bool) -> Any:
    return _batches(setup, _sampler(setup, endless))


def state_after(setup: Setup, steps: int) -> Any:
    sampler = _sampler(setup, endless=False)
    list(islice(sampler, steps))
    return sampler.state_dict()


def resumed(setup: Setup, state: Any) -> Any:
    sampler = _sampler(setup, endless=False)
    sampler.load_state_dict(state)
    return _batches(setup, sampler)


def find_bucket_edges(corpus: Corpus, rate: int) -> Any:
    seconds = [frames * HOP / rate for frames, _ in corpus.shapes]
    return np.quantile(seconds, np.arange(1, BUCKETS) / BUCKETS).tolist()


def _sampler(setup: Setup, endless: bool) -> Any:
    fields = {name: setup.piped_tars(f"shar/{name}.*.tar") for name in ("recording", "f0")}
    fields["cuts"] = sorted(map(str, setup.corpus.folder.glob("shar/cuts.*.jsonl")))
    if setup.contender.variant == "indexed":
        cuts = CutSet(LazyIndexedSharIterator(fields, shuffle=True, lazy=True))
    elif endless:
        cuts = CutSet.from_shar(fields, shuffle_shards=True, seed="randomized", indexed=False)
    else:
        cuts = CutSet.from_shar(fields, shuffle_shards=True, split_for_dataloading=True, indexed=False)
    if endless:
        cuts = cuts.repeat(preserve_id=True)
    edges = find_bucket_edges(setup.corpus, RATE)
    return DynamicBucketingSampler(
        cuts, max_cuts=BATCH_SIZE, duration_bins=edges, buffer_size=BUFFER, shuffle=True, rank=0, world_size=1
    )


def _batches(setup: Setup, sampler: Any) -> Any:
    data = IterableDatasetWrapper(CutsToBatch(setup.corpus), sampler)
    return DataLoader(data, None, num_workers=setup.contender.workers, worker_init_fn=make_worker_init_fn())
