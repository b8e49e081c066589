"""Speaker statistics for another recipe than the conversion's, from a fixed sample of the train split."""

import numpy as np

from ttsstream.audio.segment import as_loaded
from ttsstream.data.dataset import Dataset
from ttsstream.data.tally import Tally, frame_sums
from ttsstream.dsp.mel import log_mel
from ttsstream.dsp.pitch import pitch_of
from ttsstream.errors import DataError
from ttsstream.format.records import Index
from ttsstream.format.sample import Sample
from ttsstream.format.statistics import Statistics
from ttsstream.plan.hashing import hashed, key_of
from ttsstream.recipe.model import Recipe

LEAST, EACH, MOST = 1000, 4, 20_000  # utterances: in all, for each speaker, and in all again
CHUNK = 32


def sample_for_statistics(index: Index) -> Index:
    """Take each speaker's utterances in turn, so that every one gets some."""
    index = index[index["split"] == index["split"].min()]
    index = index[np.lexsort((hashed(index["idx"], key_of("statistics")), index["speaker"]))]
    turns = np.arange(len(index)) - np.searchsorted(index["speaker"], index["speaker"])
    count = min(max(LEAST, EACH * int((turns == 0).sum())), MOST)
    return np.asarray(index[np.argsort(turns, kind="stable")[:count]])


def measured_afresh(dataset: Dataset, records: Index, recipe: Recipe) -> Statistics:
    tally, rate, found = Tally(), recipe.audio.sample_rate, 0
    for chunk, fetched in dataset.fetch(np.split(records, range(CHUNK, len(records), CHUNK)), lambda chunk: chunk):
        for record, parts in zip(chunk, fetched.parts, strict=True):
            if (
                isinstance(sample := dataset.decode(record, parts, rate), Sample)
                and recipe.frames(record["samples"]) > 0
            ):
                audio = as_loaded(sample, recipe)
                hertz = (sample.pitch if sample.pitch.size else pitch_of(audio, recipe))[0]
                voice = sample.details["speaker"], sample.details.get("emotion", "neutral")
                tally.add(voice, "train", frame_sums(hertz, log_mel(audio, rate, recipe.mel)))
                found += 1
    if not found:
        raise DataError(f"{dataset.url}: no sample can be read, so no statistics. Run `ttsstream verify`.")
    return tally.statistics(None)
