"""Hugging Face datasets' packs of the same tokens, from an Arrow file that it maps. It runs in the peers' environment.

python -m benchmarks.packing.peer LENGTHS.tsv FOLDER

For each line on stdin it loads an epoch in each of two ways, and prints their tokens a CPU-second and their fill.
"""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset
from numpy.typing import NDArray

from benchmarks.packing.tokens import CODECS, PACK_LENGTH, PACKS, build, token_rows

CODEC, ROWS_AT_ONCE = CODECS[1], 64
Pack = list[NDArray[Any]]  # each sequence's ids


def shuffled_tables(data: Dataset, size: int) -> Iterator[pa.Table]:
    order = np.random.default_rng().permutation(len(data))
    return (data[order[start : start + size].tolist()] for start in range(0, len(data), size))


def pack_at_load(data: Dataset) -> Iterator[Pack]:
    """Build each sequence, and start a new pack when it does not fit."""
    pack: Pack = []
    room = PACK_LENGTH
    for table in shuffled_tables(data, ROWS_AT_ONCE):
        for text_ids, codes in zip(table["text_ids"].to_numpy(), table["codes"].to_numpy(), strict=True):
            ids = build({"text_ids": text_ids, "codes": codes.reshape(CODEC.codebooks, -1)})["input_ids"]
            if len(ids) > room:
                yield pack
                pack, room = [], PACK_LENGTH
            pack.append(ids)
            room -= len(ids)
    yield pack


def read_stored_packs(data: Dataset) -> Iterator[Pack]:
    for table in shuffled_tables(data, PACKS):
        for ids, ends in zip(table["input_ids"].to_numpy(), table["ends"].to_numpy(), strict=True):
            yield np.split(ids, ends[:-1])


def collate(packs: list[Pack]) -> dict[str, torch.Tensor]:
    ids, labels, positions = (np.full((PACKS, PACK_LENGTH), pad) for pad in (0, -100, 0))
    for row, pack in enumerate(packs):
        start = 0
        for sequence in pack:
            end = start + len(sequence)
            ids[row, start:end], labels[row, start + 1 : end] = sequence, sequence[1:]
            positions[row, start:end] = np.arange(len(sequence))
            start = end
    return dict(
        zip(["input_ids", "labels", "position_ids"], map(torch.from_numpy, [ids, labels, positions]), strict=True)
    )


def time_epoch(packs: Iterable[Pack]) -> tuple[float, float]:
    """Return the tokens a CPU-second, and the share of the packs that they fill."""
    started, tokens, count, remaining = time.process_time(), 0, 0, iter(packs)
    while batch := list(islice(remaining, PACKS)):
        collate(batch)
        tokens, count = tokens + sum(len(sequence) for pack in batch for sequence in pack), count + len(batch)
    return tokens / (time.process_time() - started), tokens / (count * PACK_LENGTH)


def store(columns: dict[str, list[NDArray[Any]]], folder: Path) -> Dataset:
    Dataset(pa.table({name: pa.array(arrays) for name, arrays in columns.items()})).save_to_disk(folder)
    return Dataset.load_from_disk(folder).with_format("arrow")


def main(lengths: Path, folder: Path) -> None:
    rows = list(token_rows(lengths, CODEC))
    data = store({name: [row[name].ravel() for row in rows] for name in ("text_ids", "codes")}, folder / "rows")
    packs = list(pack_at_load(data))
    columns = {
        "input_ids": [np.concatenate(pack).astype(np.int16) for pack in packs],
        "ends": [np.cumsum(list(map(len, pack))) for pack in packs],
    }
    stored = store(columns, folder / "packs")
    for _ in sys.stdin:
        results = {
            "packed at load": time_epoch(pack_at_load(data)),
            "stored packs": time_epoch(read_stored_packs(stored)),
        }
        print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
