"""SPDL, as its case study of remote storage advises: tars that its own parser reads, and a stage for each step.

It reads webdataset's shards, through a buffer as large as webdataset's, and decodes WAV with its own reader, which
copies nothing. Its other decoders need FFmpeg's libraries, so soundfile decodes the workloads' audio. It has one
core, so each stage runs one job at a time.
"""

import io
import random
from collections.abc import Iterator
from itertools import count, groupby
from typing import Any
from urllib.request import ProxyHandler, build_opener

import numpy as np
import spdl.io
from spdl.pipeline import PipelineBuilder

from benchmarks.compare.contenders.features import BUFFER, Features, Item, collate
from benchmarks.compare.contenders.features import prepare as prepare
from benchmarks.compare.contenders.tasks import choose_batcher
from benchmarks.compare.setups import Setup
from benchmarks.corpus import BATCH_SIZE

BATCHES_AHEAD = 7
THREADS = 2  # one reads while the other computes


def loader(setup: Setup, endless: bool) -> Iterator[Item]:
    features, buffer, generator = Features(setup.corpus), list[dict[str, Any]](), random.Random(0)
    shards, taken = setup.tars("tars/*.tar"), list[dict[str, Any]]()

    def read(shard: str) -> Iterator[list[dict[str, Any]]]:
        with build_opener(ProxyHandler({})).open(shard) if "://" in shard else open(shard, "rb") as file:
            for key, members in groupby(spdl.io.iter_tarfile(file), lambda member: member[0].partition(".")[0]):
                buffer.append({"__key__": key} | {name.partition(".")[2]: data for name, data in members})
                if len(buffer) > BUFFER:
                    taken.append(buffer.pop(generator.randrange(BUFFER)))
                if len(taken) == BATCH_SIZE:
                    yield taken.copy()
                    taken.clear()

    def item(sample: dict[str, Any]) -> Item:
        audio = np.asarray(spdl.io.load_wav(sample["wav"]))[:, 0] * np.float32(1 / 32768)
        return features(int(sample["__key__"]), audio, sample["txt"].decode(), np.load(io.BytesIO(sample["npy"])))

    def make_default_batch(samples: list[dict[str, Any]]) -> Item:
        return collate(list(map(item, samples)))

    builder = PipelineBuilder().add_source(each for _ in count() for each in generator.sample(shards, len(shards)))
    make_batch = choose_batcher(setup.corpus) if setup.corpus.workload else make_default_batch
    pipeline = builder.pipe(read).pipe(make_batch).add_sink(2)
    with (running := pipeline.build(num_threads=THREADS)).auto_stop():
        yield from running.get_iterator()
