"""Times the stages of a dataset's pipeline one by one, and then the whole loader, for `ttsstream bench`."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import count, cycle, islice
from typing import Any, NamedTuple

import torch

from ttsstream.dataset import TTSDataset
from ttsstream.device_features import DeviceFeatures
from ttsstream.features.audio import WAVEFORM
from ttsstream.features.f0 import PITCH
from ttsstream.features.feature import dependencies
from ttsstream.features.text import TOKENS
from ttsstream.features.utterance import Utterance
from ttsstream.loader import TTSLoader
from ttsstream.loading.collate import RowValues
from ttsstream.loading.lengths import longest
from ttsstream.loading.stream import Decoded
from ttsstream.loading.transfer import check_device, move_batch
from ttsstream.plan.epochs import PlannedBatch
from ttsstream.plan.state import Position

HELD_BATCHES = 4


class Rate(NamedTuple):
    """Mel frames in a second on the clock, and in a second of this process's CPU time."""

    wall: float
    cpu: float


def stage_rates(data: TTSDataset, seconds: float) -> dict[str, Rate]:
    """Run each of a worker's stages alone. Reading goes on through the epoch; the others repeat its first batches."""
    stream, plan, recipe = data.reader.stream(), data.reader.plan, data.frontend.recipe
    collator, resolution = stream.collator, stream.collator.resolution
    held: list[Any] = []

    def frames_of(batch: PlannedBatch) -> int:
        return int(recipe.frames(recipe.samples_of(batch.records)).sum())

    def read() -> Generator[int, None, None]:
        endless = (batch for epoch in count() for batch in plan.batches(Position(epoch=epoch), 0))
        for batch, arrived in stream.fetch(endless):
            if len(held) < HELD_BATCHES:
                held.append((batch, arrived))
            yield frames_of(batch)

    def prepare(decoded: Decoded) -> list[Utterance]:
        utterances = stream.prepare(decoded)
        for utterance in utterances:  # these wait to be asked for, and are this stage's work
            for feature in (WAVEFORM, TOKENS, PITCH):
                if feature in needed:
                    utterance.compute(feature)
        return utterances

    def featurize(utterances: list[Utterance]) -> RowValues:
        rows = collator.values_of(utterances, resolution)
        for each in utterances:  # or a repeat would find its features ready
            each.forget(made_here)
        return rows

    needed = dependencies(resolution.features, recipe)
    made_here = [feature for feature in needed if feature.on_device]
    stages: dict[str, Callable[[Any], Any]] = {
        # A segment is decoded once it has been chosen, so that counts with the next stage.
        "decoding": lambda fetched: stream.decode(*fetched, lazily=bool(recipe.segment.samples)),
        _name_preparation(data): prepare,
        "features": featurize,
        "padding": lambda rows: collator.pad(rows, longest(rows.lengths)),
    }
    with closing(read()) as reads:
        rates = {"reading": _rate(reads, seconds)}
    frames = [frames_of(batch) for batch, _ in held]
    for name, stage in stages.items():
        inputs, held = held, list(map(stage, held))
        rates[name] = _rate(_repeat_stage(stage, inputs, frames), seconds / len(stages))
    return rates


def _name_preparation(data: TTSDataset) -> str:
    """Name the stage between decoding and the features after its slowest work."""
    if data.frontend.recipe.augment.changes:
        return "augmentation"
    if data.frontend.recipe.segment.samples and not data.reader.view.resamples:
        return "segments"
    return "resampling" if data.reader.view.resamples else "text"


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
    device, finish = check_device(name), DeviceFeatures(data)
    batches = list(islice(TTSLoader(data), HELD_BATCHES))
    frames = [int(batch["output_lengths"].sum()) for batch in batches]

    def finish_and_wait(batch: dict[str, Any]) -> None:
        next(filter(torch.is_tensor, finish(batch).values())).sum().item()

    return _rate(_repeat_stage(finish_and_wait, move_batch(batches, device), frames), seconds)


def use_one_thread() -> None:
    torch.set_num_threads(1)  # as in a worker


def _repeat_stage(stage: Callable[[Any], Any], inputs: list[Any], frames: list[int]) -> Iterator[int]:
    for batch, size in cycle(zip(inputs, frames, strict=True)):
        stage(batch)
        yield size


def _rate(batches: Iterator[int], seconds: float) -> Rate:
    """Measure an endless stream of each batch's frames. The first batch pays for starting up, and is not counted."""
    next(batches)
    frames, wall, cpu = 0, time.perf_counter(), time.process_time()
    while not frames or time.perf_counter() - wall < seconds:
        frames += next(batches)
    return Rate(frames / (time.perf_counter() - wall), frames / max(time.process_time() - cpu, 1e-6))
