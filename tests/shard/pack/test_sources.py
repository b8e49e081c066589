"""YAML files that stand for several sources, and held-out sources."""

import json
import pickle

import lmdb
import numpy as np
import pytest
import torch
import yaml

from tests.helpers import catalog, convert, manifest, rejected, stored_pitch, stored_samples, write_tone
from tests.shard.samples import FRAMES, RAMP, Planted, audio_of, labels
from ttsstream import TTSDataset


def write_lmdb(path, entries):
    with lmdb.open(str(path), map_size=2**24) as database, database.begin(write=True) as transaction:
        for key, value in entries.items():
            transaction.put(key.encode(), pickle.dumps(value))


def test_a_yaml_file_gives_each_source_its_own_settings(tmp_path):
    for name in ("one/audio/a.wav", "one/audio/b.wav", "two/anna/a.wav", "two/bob/a.wav"):
        write_tone(tmp_path / name, hertz=100 + len(name) * 7 + ord(name[-5]))
    (tmp_path / "one/train.txt").write_text("a.wav|Eins.")
    (tmp_path / "one/dev.txt").write_text("b.wav|Zwei.")
    (tmp_path / "two/anna/a.lab").write_bytes("Très\r\nbien.\r\n".encode("utf-16"))
    (tmp_path / "two/bob/a.txt").write_text("Oui.")
    (tmp_path / "all.yaml").write_text(
        "config: radmmm\nlanguage: fr_FR\nsources:\n"
        "- {path: one/train.txt, audio_root: one/audio, language: de_DE, speaker: 007, corpus: no}\n"
        "- {path: one/dev.txt, split: val, language: de_DE, speaker: 007}\n"
        "- {path: two, speaker: '{corpus}-{folder}'}\n"
    )

    convert(tmp_path / "all.yaml", out=tmp_path / "out", flags="--strict")

    assert labels(tmp_path / "out", "key", "text", "speaker", "language", "corpus", "split") == [
        ("a", "Eins.", "007", "de_DE", "no", "train"),
        ("anna_a", "Très bien.", "two-anna", "fr_FR", "two", "train"),
        ("bob_a", "Oui.", "two-bob", "fr_FR", "two", "train"),
        ("b", "Zwei.", "007", "de_DE", "no", "val"),
    ]
    assert manifest(tmp_path / "out")["recipe"]["f0"]["flavor"] == "0.8"


@pytest.mark.parametrize(
    ("content", "message"),
    [("sources: [{path: a, speker: b}]", "Did you mean 'speaker'"), ("mel: {n_mels: 40}", "with --config")],
)
def test_a_wrong_yaml_file_names_the_cure(tmp_path, content, message):
    (tmp_path / "all.yaml").write_text(content)

    assert message in convert(tmp_path / "all.yaml", out=tmp_path / "out", code=2).stderr


