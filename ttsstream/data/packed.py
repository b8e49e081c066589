"""A dataset whose audio lies in shards that `ttsstream-shard` packed."""

import numpy as np

from ttsstream.data.stored import Snapshot
from ttsstream.format.damage import Damage, Part
from ttsstream.format.records import samples_at
from ttsstream.format.sample import Sample, decode_sample
from ttsstream.recipe.model import MAX_RATE, MIN_RATE


class PackedDataset(Snapshot):
    def decode_whole(self, record: np.void, part: Part, data: memoryview, rate: int) -> Sample | Damage:
        sample, recipe, stored_rate = decode_sample(data), self.recipe, self.recipe.audio.sample_rate
        own_rate = int(sample.details["sample_rate"]) if recipe.audio.own_rates else stored_rate
        if sample.details.get("sample_rate") != own_rate or not MIN_RATE <= own_rate <= MAX_RATE:
            return Damage("its sample rate is not the dataset's")
        frames = recipe.frames(samples_at(len(sample.audio), own_rate, stored_rate)) if recipe.f0.track else 0
        return sample if sample.pitch.shape[1] == frames else Damage("its length is not the one in the index")
