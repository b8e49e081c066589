import io
import json
import os

import librosa
import numpy as np
import pytest
import soundfile
from matplotlib.image import imread

from tests.helpers import Cluster, convert, run
from ttsstream.sample_corpus.speech import write_corpus


def audio_of(file):
    return soundfile.read(file, dtype="int16")[0]


def red_columns(picture):
    pixels = imread(picture)[..., :3]
    return (np.abs(pixels - [1, 0, 0]).max(axis=2) < 0.1).any(axis=0).sum()


def test_a_step_is_shown_as_the_loader_gives_it(corpus, tmp_path):
    cluster = Cluster(corpus.url, batch_size=3, world_size=2, accumulation=2, seed=5)
    steps, batch = len(cluster.steps()), cluster.batches(6)[2 * 2 + 1][1]
    flags = f"--batch-size 3 --world-size 2 --accumulation 2 --seed 5 --step {steps + 2} --rank 1 --micro-step 1 --json"

    report = json.loads(run("ttsstream", "show", corpus.url, *flags.split(), cwd=tmp_path).stdout)

    assert [(entry["key"], entry["text"]) for entry in report["utterances"]] == [
        *zip(batch["keys"], batch["text_raw"], strict=True)
    ]
    for entry in report["utterances"]:
        assert np.array_equal(
            audio_of(tmp_path / entry["audio"]), audio_of(io.BytesIO(corpus.samples[entry["key"]]["wav"]))
        )
    assert red_columns(tmp_path / report["picture"]) > 100  # the f0


def test_names_and_transcripts_stay_text(tmp_path):
    source, text = write_corpus(tmp_path / "list.txt", 1, syllables=(30, 30)), r"[red]$\frac{$ 日本" + "\x1b[2J"
    audio = source.read_text().split("|")[0]
    source.write_text(f"{audio}|{text}|[b]ann\x1b[0m\n", "utf-8")
    convert(source, out=tmp_path / "data", flags="--columns audio,text,speaker --workers 1 --set prior.kind=none")

    shown = run("ttsstream", "show", "data", audio, "--out", "a/b", cwd=tmp_path)
    info = run("ttsstream", "info", "data", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert r"[red]$\frac{$ 日本\x1b[2J" in shown.stdout and shown.stderr == ""
    assert r"[b]ann\x1b[0m" in info.stdout
    assert sorted(path.suffix for path in (tmp_path / "a/b").iterdir()) == [".png", ".wav"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nobody", "does not have"),
        ("--step 0", "Give the size of a batch"),
        ("--step 0 --batch-size 2 --rank 1", "--rank"),
    ],
)
def test_wrong_usage_exits_with_2(corpus, tmp_path, arguments, message):
    assert message in run("ttsstream", "show", corpus.url, *arguments.split(), code=2, cwd=tmp_path).stderr


@pytest.mark.parametrize("config", ["default", "hifigan", "matcha", "nemo", "vocos"])
def test_a_mels_sound_has_that_mel_under_any_recipe(corpus, tmp_path, config):
    changes = {"text.symbols": "none", "text.phonemes": "none", "text.blanks": "false", "audio.sample_rate": 22050}
    flags = [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]
    flags += ["--config", config, "--vocoder", "griffin-lim", "--out", tmp_path, "--json"]

    [entry] = json.loads(run("ttsstream", "show", corpus.url, *flags).stdout)["utterances"]

    clip, sound = (soundfile.read(entry[name], dtype="float32")[0] for name in ("audio", "mel_audio"))
    assert abs(len(sound) - len(clip)) <= 256 and not np.allclose(sound[:2000], clip[:2000], atol=1e-3)
    true, heard = (
        librosa.feature.melspectrogram(y=each[: min(len(clip), len(sound))], n_fft=1024, n_mels=40, fmax=7500, power=1)
        for each in (clip, sound)
    )
    assert np.linalg.norm(heard - true) < 0.15 * np.linalg.norm(true)
