"""Hugging Face datasets in streaming mode, as its guide advises: Parquet files, a shuffle buffer, and batches.

Row groups have 100 utterances, which is its own choice for audio. The files stay bytes and are not compressed, so
they are decoded as for webdataset, and not by its Audio feature, which goes through FFmpeg.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from datasets import load_dataset

from benchmarks.compare.contenders.features import BUFFER, SHARDS, Item
from benchmarks.compare.contenders.features import prepare as prepare
from benchmarks.compare.contenders.tasks import choose_batcher, make_sample
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE

ROW_GROUP = 100


def write(corpus: Corpus) -> None:
    (corpus.folder / "parquet").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(corpus.rows)), SHARDS)):
        table = pa.Table.from_pylist([make_sample(corpus, idx) for idx in rows.tolist()])
        path = corpus.folder / "parquet" / f"{number}.parquet"
        pyarrow.parquet.write_table(table, path, ROW_GROUP, compression="none", use_dictionary=False)


def loader(setup: Setup, endless: bool) -> Iterator[Item]:
    files = [f"{setup.place('parquet')}/{number}.parquet" for number in range(SHARDS)]
    make_batch = choose_batcher(setup.corpus)
    rows = load_dataset("parquet", data_files=files, split="train", streaming=True)
    for columns in rows.repeat(None).shuffle(seed=0, buffer_size=BUFFER).iter(BATCH_SIZE):
        yield make_batch([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
