"""Compressed audio, in somebody's tars or packed as it is: it is not rounded, and is decoded only as far as needed."""

import io
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
import webdataset

import ttsstream_shard
from tests import foreign
from tests.helpers import assert_same_batches, convert, export, manifest, run, stored_samples, valid_keys, write_tone
from ttsstream import DataError, DeviceFeatures, SettingsError, Stages, TTSDataset, TTSLoader
from ttsstream.audio import encoded
from ttsstream.decoders.libsndfile import SndFile
from ttsstream_shard.build import prepare

SOURCE = "--config f5 --set audio.codec=source"
SEGMENTS = {"segment.samples": 4096, "batch.fields": ["audio", "segment_start"]}


@pytest.fixture(scope="module")
def corpus(speech, tmp_path_factory):
    """A tar with a clip of each kind. It is indexed in place and packed as it is, both for F5-TTS."""
    folder, clips = tmp_path_factory.mktemp("compressed"), [audio for audio, *_ in speech]
    rate, inverted = speech[0][1], io.BytesIO()
    soundfile.write(inverted, np.stack([clips[5], -clips[5]], 1), 24000, format="FLAC")
    files = {
        "plain.mp3": foreign.encoded(clips[0], rate, "MP3", 24000),
        "high.flac": foreign.encoded(clips[1], rate, "FLAC", 48000),
        "same.flac": foreign.encoded(clips[2], rate, "FLAC", 24000),
        "stereo.opus": foreign.encoded(clips[3], rate, "OGG", 24000, 2, subtype="OPUS"),
        "loud.wav": foreign.encoded(clips[4] / abs(clips[4]).max() * 1.5, rate, "WAV", 24000, subtype="FLOAT"),
        "inverted.flac": inverted.getvalue(),
    }
    samples = [{"__key__": name.split(".")[0], name.split(".")[1]: data, "txt": "a ha"} for name, data in files.items()]
    tar = foreign.write_tar(folder / "clips.tar", samples)
    convert(tar, out=folder / "in place", flags="--config f5 --in-place")
    convert(tar, out=folder / "source", flags=SOURCE)
    return SimpleNamespace(tar=tar, files=files, folder=folder, in_place=folder / "in place", source=folder / "source")


def by_key(url, **options):
    return {batch["keys"][0]: batch for batch in TTSDataset(url, batch_size=1, shuffle=False, **options)}


def change_decoding(monkeypatch, change):
    """Stand in for another version of the decoders. `change` gets the samples of a whole MP3."""
    monkeypatch.setattr("ttsstream.decoders.mpg123.libmpg123", None)
    real = encoded.decode_audio
    monkeypatch.setattr(encoded, "DECODERS", [])

    def decode(data, name):
        audio = real(data, name)
        return audio._replace(channels=change(audio.channels)) if name.endswith(".mp3") else audio

    monkeypatch.setattr(encoded, "decode_audio", decode)


@pytest.mark.parametrize("kind", ["in place", "source"])
def test_an_mp3_is_not_rounded_to_16_bits(corpus, kind):
    expected = soundfile.read(io.BytesIO(corpus.files["plain.mp3"]), dtype="float32")[0]

    audio = by_key(corpus.folder / kind, overrides={"batch.fields": ["audio"]})["plain"]["audio"]

    np.testing.assert_allclose(audio[0, 0], expected, rtol=0, atol=1e-6)  # rounding would give 1.5e-5


@pytest.mark.parametrize("kind", ["in place", "source"])
@pytest.mark.parametrize("level", [{}, {"audio.peak": 0.5}, {"audio.rms_db": -30}], ids=["recorded", "peak", "rms"])
@pytest.mark.parametrize("rate", [24000, 16000])
def test_a_segment_is_that_part_of_the_whole_clip_at_the_whole_clips_level(corpus, kind, level, rate):
    url, settings = corpus.folder / kind, level | {"audio.sample_rate": rate}
    whole = by_key(url, overrides=settings | {"batch.fields": ["audio"]})

    segments = by_key(url, overrides=settings | SEGMENTS)

    assert len(segments) == len(corpus.files)
    for key, batch in segments.items():
        start = batch["segment_start"].item()
        expected = whole[key]["audio"][..., start : start + 4096]
        # Where a clip is resampled as it loads, a segment's level is measured before that, and a whole clip's after.
        is_levelled_earlier = level and (rate != 24000 or (kind, key) == ("source", "high"))
        scale = batch["audio"].norm() / expected.norm() if is_levelled_earlier else 1
        assert scale == pytest.approx(1, abs=0.1), key
        torch.testing.assert_close(batch["audio"], expected * scale, rtol=0, atol=5e-6, msg=key)