@pytest.mark.parametrize("cache", ["lmdb_cache_path", "betabinom_cache_path"])
def test_radmmms_data_yaml_gives_its_corpora_splits_settings_and_caches(tmp_path, cache):
    audio = np.random.default_rng(0).integers(-999, 999, 11025).astype(np.float32)
    track = {"f0": torch.tensor(RAMP), "voiced_mask": torch.ones(FRAMES), "p_voiced": np.full(FRAMES, 0.75)}
    name = "ljs_22khz_a.wav_f0_sr22050_fl1024_hl256_f0min70.0_f0max640.0_logTrue.pt"
    entries = {"a": {"audio": torch.tensor(audio), "sampling_rate": np.int64(22050)}, "bad": Planted(tmp_path / "ran")}
    write_lmdb(tmp_path / "audio", {f"/elsewhere/ljs/22khz/{key}.wav": value for key, value in entries.items()})
    if cache == "lmdb_cache_path":
        write_lmdb(tmp_path / "cache", {f"data_cache/{name}": track, "a prior": 1})
    else:
        (tmp_path / "cache").mkdir()
        torch.save(track, tmp_path / "cache" / name)
    write_tone(tmp_path / "de/22khz/b.wav")
    (tmp_path / "train.txt").write_text("a.wav|{h ɐ z}|ljs|other|0.5\nbad.wav|{a}|ljs|other|1\n", "utf-8")
    (tmp_path / "val.txt").write_text("b.wav|Hallo|karl|Sad|0.5\n")
    lists = {"sampling_rate": "22khz", "filelist_basedir": str(tmp_path)}
    english = {"basedir": "/elsewhere/ljs", "filelist": "train.txt", "phonemized": True, "lmdbpath": "audio"}
    data = {
        "training_files": {"LJS": lists | english},
        "validation_files": {"HUI": lists | {"basedir": "de", "filelist": "val.txt", "language": "de_DE"}},
        "f0_min": 70.0,
        "n_mel_channels": 40,
        "use_log_f0": 0,
        "use_prior_interpolator": False,
        "dur_max": 9,
        "include_emotions": [[["sad", "bored"], False]],
        "f0_pred_type": "norm_log_f0",
        "batch_size": 8,
        cache: "cache",
        "use_wave_augmentations": True,
        "wave_aug_config": {
            "aug_types": ["none", "scale_formant"],
            "aug_scales": [1, 0.9],
            "aug_probabilities": [3, 1],
        },
    }
    (tmp_path / "data.yaml").write_text(yaml.safe_dump({"data": data}))

    done = convert(tmp_path / "data.yaml", out=tmp_path / "out", flags="--set select.max_seconds=8")

    assert "ignoring batch_size\n" in done.stderr
    assert labels(tmp_path / "out", "corpus", "language", "split") == [
        ("LJS", "en_US", "train"),
        ("HUI", "de_DE", "val"),
    ]
    assert "only arrays" in rejected(tmp_path / "out")[0]["detail"] and not (tmp_path / "ran").exists()
    sample, recipe = stored_samples(tmp_path / "out")["a"], TTSDataset(tmp_path / "out", batch_size=1).frontend.recipe
    np.testing.assert_array_equal(audio_of(sample), audio)
    np.testing.assert_array_equal(stored_pitch(sample), [RAMP, track["p_voiced"]])
    assert json.loads(sample["json"])["phonemized"]
    assert (recipe.f0.flavor, recipe.f0.scale, recipe.mel.n_mels, recipe.prior.kind) == ("0.8", "hz", 40, "exact")
    assert (recipe.select.max_seconds, recipe.select.exclude_emotions) == (8, ("sad",))
    assert recipe.augment.changes == (("none", 1, 3), ("formant", 0.9, 1))


@pytest.fixture
def data_yaml(tmp_path):
    """Converts two emotions of one speaker under RAD-MMM's settings, and gives the dataset and what was said."""

    def convert_with(**settings):
        write_tone(tmp_path / "22khz/a.wav")
        write_tone(tmp_path / "22khz/b.wav", hertz=200)
        (tmp_path / "train.txt").write_text("a.wav|Ja|ljs|other|0.5\nb.wav|Nein|ljs|sad|0.5\n")
        corpus = {"basedir": ".", "sampling_rate": "22khz", "filelist": "train.txt", "language": "de_DE"}
        (tmp_path / "data.yaml").write_text(yaml.safe_dump({"data": {"training_files": {"LJS": corpus}} | settings}))
        said = convert(tmp_path / "data.yaml", out=tmp_path / "out").stderr
        return TTSDataset(tmp_path / "out", batch_size=2), " ".join(said.split())

    return convert_with


def test_radmmms_speaker_filter_may_name_the_emotion(data_yaml):
    data, _ = data_yaml(combine_speaker_and_emotion=True, include_speakers=[[["ljs-other"], True]])

    assert next(iter(data))["keys"] == ["a"] and data.speaker_ids == {"ljs-other": 0, "ljs-sad": 1}


@pytest.mark.parametrize("bounds", [{}, {"dur_min": 0.1}, {"dur_min": None, "dur_max": 9}])
def test_where_radmmm_fills_in_an_absent_key_otherwise_the_converter_says_so(data_yaml, bounds):
    _, said = data_yaml(**bounds)

    assert "RAD-MMM takes all for en_US" in said and "RAD-MMM keeps every clip" in said


def test_the_cures_for_those_keys_give_radmmms_behaviour(data_yaml):
    data, said = data_yaml(use_multilingual_model=False, dur_min=None, dur_max=None)
    select = data.frontend.recipe.select

    assert "RAD-MMM" not in said
    assert (data.accent_ids, select.min_seconds, select.max_seconds) == ({"en_US": 0}, None, None)


def test_a_held_out_list_may_only_name_its_clips(few_clips, tmp_path):
    (tmp_path / "val.txt").write_text("wavs/few0001.wav\nfew0004\n")
    convert(few_clips, out=tmp_path / "out", flags=f"--val {tmp_path / 'val.txt'}")
    (tmp_path / "val.txt").write_text("few0001\nfew0009\n")

    assert [entry["idx"] for entry in catalog(tmp_path / "out") if entry["split"] == "val"] == [1, 4]
    assert "val.txt:2" in convert(few_clips, out=tmp_path / "b", flags=f"--val {tmp_path / 'val.txt'}", code=1).stderr
