"""Sources that are no plain list: manifests, folders, shards, YAML files, earlier work and our own datasets."""

import gzip
import io
import json
import os
import pickle
import shutil
import tarfile

import fsspec
import lmdb
import numpy as np
import pytest
import soundfile
import torch
import yaml

from tests.helpers import catalog, convert, files, manifest, rejected, shared, stored_pitch, stored_samples, write_tone
from ttsstream import TTSDataset

FRAMES = 44  # of half a second
RAMP = np.linspace(100, 200, FRAMES, dtype=np.float32)  # no tracker would find this in a steady tone


def labels(url, *columns):
    return [tuple(entry[column] for column in columns) for entry in catalog(url)]


def audio_of(sample):
    return soundfile.read(io.BytesIO(sample["wav"]), dtype="int16")[0]


def write_lines(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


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


def test_a_folder_names_the_clips_that_lack_a_transcript(tmp_path):
    for name in ("a.wav", "b.flac", "c.wav", "._a.wav"):
        write_tone(tmp_path / "voice" / name, format="wav")
    (tmp_path / "voice/a.txt").write_text("Either | or.\n")
    (tmp_path / "voice/c.lab").write_text("0 100 sil\n100 900 a\n")

    convert(tmp_path / "voice", out=tmp_path / "out")

    assert labels(tmp_path / "out", "text", "speaker") == [("Either | or.", "voice")]
    assert [(row["audio"], row["reason"]) for row in rejected(tmp_path / "out")] == [
        ("b.flac", "empty text"),
        ("c.wav", "malformed row"),
    ]


@pytest.fixture
def long_recording(tmp_path):
    audio = np.random.default_rng(0).integers(-999, 999, 3 * 22050, np.int16)
    soundfile.write(tmp_path / "long.wav", audio, 22050)
    entries = [{"offset": offset, "duration": 0.5} for offset in (0, 1.2, 2.8)] + [{"duration": 9}]
    entries = [{"audio_filepath": "long.wav", "text": "2", "normalized_text": "two", "speaker": 7} | e for e in entries]
    return write_lines(tmp_path / "train.json", entries), audio


def test_a_manifests_segments_are_cut_from_the_audio_and_from_nemos_features(long_recording, tmp_path):
    (path, audio), hertz = long_recording, np.arange(100, 100 + 259, dtype=np.float32)
    for name, values in ("pitch", hertz), ("voiced_mask", hertz != 204):
        (tmp_path / "features" / name).mkdir(parents=True)
        np.save(tmp_path / "features" / name / "long.npy", values)

    convert(path, out=tmp_path / "out", flags=f"--features {tmp_path / 'features'}")

    samples, hertz[104] = stored_samples(tmp_path / "out"), 0
    assert labels(tmp_path / "out", "text", "speaker") == [("two", "7")] * 3
    assert [(row["line"], row["reason"]) for row in rejected(tmp_path / "out")] == [(3, "cut short")]
    for key, start, length in ("long", 0, 11025), ("long_1200ms", 26460, 11025), ("long-2", 0, 66150):
        np.testing.assert_array_equal(audio_of(samples[key]), audio[start : start + length])
        np.testing.assert_array_equal(stored_pitch(samples[key])[0], hertz[start // 256 :][: 1 + length // 256])


def test_a_manifest_can_keep_one_entry_per_file(long_recording, tmp_path):
    summary = convert(long_recording[0], out=tmp_path / "out", flags="--one-per-file --text-field text").stdout

    assert labels(tmp_path / "out", "key", "text") == [("long", "2")]
    assert "3 further entries" in summary


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_fastpitchs_pitch_files_are_imported_checked_and_never_run(tmp_path):
    planted, tensor = Planted(tmp_path / "ran"), torch.tensor(RAMP)[None]

    class InsideATensor:
        def __reduce__(self):
            torch.save(planted, inner := io.BytesIO(), _use_new_zipfile_serialization=False)
            return torch.storage._load_from_bytes, (inner.getvalue(),)

    writers = {
        "zip": lambda path: torch.save(tensor, path),
        "legacy": lambda path: torch.save(tensor.double(), path, _use_new_zipfile_serialization=False),
        "view": lambda path: torch.save(torch.stack([0 * tensor[0], tensor[0]], dim=1).T[1:], path),
        "longer": lambda path: torch.save(torch.cat([tensor, tensor[:, :1]], dim=1), path),
        "absent": lambda path: None,
        "short": lambda path: torch.save(tensor[:, :-2], path),
        "normalized": lambda path: torch.save((tensor - 150) / 30, path),
        "code": lambda path: torch.save(planted, path),
        "nested": lambda path: path.write_bytes(pickle.dumps(InsideATensor())),
        "objects": lambda path: path.write_bytes(pickle.dumps(np.array([planted]))),
        "cut": lambda path: (torch.save(tensor, path), path.write_bytes(path.read_bytes()[:300])),
    }
    (tmp_path / "pitch").mkdir()
    for name, write in writers.items():
        write_tone(tmp_path / f"wavs/{name}.wav")
        write(tmp_path / f"pitch/{name}.pt")
    (tmp_path / "list.txt").write_text("".join(f"mels/{name}.pt|pitch/{name}.pt|Some text.\n" for name in writers))

    summary = convert(tmp_path / "list.txt", out=tmp_path / "out").stdout

    tracks = {key[5:]: stored_pitch(sample)[0] for key, sample in stored_samples(tmp_path / "out").items()}
    assert np.median(tracks.pop("absent")) == pytest.approx(150, abs=2) and "1 had f0 tracked" in summary
    assert sorted(tracks) == ["legacy", "longer", "view", "zip"]
    assert all(np.array_equal(track, RAMP) for track in tracks.values())
    causes = ["42 frames", "not in Hz", "only arrays and tensors", "only arrays and tensors", "no number", "cut.pt"]
    assert all(cause in row["detail"] for cause, row in zip(causes, rejected(tmp_path / "out"), strict=True))
    assert not (tmp_path / "ran").exists()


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


def test_another_tools_shard_is_repacked_whole(tmp_path):
    path = shared("foreign/wenet-shards_000000000.tar")
    with tarfile.open(path) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}

    convert(path, out=tmp_path, flags="--set audio.sample_rate=16000 --strict")

    samples = stored_samples(tmp_path)
    assert len(samples) == 2
    for entry in catalog(tmp_path):
        assert entry["text"] == members[entry["audio"].replace(".wav", ".txt")].decode().strip()
        np.testing.assert_array_equal(audio_of(samples[entry["key"]]), audio_of({"wav": members[entry["audio"]]}))


def tar_of(members):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as tar:
        for name, content in members.items():
            (header := tarfile.TarInfo(name)).size, header.mtime = len(content), 0.5
            tar.addfile(header, io.BytesIO(content))
    return stream.getvalue()


@pytest.mark.parametrize("place", ["disk", "gzip", "s3"])
def test_shards_come_by_pattern_from_any_store_with_text_in_any_usual_place(tmp_path, place, request):
    clip, planted = write_tone(tmp_path / "a.flac").read_bytes(), pickle.dumps(Planted(tmp_path / "ran"))
    shards = [
        {"x/a.mic1.flac": clip, "x/a.txt": "Größe\n".encode(), "x/a.pkl": planted, "README": b"", "x/b.txt": b"Lost"},
        {"y/a.FLAC": clip, "y/a.json": b'{"text": "Two", "speaker_id": 5, "language": "de"}', "y/c.flac": clip},
    ]
    root = f"{request.getfixturevalue('s3')}/foreign" if place == "s3" else tmp_path
    ending, pack = ("tar.gz", gzip.compress) if place == "gzip" else ("tar", bytes)
    for number, members in enumerate(shards):
        with fsspec.open(f"{root}/voice-{number:03d}.{ending}", "wb") as file:
            file.write(pack(tar_of(members)))

    convert(f"{root}/voice-{{000..001}}.{ending}", out=tmp_path / "out")

    assert labels(tmp_path / "out", "key", "text", "speaker", "language") == [
        ("x_a_mic1", "Größe", "voice", "en_US"),
        ("y_a", "Two", "5", "de"),
    ]
    assert [row["reason"] for row in rejected(tmp_path / "out")] == ["missing audio", "malformed row"]
    assert not (tmp_path / "ran").exists()
    assert "voice-002" in convert(f"{root}/voice-{{001..002}}.{ending}", out=tmp_path / "other", code=1).stderr


def test_clips_whose_names_have_dots_keep_their_own_texts(tmp_path):
    clips = [write_tone(tmp_path / "a.wav", 0.5 + n / 10).read_bytes() for n in range(2)]
    members = {"b.0.wav": clips[0], "b.1.txt": b"One", "b.1.wav": clips[1], "b.0.txt": b"Zero"}
    members |= {"c.mic1.wav": clips[0], "c.mic2.wav": clips[1], "c.txt": b"Both"}
    members |= {"d.original.txt": b"2", "d.normalized.txt": b"Two", "d.wav": clips[0]}
    (tmp_path / "a.tar").write_bytes(tar_of(members))

    convert(tmp_path / "a.tar", out=tmp_path / "out")

    assert labels(tmp_path / "out", "text", "seconds") == [
        ("Zero", 0.5),
        ("One", 0.6),
        ("Both", 0.5),
        ("Both", 0.6),
        ("Two", 0.5),
    ]


def test_a_shard_that_is_cut_anywhere_is_refused(tmp_path):
    whole = tar_of({"a.wav": write_tone(tmp_path / "a.wav").read_bytes(), "a.txt": b"One", "b.txt": b"Two"})
    with tarfile.open(fileobj=io.BytesIO(whole)) as tar:
        last = tar.getmembers()[-1]

    for length in (100, 9000, last.offset, last.offset + 100, last.offset_data + 512):
        (tmp_path / "cut.tar").write_bytes(whole[:length])
        assert "cut short" in convert(tmp_path / "cut.tar", out=tmp_path / "out", code=1).stderr


def test_a_dataset_is_converted_again_without_its_files_and_without_tracking(tmp_path):
    (tmp_path / "in/pitch").mkdir(parents=True)
    for number in range(12):
        write_tone(tmp_path / f"in/{number}.wav", hertz=100 + number)
        torch.save(torch.tensor(RAMP + number)[None], tmp_path / f"in/pitch/{number}.pt")
    rows = [f"{number}.wav|pitch/{number}.pt|The cat sat.|s{number % 2}\n" for number in (0, 99, *range(1, 12))]
    (tmp_path / "in/list.txt").write_text("".join(rows))
    convert(tmp_path / "in/list.txt", out=tmp_path / "letters", flags="--val 0.3 --config radmmm")
    shutil.rmtree(tmp_path / "in")

    convert(tmp_path / "letters", out=tmp_path / "phones", flags="--set text.phonemes=arpabet --set audio.codec=flac")
    summary = convert(tmp_path / "letters", out=tmp_path / "tracked", flags="--set f0.flavor=0.9").stdout

    kept = ("idx", "key", "audio", "text", "split", "speaker", "seconds", "source_checksum")
    assert labels(tmp_path / "phones", *kept) == labels(tmp_path / "letters", *kept)
    assert set(labels(tmp_path / "phones", "cleaned")) == {("The {K AE1 T} {S AE1 T}.",)}
    for key, sample in stored_samples(tmp_path / "phones").items():
        np.testing.assert_array_equal(stored_pitch(sample)[0], RAMP + int(key))
    assert "12 had f0 tracked again, because f0.flavor changed" in summary
    assert np.median(stored_pitch(stored_samples(tmp_path / "tracked")["9"])[0]) == pytest.approx(109, abs=2)


def test_a_held_out_list_may_only_name_its_clips(few_clips, tmp_path):
    (tmp_path / "val.txt").write_text("wavs/few0001.wav\nfew0004\n")
    convert(few_clips, out=tmp_path / "out", flags=f"--val {tmp_path / 'val.txt'}")
    (tmp_path / "val.txt").write_text("few0001\nfew0009\n")

    assert [entry["idx"] for entry in catalog(tmp_path / "out") if entry["split"] == "val"] == [1, 4]
    assert "val.txt:2" in convert(few_clips, out=tmp_path / "b", flags=f"--val {tmp_path / 'val.txt'}", code=1).stderr


def test_one_recording_in_two_splits_is_warned_of(few_clips, tmp_path):
    shutil.copy(few_clips.parent / "wavs/few0002.wav", few_clips.parent / "copy.wav")
    (few_clips.parent / "val.txt").write_text("copy.wav|ha|alto|neutral|1\n")

    summary = convert(few_clips, out=tmp_path / "out", flags=f"--val {few_clips.parent / 'val.txt'}").stdout

    assert "1 are in two splits" in summary and "wavs/few0002.wav" in summary


def test_a_password_in_a_sources_url_is_neither_shown_nor_stored(copied, web, tmp_path):
    (copied / "a.tar").write_bytes(
        tar_of({"a.wav": write_tone(tmp_path / "a.wav").read_bytes(), "a.txt": b"ha", "b.txt": b""})
    )
    url = web.endpoint.replace("://", "://user:hunter2@")

    done = convert(f"{url}/a.tar", out=tmp_path / "out")

    assert len(rejected(tmp_path / "out")) == len(catalog(tmp_path / "out")) == 1
    assert "hunter2" not in done.output + str(files(tmp_path / "out"))