@pytest.mark.parametrize("kind", ["in place", "source"])
def test_only_a_clip_with_an_inverted_channel_is_decoded_whole_for_a_segment(corpus, kind, monkeypatch):
    whole, real = [], encoded.EncodedClip.decode
    monkeypatch.setattr(encoded.EncodedClip, "decode", lambda clip: whole.append(clip.name) or real(clip))

    by_key(corpus.folder / kind, config="vocos", overrides=SEGMENTS)

    assert whole == ["inverted.flac"]


def test_a_segment_of_packed_flac_is_decoded_alone_and_equals_that_of_wav(corpus, tmp_path, monkeypatch):
    for codec in ("wav", "flac"):
        convert(corpus.tar, out=tmp_path / codec, flags=f"--config vocos --set audio.codec={codec}")
    monkeypatch.setattr(encoded.EncodedClip, "decode", None)

    wav, flac = (by_key(tmp_path / codec, overrides=SEGMENTS).values() for codec in ("wav", "flac"))

    assert_same_batches(list(flac), list(wav))


def test_a_batch_of_text_decodes_no_audio(corpus, monkeypatch):
    monkeypatch.setattr(encoded, "_open_known", None)

    batches = by_key(corpus.in_place, overrides={"batch.fields": ["text_raw", "output_lengths"]})

    assert len(batches) == len(corpus.files)


@pytest.mark.parametrize("kind", ["in place", "source"])
@pytest.mark.parametrize("surplus", [-1105, 576])
def test_a_clips_length_does_not_depend_on_the_decoder(corpus, kind, surplus, monkeypatch):
    options = {"overrides": {"batch.fields": ["audio"]}}
    expected = by_key(corpus.folder / kind, **options)["plain"]["audio"]
    change_decoding(monkeypatch, lambda samples: np.resize(samples, (len(samples) + surplus, 1)))

    audio = by_key(corpus.folder / kind, **options)["plain"]["audio"]

    assert audio.shape == expected.shape
    torch.testing.assert_close(audio[..., :-1105], expected[..., :-1105])


@pytest.mark.parametrize("overrides", [{}, SEGMENTS], ids=["whole", "segments"])
def test_a_file_that_no_longer_decodes_is_a_bad_sample(corpus, overrides, monkeypatch):
    change_decoding(monkeypatch, lambda samples: samples[:1000])
    options = {"batch_size": 6, "overrides": overrides}
    loader = TTSLoader(TTSDataset(corpus.in_place, on_error="skip", **options))

    assert sorted(valid_keys(loader)) == ["high", "inverted", "loud", "same", "stereo"]
    assert loader.stats()["skips"] == 1
    with pytest.raises(DataError, match=r"the sample plain .* its length is not the one in the index"):
        list(TTSDataset(corpus.in_place, **options))


def test_loading_repeats_no_check_of_the_indexing(corpus, monkeypatch):
    monkeypatch.setattr(SndFile, "is_cut_short", None)
    monkeypatch.setattr(encoded, "decode_audio", None)

    assert len(by_key(corpus.in_place)) == len(corpus.files)


def test_a_raw_batch_may_hold_16_bit_and_float_clips(corpus):
    host, raw = (TTSDataset(corpus.in_place, batch_size=6, features=place) for place in ("host", "device"))
    same_rate = TTSDataset(corpus.in_place, batch_size=1, features="device", overrides={"select.keys": ["same"]})

    [expected], [batch], [alone] = host, raw, same_rate

    assert (batch["audio"].dtype, alone["audio"].dtype) == (torch.float32, torch.int16)
    torch.testing.assert_close(DeviceFeatures(raw)(batch)["mel"].exp(), expected["mel"].exp(), rtol=1e-3, atol=1e-3)


def test_the_source_codec_packs_the_files_own_bytes(corpus):
    samples = stored_samples(corpus.source)

    for name, data in corpus.files.items():
        key, extension = name.split(".")
        assert samples[key][extension] == data
        assert samples[key].keys() == {extension, "json", "txt"}
    assert manifest(corpus.source)["shards"][0]["bytes"] <= corpus.tar.stat().st_size
    run("ttsstream", "verify", corpus.source)


