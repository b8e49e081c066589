"""The requests for each utterance, as the plan makes them on made-up indexes. `benchmarks.scale` runs it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from benchmarks.made_up import RECIPE, made_up_index
from ttsstream.format.records import PLACE, SIDECAR, SKIPS_SAMPLE, Index, add_fields, order_by_length, ranges_of
from ttsstream.plan.buckets import Population
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.state import Position

UTTERANCES, ENTRY_BYTES = 300_000, 10_240
MP3_RATE = 65_000 // 8  # bytes a second, which makes samples of about 60 kB
OPTIONS = PlanOptions(batch_size=32, max_frames=None)


def add_codes(index: Index, *, by_length: bool, with_audio: bool) -> Index:
    """Return the index as a batch with a derived column reads it, whose entries lie as `derive` would put them."""
    index = add_fields(index, {SIDECAR + "codes": PLACE, SKIPS_SAMPLE: np.bool_})
    order = order_by_length(index) if by_length else np.arange(len(index))
    places = index[SIDECAR + "codes"]
    places["shard"], places["size"] = index["shard"] + index["shard"][-1] + 1, ENTRY_BYTES
    places["offset"][order] = ENTRY_BYTES * (np.arange(len(index)) - np.searchsorted(index["shard"], index["shard"]))
    index[SKIPS_SAMPLE] = not with_audio
    return index


def count_requests(index: Index, *, by_length: bool = False) -> float:
    """Return the requests of an epoch, for each utterance."""
    plan = Plan(Population(index, RECIPE, None), replace(OPTIONS, runs_by_length=by_length))
    return sum(len(ranges_of(batch.records)) for batch in plan.batches(Position(), 0)) / len(index)


def measure_requests(lengths: NDArray[np.float64]) -> None:
    seconds = np.random.default_rng(1).choice(lengths, UTTERANCES)
    tars = made_up_index(seconds, is_grouped=False, audio_rate=MP3_RATE)
    datasets = {
        "others' tars of MP3": (tars, True),
        "  with a column in the tars' order": (tars, False),
        "packed MP3": (made_up_index(seconds, audio_rate=MP3_RATE), False),
        "packed WAV": (made_up_index(seconds), False),
    }
    print(f"Requests an utterance, for {UTTERANCES:,} utterances in batches of {OPTIONS.batch_size}:")
    print(f"  {'':<36}{'audio':>8}{'tokens':>8}{'both':>8}")
    for name, (index, by_length) in datasets.items():
        figures = [count_requests(index)]
        for with_audio in False, True:
            with_codes = add_codes(index, by_length=by_length, with_audio=with_audio)
            figures.append(count_requests(with_codes, by_length=by_length))
        print(f"  {name:<36}" + "".join(f"{figure:8.2f}" for figure in figures), flush=True)
