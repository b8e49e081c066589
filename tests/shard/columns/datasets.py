"""Small datasets for the tests of columns, and what reads their columns back."""

import numpy as np

from ttsstream import TTSDataset
from ttsstream_shard import convert

RATE = 22050
QUICK = {"f0.track": False, "f0.scale": "none"}


def tone(number, seconds=None):
    seconds = seconds or 0.6 + 0.1 * number
    return (0.3 * np.sin(np.arange(round(seconds * RATE)) * (0.04 + number / 1000))).astype(np.float32)


def make_rows(numbers):
    return [{"id": f"c{n}", "audio": tone(n), "sample_rate": RATE, "text": f"Say {n}."} for n in numbers]


def make_dataset(url, numbers=range(8), **options):
    """Eight clips lie in several shards."""
    convert(make_rows(numbers), url, overrides=QUICK, shard_size=60_000, **options)
    return url


def read_column(url, name):
    """Return each key's value without its padding, as lists or a text."""
    values = {}
    for batch in TTSDataset(url, split="all", batch_size=1, overrides={"batch.fields": [name]}):
        value = batch[name][0]
        values[batch["keys"][0]] = value if isinstance(value, str) else value.tolist()
    return values
