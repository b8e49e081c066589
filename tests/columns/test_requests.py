"""Columns beside others' tars are sorted by length, so that one request brings several utterances of a batch."""

import json
import shutil

import numpy as np
import pytest

from tests.foreign import encoded, write_tar
from tests.helpers import convert, derived_columns, export, run, valid_keys
from ttsstream import Sampling, TTSDataset, TTSLoader
from ttsstream.plan.hashing import hash_values, random_order
from ttsstream_shard import derive
from ttsstream_shard.build.sidecars import SidecarWriter

CLIPS, RATE = 384, 22050
TOKENS, BOTH, AUDIO = ["text", "codes"], ["text", "codes", "audio"], ["text", "audio"]
RUNS = Sampling(run_length=8)  # as a large dataset has by default
IN_PLACE = "--in-place --config f5 --set audio.sample_rate=22050 --set text.symbols=corpus"


def write_clips(path, numbers):
    """Write a tar of clips in no order of length, and return NeMo's manifest for them."""
    samples, lines = [], []
    for number in numbers:
        generator = np.random.default_rng(number)
        audio = generator.uniform(-0.3, 0.3, generator.integers(RATE // 3, RATE))
        text = f"clip {'abcdefghij'[number % 10]}"
        details = json.dumps({"text": text, "speaker": "ann"}).encode()
        samples.append({"__key__": f"clip{number}", "wav": encoded(audio, RATE, "WAV"), "json": details})
        lines.append(
            {"audio_filepath": f"clip{number}.wav", "duration": len(audio) / RATE, "text": text, "shard_id": 0}
        )
    write_tar(path, samples)
    return samples, lines


def codes(utterance):
    return np.full(len(utterance.audio) // 441, len(utterance.audio))


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("requests")
    write_clips(folder / "first.tar", range(CLIPS))
    convert(folder / "first.tar", out=folder / "data", flags=IN_PLACE)
    return folder / "data"


@pytest.fixture(scope="module")
def derived(indexed):
    url = shutil.copytree(indexed, indexed.with_name("derived"))
    derive(url, {"codes": codes, "more": codes})
    return url


def loader_for(url, fields, sampling=RUNS, **options):
    return TTSLoader(TTSDataset(url, batch_size=32, sampling=sampling, overrides={"batch.fields": fields}, **options))


def count_requests(url, fields):
    """Return the requests for each utterance, after checking that each came once and with its own codes."""
    loader = loader_for(url, [*fields, "audio_lengths"])
    batches = list(loader)
    assert sorted(valid_keys(batches)) == sorted(loader.dataset.catalog["key"].to_pylist())
    assert all(batch["codes"][:, 0].equal(batch["audio_lengths"].long()) for batch in batches if "codes" in batch)
    return loader.stats()["requests"] / loader.stats()["utterances"]


def test_tokens_take_a_fifth_of_a_request_for_each_column(derived):
    assert count_requests(derived, TOKENS) <= 0.2
    assert count_requests(derived, [*TOKENS, "more"]) == 2 * count_requests(derived, TOKENS)
    assert count_requests(derived, BOTH) <= 1.2


def test_so_they_do_in_a_mix_with_a_packed_dataset(derived, tmp_path):
    convert(derived, out=tmp_path / "packed")

    assert not derived_columns(tmp_path / "packed")["codes"]["is_by_length"]
    assert count_requests(tmp_path / "packed", TOKENS) <= 0.25  # these few clips make short groups
    assert count_requests({"a": derived, "b": tmp_path / "packed"}, TOKENS) <= 0.25


def test_and_where_the_texts_lie_in_a_sidecar(tmp_path):
    samples, lines = write_clips(tmp_path / "tarred" / "audio_0.tar", range(CLIPS // 2))
    write_tar(tmp_path / "tarred" / "audio_0.tar", [{"__key__": s["__key__"], "wav": s["wav"]} for s in samples])
    (tmp_path / "tarred" / "tarred_audio_manifest.json").write_text("\n".join(map(json.dumps, lines)))
    convert(tmp_path / "tarred", out=tmp_path / "data", flags=f"{IN_PLACE} --speaker ann")
    derive(tmp_path / "data", {"codes": codes})
    batches = loader_for(tmp_path / "data", ["text_raw", "codes"])
    texts = {key: text for batch in batches for key, text in zip(batch["keys"], batch["text_raw"], strict=True)}

    assert count_requests(tmp_path / "data", TOKENS) <= 0.2
    assert texts == {line["audio_filepath"].removesuffix(".wav"): line["text"] for line in lines}


def test_an_update_and_a_removal_keep_that_and_leave_a_sound_dataset(derived, tmp_path):
    url = shutil.copytree(derived, tmp_path / "data")
    write_clips(derived.with_name("second.tar"), range(CLIPS, CLIPS + 128))
    (tmp_path / "gone.txt").write_text("clip3\nclip77\n")
    convert(derived.with_name("second.tar"), out=url, flags="--in-place --update")
    derive(url, {"codes": codes, "more": codes}, update=True)
    convert(out=url, flags=f"--update --remove {tmp_path / 'gone.txt'}")

    assert loader_for(url, TOKENS).dataset.num_utterances == CLIPS + 126
    assert count_requests(url, TOKENS) <= 0.2
    run("ttsstream", "verify", url)
    export(url, tmp_path / "exported")


def test_a_column_that_is_not_sorted_keeps_the_order_of_batches(indexed, tmp_path, monkeypatch):
    url = shutil.copytree(indexed, tmp_path / "data")
    monkeypatch.setattr(SidecarWriter, "_is_by_length", lambda self, name: False)
    derive(url, {"codes": codes})

    assert valid_keys(loader_for(url, TOKENS)) == valid_keys(loader_for(indexed, AUDIO))


def test_without_buckets_a_sorted_column_leaves_the_order_of_batches_alone(indexed, derived):
    unbucketed = Sampling(bucket_width=None, run_length=8)

    assert valid_keys(loader_for(derived, BOTH, unbucketed)) == valid_keys(loader_for(indexed, AUDIO, unbucketed))


@pytest.mark.parametrize(("before", "after"), [(TOKENS, AUDIO), (AUDIO, TOKENS)])
def test_a_state_keeps_its_order_when_the_batch_reads_other_columns(derived, before, after):
    expected, first, resumed = (
        valid_keys(loader_for(derived, before)),
        *(loader_for(derived, f) for f in (before, after)),
    )
    taken = valid_keys([next(iter(first))])
    resumed.load_state_dict(first.state_dict())

    assert taken + valid_keys(resumed) == expected
    assert valid_keys(loader_for(derived, after)) != expected


def test_the_quick_shuffle_of_a_long_queue_is_the_order_of_its_hashes():
    values = np.arange(2**22 + 2**21)
    hashes = hash_values(values, 1)[random_order(values, 1)]

    assert (hashes[1:] > hashes[:-1]).all()
    assert (hashes[1:] >> np.uint64(23) == hashes[:-1] >> np.uint64(23)).any()  # so ties had to be broken
