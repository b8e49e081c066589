"""Made-up datasets of token ids, without audio."""

import numpy as np

from ttsstream_shard import convert

FRAME_RATE = 50
WEIGHTS = {"text_ids": 1, "codes": 2}
COLUMNS = ["text_ids:npy", "codes:npy", "session:text", "take:number", "prompt:text"]


def token_rows(count=400, seed=0, corpus="talk"):
    """Four speakers, with sessions of five rows. A row's prompt is the next one of its session."""
    generator = np.random.default_rng(seed)
    for number in range(count):
        frames = int(generator.integers(25, 250))
        yield {
            "id": f"{corpus}{number:04d}",
            "text": "a" * int(generator.integers(3, 40)),
            "speaker": f"{corpus}-voice{number % 4}",
            "text_ids": generator.integers(3, 100, int(generator.integers(3, 60))),
            "codes": generator.integers(100, 1000, (2, frames)),
            "session": f"session {number // 5}",
            "take": number // 10,
            "prompt": f"{corpus}{number // 5 * 5 + (number + 1) % 5:04d}",
        }


def convert_tokens(url, rows=None, corpus="talk", **options):
    rows = token_rows(corpus=corpus) if rows is None else rows
    rates = {"codes": FRAME_RATE, "text_ids": None}
    convert(rows, url, no_audio=True, corpus=corpus, **{"columns": COLUMNS, "frame_rates": rates} | options)
    return url


def number_in(key):
    return int(key[-4:])


def build(utterance):
    """BOS, the text, the codes frame by frame, and EOS. It is WEIGHTS long, and 2 more."""
    ids = np.r_[1, utterance["text_ids"], utterance["codes"].T.ravel(), 2]
    return {"input_ids": ids, "labels": ids}


def damage(url, key):
    """Spoil the sample of one row."""
    for shard in (url / "shards").iterdir():
        shard.write_bytes(shard.read_bytes().replace(f"{key}.txt".encode(), f"{key}.tXt".encode()))
