"""Times the stages of a dataset's pipeline one by one, and then the whole loader, for `ttsstream bench`."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import count, cycle, islice
from typing import Any, NamedTuple

import torch

from ttsstream.dataset import TTSDataset
from ttsstream.loader import TTSLoader
from ttsstream.loading.device_features import DeviceFeatures
from ttsstream.loading.stream import Draft
from ttsstream.loading.transfer import moved, usable
from ttsstream.plan.state import Position

HELD_BATCHES = 4


class Rate(NamedTuple):
    """Mel frames in a second on the clock, and in a second of this process's CPU time."""

    wall: float
    cpu: float


def stage_rates(data: TTSDataset, seconds: float) -> dict[str, Rate]:
    """Run each of a worker's stages alone. Reading goes on through the epoch; the others repeat its first batches."""
    stream, plan, recipe = data.reader.stream(), data.reader.plan, data.frontend.recipe
    held: list[Any] = []

    def frames_of(draft: Draft) -> int:
        return int(recipe.frames(recipe.samples_of(draft.planned.records)).sum())

    def reading() -> Generator[int, None, None]:
        for draft in stream.fetch(batch for epoch in count() for batch in plan.batches(Position(epoch=epoch), 0)):
            if len(held) < HELD_BATCHES:
                held.append(draft)
            yield frames_of(draft)

    def prepare(draft: Draft) -> Draft:
        draft = stream.prepare(draft)
        for example in draft.rows:  # these wait to be asked for, and are this stage's work
            _ = example.tokens, recipe.f0.scale == "none" or example.pitch
        return draft

    stages: dict[str, Callable[[Draft], Any]] = {
        "decoding": stream.decode,
        "augmentation"
        if recipe.augment.changes
        else "resampling"
        if data.reader.setup().resamples
        else "text": prepare,
        "features": lambda draft: draft._replace(rows=[row.made() for row in stream.featurize(draft).rows]),
        "padding": stream.collate,
    }
    with closing(reading()) as reads:
        rates = {"reading": _rate(reads, seconds)}
    frames = list(map(frames_of, held))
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
    return _rate(
        _repeating(
            lambda batch: next(filter(torch.is_tensor, finish(batch).values())).sum().item(),
            moved(batches, device),
            frames,
        ),
        seconds,
    )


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
