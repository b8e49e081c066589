"""Hugging Face datasets as it is mostly used for tokens: an Arrow file that is mapped, and read in any order.

The codes are a flat list of int16, and a batch's rows come as one Arrow table, which is its fastest format.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from datasets import Dataset

from benchmarks.compare.contenders.tasks import Batch, Row, Task
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE, CODEBOOKS


def write(corpus: Corpus) -> None:
    codes = pa.array([np.load(path).ravel() for path, _ in corpus.rows], pa.list_(pa.int16()))
    table = pa.table({"text": [text for _, text in corpus.rows], "codes": codes})
    Dataset(table).save_to_disk(corpus.folder / "mapped")


def loader(setup: Setup, endless: bool) -> Iterator[Batch]:
    data = Dataset.load_from_disk(setup.place("mapped")).with_format("arrow")
    task, generator = Task(setup.corpus), np.random.default_rng(0)
    while True:
        for numbers in generator.permutation(len(data)).reshape(-1, BATCH_SIZE).tolist():
            table = data[numbers]
            codes = [each.reshape(CODEBOOKS, -1) for each in table["codes"].to_numpy()]
            yield task.make_batch(map(Row, numbers, table["text"].to_pylist(), codes))
