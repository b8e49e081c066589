"""Makes small tars, and reads what was converted of them."""

import io
import json
from pathlib import Path

import numpy as np
import soundfile

from tests.helpers import assert_same_but_for_rounding, catalog, convert, run
from tests.shard.corpora import OUT, QUICK, encoded, take
from tests.shard.samples import tar_of
from ttsstream import TTSDataset


def pack(members, name="a.tar", compress=bytes):
    """A number stands for that clip, and a dict or a list for its JSON."""

    def encode(content):
        if isinstance(content, int):
            return encoded(content)
        if isinstance(content, bytes):
            return content
        return (content if isinstance(content, str) else json.dumps(content)).encode()

    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(compress(tar_of({member: encode(content) for member, content in members.items()})))
    return name


def loaded(url=OUT):
    """Return each row's clip and text as a loader reads them."""
    data = TTSDataset(url, batch_size=1, split="all")
    utterances = map(data.utterance, data.catalog["key"].to_pylist())
    return [(round((len(each.audio) / 22050 - 0.8) * 20), each.sample.text) for each in utterances]


def assert_in_place_equals_copied(*sources, flags=""):
    """The copy stays in out/."""
    take(*sources, flags=flags)
    convert(*sources, out="index", flags=f"{QUICK} --in-place --overwrite {flags}")

    assert catalog(Path("index")) == catalog(OUT)
    assert_same_but_for_rounding(one_by_one("index"), one_by_one(OUT))
    run("ttsstream", "verify", "index")


def one_by_one(url):
    return sorted(TTSDataset(url, batch_size=1, split="all"), key=lambda batch: batch["idx"].item())


def recording(seconds, form="WAV", rate=22050):
    """Noise, so that no two stretches are alike."""
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, round(seconds * rate))
    soundfile.write(file := io.BytesIO(), noise, rate, format=form)
    return file.getvalue()
