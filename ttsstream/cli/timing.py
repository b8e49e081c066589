"""Times the stages of a dataset's pipeline one by one, and then the whole loader, for `ttsstream bench`."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import count, cycle, islice
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from ttsstream.dataset import TTSDataset
from ttsstream.features.featurizer import Featurizer
from ttsstream.format.damage import decode_checked
from ttsstream.format.sample import Sample
from ttsstream.loader import TTSLoader
from ttsstream.plan.state import Position
from ttsstream.runtime.device_features import DeviceFeatures
from ttsstream.runtime.transfer import moved, usable
from ttsstream.storage.read_ahead import read_ahead

HELD_BATCHES = 4


class Rate(NamedTuple):
    """Mel frames in a second on the clock, and in a second of this process's CPU time."""

    wall: float
    cpu: float


def stage_rates(data: TTSDataset, seconds: float) -> dict[str, Rate]:
    """Run each of a worker's stages alone. Reading goes on through the epoch; the others repeat its first batches."""
    pipeline = data._pipeline
    held: list[Any] = []
    source, recipe, layout = pipeline.source, pipeline.frontend.recipe, pipeline.layout
    featurizer = Featurizer(pipeline.frontend, with_audio=layout.has_audio)

    def reading() -> Generator[int, None, None]:
        planned = (batch for epoch in count() for batch in pipeline.plan.batches(Position(epoch=epoch), 0))
        for batch, fetched in read_ahead(source.shards, planned, attrgetter("records")):
            if len(held) < HELD_BATCHES:
                held.append(list(zip(batch.records, fetched.parts, strict=True)))
            yield int(recipe.frames(batch.records["samples"]).sum())

    def decode(batch: list[Any]) -> list[Any]:
        decoded = [(decode_checked(record, part, recipe), int(record["idx"])) for record, part in batch]
        return [pair for pair in decoded if isinstance(pair[0], Sample)]  # the whole loader reports the others

    def prepare(batch: list[Any]) -> list[Any]:
        return [featurizer.prepare(sample, idx, 0) for sample, idx in batch]

    def pad(batch: list[Any]) -> Any:
        rows, values = [row for row, _ in batch], {row.idx: values for row, values in batch}
        lengths = max((row.frames for row in rows), default=0), max((len(row.tokens) for row in rows), default=0)
        return rows and layout.arrange(layout.pack(rows, lambda row: values[row.idx], [True] * len(rows), *lengths))

    stages: dict[str, Callable[[list[Any]], Any]] = {
        "decoding": decode,
        "augmentation" if recipe.augment.changes else "text": prepare,
        "features": lambda batch: [(row, featurizer.features(row)) for row in batch],
        "padding": pad,
    }
    with closing(reading()) as reads:
        rates = {"reading": _rate(reads, seconds)}
    frames = [sum(recipe.frames(int(record["samples"])) for record, _ in batch) for batch in held]
    for name, stage in stages.items():
        inputs, held = held, list(map(stage, held))
        rates[name] = _rate(_repeating(stage, inputs, frames), seconds / len(stages))
    return rates


def loader_rate(data: TTSDataset, workers: int, seconds: float) -> Rate:
    loader = TTSLoader(data, num_workers=workers)

    def epochs() -> Generator[int, None, None]:
        while True:
            for _batch in loader:
                yield int(loader.stats(reset=True)["frames"])

    with closing(epochs()) as batches:
        return _rate(batches, seconds)


def device_rate(data: TTSDataset, name: str, seconds: float) -> Rate:
    """Time DeviceFeatures on batches that are on the device already, and wait for each one's end."""
    device, finish = usable(name), DeviceFeatures(data)
    batches = list(islice(TTSLoader(data), HELD_BATCHES))
    frames = [int(batch["output_lengths"].sum()) for batch in batches]
    return _rate(_repeating(lambda batch: finish(batch)["mel"].sum().item(), moved(batches, device), frames), seconds)


def use_one_thread() -> None:
    torch.set_num_threads(1)  # as in a worker


def _repeating(stage: Callable[[Any], Any], inputs: list[Any], frames: list[int]) -> Iterator[int]:
    for batch, size in cycle(zip(inputs, frames, strict=True)):
        stage(batch)
        yield size


def _rate(batches: Iterator[int], seconds: float) -> Rate:
    """`batches` gives the frames of each without end. The first one pays for starting up, and is not counted."""
    next(batches)
    frames, wall, cpu = 0, time.perf_counter(), time.process_time()
    while not frames or time.perf_counter() - wall < seconds:
        frames += next(batches)
    return Rate(frames / (time.perf_counter() - wall), frames / max(time.process_time() - cpu, 1e-6))
