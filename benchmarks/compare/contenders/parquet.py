"""Hugging Face datasets in streaming mode, as its guide advises: Parquet files, a shuffle buffer, and batches.

Row groups have 100 utterances, which is its own choice for audio. The WAV files stay bytes and are not compressed, so
SciPy decodes them as for webdataset, and not its Audio feature, which goes through FFmpeg.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from datasets import load_dataset

from benchmarks.compare.contenders.features import BUFFER, SHARDS, Features, Item, batch_of, sample_of
from benchmarks.compare.contenders.features import prepare as prepare
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE

ROW_GROUP = 100


def write(corpus: Corpus) -> None:
    (corpus.folder / "parquet").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(corpus.rows)), SHARDS)):
        table = pa.Table.from_pylist([sample_of(corpus, idx) for idx in rows.tolist()])
        path = corpus.folder / "parquet" / f"{number}.parquet"
        pyarrow.parquet.write_table(table, path, ROW_GROUP, compression="none", use_dictionary=False)


def loader(setup: Setup, endless: bool) -> Iterator[Item]:
    files, features = [f"{setup.place('parquet')}/{number}.parquet" for number in range(SHARDS)], Features(setup.corpus)
    rows = load_dataset("parquet", data_files=files, split="train", streaming=True)
    for columns in rows.repeat(None).shuffle(seed=0, buffer_size=BUFFER).iter(BATCH_SIZE):
        yield batch_of(features, [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
