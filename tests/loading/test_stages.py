"""Our stages inside a stock WebDataset pipeline."""

import io
import tarfile

import numpy as np
import pytest
import soundfile
import soxr
import webdataset as wds

from tests import oracles
from tests.helpers import assert_same_batches, manifest, shared, write_tone
from ttsstream import DataError, SettingsError, Stages, TTSDataset


def pipeline(urls, stages, size=1, **options):
    source = wds.WebDataset(urls, shardshuffle=False)
    return source.map(stages.featurize, **options).batched(size, collation_fn=stages.collate)


def test_our_own_shards_give_the_datasets_batches(corpus):
    data = TTSDataset(corpus.url, split="all", batch_size=1, overrides={"mel.noise": 0.1})
    data.set_epoch(3)
    expected, stages = {batch["keys"][0]: batch for batch in data}, Stages(data.frontend)
    stages.set_epoch(3)
    urls = [str(corpus.url / shard["name"]) for shard in manifest(corpus.url)["shards"]]

    batches = list(wds.WebLoader(pipeline(urls, stages), batch_size=None, num_workers=2))

    assert len(batches) == 240
    assert_same_batches(batches, [expected[batch["keys"][0]] for batch in batches])


def test_our_own_shards_get_the_text_path_of_the_frontend_that_is_given(corpus):
    stages = Stages(Stages("fastpitch", overrides={"batch.fields": ["text", "text_raw"]}).frontend)

    batch = next(iter(pipeline(str(corpus.url / manifest(corpus.url)["shards"][0]["name"]), stages, 30)))

    for text, ids, length in zip(batch["text_raw"], batch["text"], batch["input_lengths"], strict=True):
        assert ids[:length].tolist() == stages.frontend.encode(text)


def test_another_tools_shard_comes_through_a_pipe_with_f0_tracked_on_the_way():
    path = shared("foreign/wenet-shards_000000000.tar")
    stages = Stages(tokenizer=str.encode, overrides={"f0.scale": "hz"})

    [batch] = pipeline(f"pipe:cat {path}", stages, 2)

    with tarfile.open(path) as tar:
        for i, key in enumerate(batch["keys"]):
            audio = soxr.resample(soundfile.read(tar.extractfile(f"{key}.wav"), dtype="float32")[0], 16000, 22050)
            frames = batch["output_lengths"][i]
            assert batch["text_raw"][i] == tar.extractfile(f"{key}.txt").read().decode().strip()
            np.testing.assert_allclose(batch["mel"][i, :, :frames], oracles.log_mel(audio, 22050), atol=2e-3)
            np.testing.assert_allclose(batch["f0"][i, :frames], oracles.pyin(audio, 22050)[0], rtol=1e-5)


def test_a_preset_needs_no_dataset_and_a_bad_sample_is_named_or_skipped(tmp_path):
    clip = write_tone(tmp_path / "a.flac", rate=48000).read_bytes()
    with wds.TarWriter(str(tmp_path / "a.tar")) as writer:
        writer.write({"__key__": "bad", "flac": b"no audio", "json": {"words": "Hi"}})
        writer.write({"__key__": "good", "flac": clip, "json": {"words": "Dr. Cat", "speaker": "b"}})
    overrides = {"speakers.ids": {"a": 0, "b": 1}}
    stages = Stages("fastpitch", layout="fastpitch", text_field="words", overrides=overrides)

    [batch] = pipeline(str(tmp_path / "a.tar"), stages, handler=wds.ignore_and_continue)

    assert stages.frontend.decode(batch[0][0]).endswith(" {K AE1 T}") and batch[7] == 1
    assert stages.frontend.unscale_f0(batch[5]).median() == pytest.approx(150, abs=2)
    with pytest.raises(DataError, match=r"a\.tar: the sample bad is unusable"):
        list(pipeline(str(tmp_path / "a.tar"), stages))
    with pytest.raises(DataError, match="no text"):
        stages.featurize({"__key__": "x", "wav": io.BytesIO().getvalue()})


@pytest.mark.parametrize(
    ("config", "tokenizer", "message"), [("default", None, "symbol table"), ("nemo", len, "statistics")]
)
def test_what_a_stream_cannot_know_is_asked_for(config, tokenizer, message):
    with pytest.raises(SettingsError, match=message):
        Stages(config, tokenizer=tokenizer)


@pytest.mark.parametrize("kind", ["wav", "flac", "ogg", "aiff"])
def test_a_cut_file_is_named(tmp_path, kind):
    whole = write_tone(tmp_path / f"a.{kind}", 2).read_bytes()
    stages = Stages("hifigan")

    assert stages.featurize({"__key__": "whole", kind: whole})["frames"] == 32
    with pytest.raises(DataError, match="the sample cut is unusable"):
        stages.featurize({"__key__": "cut", kind: whole[: len(whole) * 9 // 10]})