@pytest.mark.parametrize("config", ["f5", "matcha"])
def test_files_that_are_packed_as_they_are_load_as_they_do_in_place(corpus, config):
    options = {
        "config": config,
        "overrides": {"batch.fields": ["mel"], "text.symbols": "none", "text.phonemes": "none"},
    }

    assert_same_batches(*(list(by_key(url, **options).values()) for url in (corpus.source, corpus.in_place)))


def test_stock_webdataset_reads_shards_of_source_files(corpus):
    stages, [shard] = Stages("f5", overrides={"batch.fields": ["mel"]}), (corpus.source / "shards").iterdir()
    expected = by_key(corpus.source)

    for sample in webdataset.WebDataset(str(shard), shardshuffle=False):
        mel = stages.collate([stages.featurize(sample)])["mel"]
        torch.testing.assert_close(mel.exp(), expected[sample["__key__"]]["mel"].exp(), rtol=1e-4, atol=1e-4)


def test_a_dataset_that_is_converted_again_keeps_its_files(corpus, tmp_path):
    convert(corpus.source, out=tmp_path / "again")
    export(corpus.source, tmp_path / "export")

    assert stored_samples(tmp_path / "again") == stored_samples(corpus.source)
    exported = soundfile.read(next((tmp_path / "export").rglob("plain.wav")), dtype="float32")[0]
    np.testing.assert_allclose(exported, soundfile.read(io.BytesIO(corpus.files["plain.mp3"]))[0], atol=2e-5)


def test_a_clip_that_is_no_whole_file_is_packed_as_flac(tmp_path):
    write_tone(tmp_path / "long.mp3", seconds=3)
    write_tone(tmp_path / "whole.mp3", hertz=200)
    (tmp_path / "list.csv").write_text("audio,start,end,text\nlong.mp3,1.0,2.0,a ha\n")
    (tmp_path / "more.csv").write_text("audio,text\nwhole.mp3,a ha\n")

    done = convert(tmp_path / "list.csv", out=tmp_path / "data", flags=f"{SOURCE} --speaker one")
    convert(tmp_path / "more.csv", out=tmp_path / "data", flags="--update --speaker one")

    assert "stored as FLAC" in done.stdout + done.stderr
    names = [name for shard in sorted((tmp_path / "data/shards").iterdir()) for name in members_of(shard)]
    assert [name for name in names if name.endswith(("flac", "mp3"))] == ["long_1000ms.flac", "whole.mp3"]
    assert [batch["output_lengths"].item() for batch in by_key(tmp_path / "data").values()] == [94, 47]


def test_tars_in_place_can_be_packed_with_their_files(corpus, tmp_path):
    convert(corpus.in_place, out=tmp_path, flags="--set audio.codec=source")

    for name, data in corpus.files.items():
        key, extension = name.split(".")
        assert stored_samples(tmp_path)[key][extension] == data


def test_a_segment_that_is_all_of_its_file_keeps_it_and_an_array_becomes_flac(tmp_path):
    mp3 = write_tone(tmp_path / "a.mp3", seconds=1.004)
    rows = {
        "mp3": {"audio_filepath": str(mp3), "offset": 0.0, "duration": 1.0, "text": "a ha"},
        "flac": {"audio": {"array": soundfile.read(mp3)[0], "sampling_rate": 22050}, "text": "a ha"},
    }

    for extension, row in rows.items():
        ttsstream_shard.convert([row], tmp_path / extension, config="f5", overrides={"audio.codec": "source"})
        [sample] = stored_samples(tmp_path / extension).values()
        assert sample.keys() == {extension, "json", "txt"}


def members_of(shard):
    with tarfile.open(shard) as tar:
        return tar.getnames()


def test_a_recipe_without_energy_makes_no_mel_and_still_tells_corpora_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "log_mel", lambda audio, *_: len(audio) == 1024 or pytest.fail("it made a mel"))
    for name, hertz in ("a", 150), ("b", 250):
        write_tone(tmp_path / name / "clip.wav", hertz=hertz)
        (tmp_path / name / "list.csv").write_text("audio,speaker,text\nclip.wav,1,a ha\n")
        convert(tmp_path / name / "list.csv", out=tmp_path / name / "data", flags="--config f5")

    asked = TTSDataset(tmp_path / "a/data", batch_size=1, overrides={"batch.fields": ["speaker_energy_std"]})

    assert next(iter(asked))["speaker_energy_std"].item() > 0  # which is measured now
    with pytest.raises(SettingsError, match="both have the speakers"):
        TTSDataset([tmp_path / "a/data", tmp_path / "b/data"], batch_size=1)
