"""Lengths that come in clusters, and one that is far too long."""

import logging
import resource
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import xxhash

from benchmarks.made_up import made_up_index, publish_made_up
from tests.helpers import convert, valid_keys, write_tone
from ttsstream import Hooks, Sampling, SettingsError, Shapes, TTSDataset, TTSLoader

CHEAP = {"overrides": {"batch.fields": ["output_lengths"]}}


def made_up(folder, seconds, real=False):
    index = made_up_index(np.array(seconds, float))
    publish_made_up(folder, index, index["idx"] if real else ())
    return folder


@pytest.fixture(scope="module")
def clustered(tmp_path_factory):
    return made_up(tmp_path_factory.mktemp("clustered"), [0.3] * 2000 + [10] * 40, real=True)


def digest(batches):
    return xxhash.xxh64_hexdigest(repr([sorted(batch["idx"].tolist()) for batch in batches]).encode())


@pytest.mark.parametrize("shapes", [Shapes(), Shapes(max_shapes=3)])
@pytest.mark.parametrize(
    "seconds",
    [
        [0.3] * 2000 + [10] * 40,
        [0.3] * 2000 + [10] * 3,
        [0.3] * 500 + [10] * 40,
        [0.3] * 2000 + [3] * 300 + [10] * 5,
        [*np.linspace(0.3, 0.31, 2000), 10],
        [10] * 5000 + [19] * 3,
    ],
)
def test_a_few_long_clips_do_not_size_the_batches_of_many_short_ones(tmp_path, seconds, shapes):
    fewest = sum(1 + round(each * 22050) // 256 for each in seconds) / 8000

    assert len(TTSDataset(made_up(tmp_path, seconds), max_frames=8000, shapes=shapes)) <= 1.05 * fewest + 2


def test_nor_do_they_pad_them(clustered):
    loader = TTSLoader(TTSDataset(clustered, batch_size=32, **CHEAP))

    assert len(set(valid_keys(loader))) == 2040 and loader.stats()["padding"] < 0.2


def test_buckets_that_were_turned_off_stay_off(clustered):
    assert len(TTSDataset(clustered, max_frames=8000, sampling=Sampling(bucket_width=None))) == 227


def test_a_state_from_before_buckets_were_split_resumes_in_its_own_order(clustered, caplog):
    """The state and the digests are those of the first release."""
    loader = TTSLoader(TTSDataset(clustered, max_frames=8000, **CHEAP))
    settings = {"split": "train", "seed": "0", "shuffle": "True", "drop_last": "False"}
    state = {"format_version": 1, "version": loader.dataset.version, "settings": settings, "epoch": 0, "step": 200}
    loader.load_state_dict(state | {"micro_step": 0, "sizing": [None, 8000, 1, 1, None], "layout": [1, 1]})

    assert digest(loader) == "c1562e8e24723221"
    assert "227 steps an epoch. A fresh one would pad far less, in 12" in caplog.text
    later = TTSLoader(TTSDataset(clustered, max_frames=8000, **CHEAP))
    later.load_state_dict(loader.state_dict())
    assert len(later) == 227 and digest(later) == "7a2a43b24d76d9e1"


@pytest.mark.parametrize("size", [{"max_frames": 8000}, {"max_frames": 10**6}, {"batch_size": 100}])
def test_a_run_with_split_buckets_resumes_exactly_with_any_size(clustered, size):
    def loader(state=None, **size):
        made = TTSLoader(TTSDataset(clustered, **size, **CHEAP))
        if state:
            made.load_state_dict(state)
        return made

    first = loader(max_frames=8000)
    taken = list(islice(first, 3))
    second = loader(first.state_dict(), **size)
    taken.append(next(iter(second)))
    taken += loader(second.state_dict(), **size)

    assert sorted(valid_keys(taken)) == sorted(map(str, range(2040)))
    assert size != {"max_frames": 8000} or digest(taken) == digest(loader(**size))


@pytest.fixture(scope="module")
def one_long(tmp_path_factory):
    """Its prior has 5,168 frames and 5,000 tokens: 0.1 GB a row."""
    folder = tmp_path_factory.mktemp("one_long")
    write_tone(folder / "long.wav", 60), write_tone(folder / "short.wav")
    rows = [
        f"long.wav|{'ha ' * 1666}ha",
        *(f"short.wav|ha {'o' * (1 + n % 20)} {'a' * (1 + n // 20)}" for n in range(99)),
    ]
    (folder / "list.txt").write_text("\n".join(rows))
    convert(folder / "list.txt", out=folder / "out", flags="--val 0")
    return folder / "out"


def test_a_clip_that_no_memory_could_batch_is_named_before_the_run(one_long):
    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))

    program = f"import ttsstream; ttsstream.TTSDataset({str(one_long)!r}, batch_size=100)"
    done = subprocess.run(
        [sys.executable, "-c", program], preexec_fn=capped, capture_output=True, text=True, timeout=120
    )

    assert (
        "SettingsError: long (long.wav) has 60 s and 5,000 tokens, so its batch of 100 would take 9.6 GiB"
        in done.stderr
    )
    assert "select.max_seconds" in done.stderr


def test_an_outsized_batch_is_a_warning_unless_the_prior_is_not_wanted(one_long, caplog):
    with caplog.at_level(logging.WARNING):
        TTSDataset(one_long, batch_size=32)
        TTSDataset(one_long, max_frames=10_000)
        TTSDataset(one_long, batch_size=100, overrides={"batch.fields": ["text", "mel"]})
        assert not caplog.text
        TTSDataset(one_long, batch_size=100, features="device")

    assert "long (long.wav) has 60 s" in caplog.text


def test_running_out_of_memory_names_the_batchs_longest_clip(one_long):
    vast = Hooks(features={"vast": lambda utterance: np.zeros((10**7, 0) if utterance.key == "long" else (0, 10**7))})
    data = TTSDataset(one_long, batch_size=2, shuffle=False, hooks=vast, overrides={"prior.kind": "none"})

    with pytest.raises(SettingsError, match=r"no memory for a batch of 2 rows .* whose longest is long"):
        data.largest_batch()
