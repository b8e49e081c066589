"""A dataset written back out, as other programs read it and as we do."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

from tests import oracles
from tests.helpers import catalog, convert, export, stored_pitch, stored_samples
from tests.shard.samples import write_lines
from ttsstream import TTSDataset
from ttsstream.sample_corpus.speech import write_corpus


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A dataset of two languages and splits, which was updated, and whose recipe names files that are gone."""
    folder = tmp_path_factory.mktemp("export")
    lists = [
        write_corpus(folder / f"in/{name}.txt", 8, syllables=(2, 5), seed=len(name)) for name in ("de_DE", "other")
    ]
    (folder / "in/words").write_text("HA  HH AA1\nSO  S OW1\nKI  K IY1\nKI(1)  K AY1\n")
    for path in lists:
        rows = [row.split("|") for row in path.read_text().splitlines()]
        path.write_text("".join("|".join([row[0], f'"Ha, {row[1]}', *row[2:]]) + "\n" for row in rows))
    flags = f"--set text.phonemes=arpabet --set text.dictionary={folder}/in/words --set audio.trim_db=10 --val 0.3"
    convert(
        *lists,
        out=folder / "out",
        flags=f"{flags} --set audio.codec=flac --set audio.peak=0.9 --set speakers.combine_emotion=true",
    )
    (folder / "in/more.txt").write_text("wavs/other0001.wav|Aaron's b|aaron|sad|1")
    convert(folder / "in/more.txt", out=folder / "out", flags="--update --corpus more --language ar")
    shutil.rmtree(folder / "in")
    return folder


def by_key(url, split):
    return {
        batch["keys"][0].removeprefix("wavs_").removeprefix("mels_"): batch
        for batch in TTSDataset(url, split=split, batch_size=1)
    }


@pytest.mark.parametrize("flags", ["filelist", "fastpitch", "fastpitch --mels", "nemo"])
def test_export_then_convert_gives_the_same_features(home, tmp_path, flags):
    export(home / "out", tmp_path / "files", f"--as {flags}")

    summary = convert(tmp_path / "files/sources.yaml", out=tmp_path / "again", flags="--strict").stdout

    assert "had f0 tracked" not in summary
    names = ["mel", "f0", "voiced_mask", "energy_avg", "text", "attn_prior", "speaker_ids", "accent_ids"]
    names += ["speaker_f0_mean", "speaker_energy_std"] + ["p_voiced"] * (flags == "filelist")
    for split in ("train", "val"):
        old, new = by_key(home / "out", split), by_key(tmp_path / "again", split)
        assert new.keys() == {f"wavs_{key}" for key in old}
        for key, batch in old.items():
            assert new[f"wavs_{key}"]["text_raw"] == batch["text_raw"]
            torch.testing.assert_close(*({name: each[name] for name in names} for each in (new[f"wavs_{key}"], batch)))


def test_the_files_are_those_that_the_trainers_read(few_clips, tmp_path):
    convert(few_clips, out=tmp_path / "out")
    for form in ("filelist", "fastpitch", "nemo"):
        export(tmp_path / "out", tmp_path / form, f"--as {form}" + " --mels" * (form == "fastpitch"))
    entry, samples = catalog(tmp_path / "out")[0], stored_samples(tmp_path / "out")
    key, hertz = entry["key"], stored_pitch(samples[entry["key"]])[0]
    audio, rate = soundfile.read(few_clips.parent / entry["audio"], dtype="float32")

    path, *labels, seconds = (tmp_path / "filelist/train.txt").read_text().splitlines()[0].split("|")
    assert labels == [entry["text"], entry["speaker"], entry["emotion"]]
    assert float(seconds) == pytest.approx(len(audio) / rate, abs=1e-5)
    np.testing.assert_array_equal(soundfile.read(tmp_path / "filelist" / path, dtype="float32")[0], audio)

    mel, pitch, text, speaker = (tmp_path / "fastpitch/train.txt").read_text().splitlines()[0].split("|")
    mel, pitch = (torch.load(tmp_path / "fastpitch" / name, weights_only=True) for name in (mel, pitch))
    assert (text, int(speaker)) == (
        entry["text"],
        TTSDataset(tmp_path / "out", batch_size=1).speaker_ids[entry["speaker"]],
    )
    np.testing.assert_allclose(mel, oracles.log_mel(audio, rate), atol=2e-3)
    np.testing.assert_array_equal(pitch, hertz[None])

    record = json.loads((tmp_path / "nemo/train.json").read_text().splitlines()[0])
    assert (record["audio_filepath"], record["text"]) == (f"wavs/{key}.wav", entry["text"])
    for name, values in {"pitch": hertz, "voiced_mask": hertz > 0, "energy": np.linalg.norm(mel, axis=0)}.items():
        stored = np.load(tmp_path / f"nemo/features/{name}/wavs/{key}.npy")
        assert stored.dtype == values.dtype and np.allclose(stored, values)


def test_an_export_never_replaces_a_file_or_cuts_a_text(few_clips, tmp_path):
    (tmp_path / "list.json").write_text(json.dumps({"audio_filepath": "clips/wavs/few0000.wav", "text": "a|b\nc"}))
    convert(tmp_path / "list.json", out=tmp_path / "out", flags="--corpus ../..")

    assert "not empty" in export(tmp_path / "out", few_clips.parent, "--as nemo", code=2).stderr
    assert "--as nemo" in export(tmp_path / "out", tmp_path / "files", code=1).stderr
    export(tmp_path / "out", tmp_path / "files", "--as nemo")
    assert json.loads((tmp_path / "files/train.json").read_text())["text"] == "a|b\nc"


@pytest.mark.parametrize("speaker", ["x\ny", "x\ry", "x\u2028y", "x|y"])
def test_an_export_never_makes_one_speaker_of_two(few_clips, tmp_path, speaker):
    names = [speaker, "x y"]
    rows = [{"audio_filepath": f"clips/wavs/few000{n}.wav", "text": "ha", "speaker": names[n]} for n in range(2)]
    convert(write_lines(tmp_path / "list.json", rows), out=tmp_path / "out")

    assert f"speaker of clips_wavs_few0000, {speaker!r}" in export(tmp_path / "out", tmp_path / "list", code=1).stderr
    assert not (tmp_path / "list").exists()
    for form, expected in ("nemo", names), ("fastpitch", [str(sorted(names).index(name)) for name in names]):
        export(tmp_path / "out", tmp_path / form, f"--as {form}")
        convert(tmp_path / form / "sources.yaml", out=tmp_path / f"from-{form}")
        assert [entry["speaker"] for entry in catalog(tmp_path / f"from-{form}")] == expected
