"""FastPitch's and NeMo's recipes and batches, against the original's output and against librosa and SciPy."""

import json
from pathlib import Path

import librosa
import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
import torch
from accelerate.utils import send_to_device
from lightning.fabric.utilities import move_data_to_device
from torch.utils.data import DataLoader

from tests import oracles
from tests.helpers import ROOT, convert, manifest, shared
from ttsstream import SettingsError, Shapes, TTSDataset, TTSLoader

NEMO_FEATURES = """
sample_rate: 44100
win_length: 2048
mel_feature:
  _target_: planted.MelSpectrogramFeaturizer
  sample_rate: ${sample_rate}
  win_length: ${win_length}
  hop_length: 512
  mel_dim: 64
  lowfreq: 20
  highfreq: null
pitch_feature:
  _target_: os.PitchFeaturizer
  sample_rate: ${sample_rate}
  pitch_fmin: 70
featurizers:
  pitch: ${pitch_feature}
"""


def test_the_fastpitch_recipe_gives_the_original_programs_batch(tmp_path):
    reference = shared("reference/fastpitch")
    flags = (
        f"--config fastpitch --audio-root {shared('speech/ljspeech')} --set text.dictionary={reference}/cmudict-0.7b"
    )
    convert(reference / "filelist.txt", out=tmp_path, flags=f"{flags} --set text.heteronyms={reference}/heteronyms")
    expected = dict(np.load(reference / "batch.npz"))
    paths = [line.split("|")[0] for line in (reference / "filelist.txt").read_text().splitlines()]

    [batch] = TTSDataset(tmp_path, batch_size=5, layout="fastpitch")

    assert batch[9] == [paths[idx] for idx in expected.pop("idx")] and batch[7].tolist() == [0] * 5
    expected["len_x"] = np.sort(expected["len_x"])[::-1].copy()
    places = {"text": 0, "input_lengths": 1, "mel": 2, "output_lengths": 3, "len_x": 4, "pitch": 5, "energy": 6}
    tolerances = {"mel": 2e-3, "energy": 1e-2, "pitch": 1e-4, "attn_prior": 1e-5}
    for name, values in expected.items():
        torch.testing.assert_close(
            batch[places.get(name, 8)], torch.from_numpy(values), rtol=0, atol=tolerances.get(name, 0)
        )


@pytest.mark.parametrize(("config", "padding"), [("nemo", "reflect"), ("nemo-44k", "zeros")])
def test_nemos_features_equal_librosas_and_scipys(few_clips, tmp_path, config, padding):
    factor = 1 + (config != "nemo")
    rate, n_fft, hop = 22050 * factor, 1024 * factor, 256 * factor
    for path in few_clips.parent.glob("wavs/*"):
        soundfile.write(path, soxr.resample(soundfile.read(path)[0], 1, factor), rate)
    flags = f"--config {config} --set mel.padding={padding} --speaker {{corpus}}"
    convert(few_clips, out=tmp_path / "out", flags=flags)
    [batch], [with_mel] = (TTSDataset(tmp_path / "out", batch_size=6, layout=name) for name in ("nemo", "radmmm"))

    rows = []
    for path in batch["audio_filepaths"]:
        audio = soundfile.read(few_clips.parent / path, dtype="float32")[0]
        audio *= 0.95 / np.abs(audio).max()
        window, mode = scipy.signal.windows.hann(n_fft, sym=True), padding.replace("zeros", "constant")
        spectrum = np.abs(librosa.stft(audio, n_fft=n_fft, hop_length=hop, window=window, pad_mode=mode))
        mel = np.log1p(librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=80, norm=None) @ spectrum)
        hertz = oracles.pyin(audio, rate, fmin=60, frame_length=n_fft, hop_length=hop)[0]
        rows.append((audio, mel, {"pitch": hertz, "energy": np.linalg.norm(mel, axis=0)}))
    for i, (audio, mel, contours) in enumerate(rows):
        frames, tokens, voiced = mel.shape[1], int(batch["text_lens"][i]), contours["pitch"] > 0
        np.testing.assert_allclose(batch["audio"][i, : batch["audio_lens"][i]], audio, atol=1e-6)
        np.testing.assert_allclose(with_mel["mel"][i, :, :frames], mel, atol=2e-4)
        np.testing.assert_array_equal(batch["voiced_mask"][i, :frames], voiced)
        for name, values in contours.items():
            pool = np.concatenate([other[name][other["pitch"] > 0] for _, _, other in rows])
            np.testing.assert_allclose(batch[name][i, :frames], (values - pool.mean()) / pool.std() * voiced, atol=1e-3)
        prior = oracles.prior("exact", frames, tokens, scaling=1)
        np.testing.assert_allclose(batch["align_prior_matrix"][i, :frames, :tokens], prior, atol=1e-6)


def test_fastpitch_tracks_44k_audio_at_half_the_rate(few_clips, tmp_path):
    convert(few_clips, out=tmp_path / "out", flags="--config fastpitch-44k --set f0.scale=hz --set batch.audio=true")

    batch = next(iter(TTSDataset(tmp_path / "out", batch_size=1, layout="fastpitch")))

    audio = batch.audio[0, 0].numpy()
    hertz = oracles.pyin(
        soxr.resample(audio, 2, 1), 22050, flavor="0.9", fmin=librosa.note_to_hz("C2"), fmax=2093.0045
    )[0]
    np.testing.assert_allclose(batch.pitch[0, 0], hertz, rtol=1e-5)
    settings = {"n_fft": 2048, "hop_length": 512, "win_length": 2048, "fmax": 22050}
    np.testing.assert_allclose(batch.mel[0], oracles.log_mel(audio, 44100, **settings), atol=5e-2)


class NemoTokenizer:
    pad = 95

    def __call__(self, text):
        return [0] * len(text)


def test_nemos_batch_has_its_types_its_padding_and_its_statistics_file(corpus, tmp_path):
    figures = {"pitch_mean": 100, "pitch_std": 2, "energy_mean": 1, "energy_std": 4}
    (tmp_path / "stats.json").write_text(json.dumps({"default": figures}))
    overrides = {"speakers.stats": tmp_path / "stats.json", "f0.scale": "standard", "energy.standardize": True}
    options = {"batch_size": 8, "tokenizer": NemoTokenizer(), "shapes": Shapes(frame_multiple=64, token_multiple=32)}

    batch = next(iter(TTSDataset(corpus.url, layout="nemo", overrides=overrides, **options)))

    raw = next(iter(TTSDataset(corpus.url, overrides={"f0.scale": "hz"}, **options)))
    assert {name: value.dtype for name, value in batch.items() if torch.is_tensor(value)} == {
        **dict.fromkeys(("audio", "pitch", "energy", "align_prior_matrix"), torch.float32),
        **dict.fromkeys(("audio_lens", "text", "text_lens", "speaker_id"), torch.int32),
        **dict.fromkeys(("voiced_mask", "valid"), torch.bool),
    }
    assert (batch["text"] == 95).sum(dim=1).tolist() == (32 - batch["text_lens"]).tolist()
    assert 1 + batch["audio"].shape[1] // 256 == batch["pitch"].shape[1]
    assert batch["audio_filepaths"] == list(map(Path, raw["audiopaths"])) and batch["dataset_names"] == raw["language"]
    torch.testing.assert_close(batch["pitch"], (raw["f0"] - 100) / 2 * raw["voiced_mask"])
    torch.testing.assert_close(batch["energy"], (raw["energy_avg"] - 1) / 4 * raw["voiced_mask"])


@pytest.mark.parametrize(
    "load",
    [
        lambda data: TTSLoader(data, num_workers=1),
        lambda data: DataLoader(data, batch_size=None, num_workers=1),
        lambda data: DataLoader(data),
    ],
)
def test_fastpitchs_tuple_keeps_its_keys_through_any_loader(corpus, load):
    pytest.importorskip("torch", "2.3")  # before it, a plain DataLoader drops them
    expected = next(iter(TTSDataset(corpus.url, batch_size=4)))

    batch = next(iter(load(TTSDataset(corpus.url, batch_size=4, layout="fastpitch"))))

    assert isinstance(batch, tuple) and len(batch) == 10
    assert (batch.keys, batch.valid.tolist(), batch[9]) == (expected["keys"], [True] * 4, expected["audiopaths"])
    assert torch.equal(batch[2], expected["mel"]) and torch.equal(batch[5][:, 0], expected["f0"])


def test_each_feature_can_be_turned_off_and_the_audio_on(corpus):
    overrides = {"f0.scale": "none", "energy.kind": None, "prior.kind": "none", "batch.audio": True}

    radmmm, fastpitch, nemo = (
        next(iter(TTSDataset(corpus.url, batch_size=4, layout=layout, overrides=overrides)))
        for layout in ("radmmm", "fastpitch", "nemo")
    )

    off = {"f0", "voiced_mask", "p_voiced", "energy_avg", "attn_prior"}
    assert {name for name, value in radmmm.items() if value is None} == off
    assert [i for i, value in enumerate(fastpitch) if value is None] == [5, 6, 8]
    assert not {"pitch", "voiced_mask", "energy", "align_prior_matrix"} & nemo.keys()
    for row, length, path in zip(radmmm["audio"], radmmm["audio_lengths"], radmmm["audiopaths"], strict=True):
        audio = soundfile.read(corpus.sources[0].parent / path, dtype="float32")[0]
        assert length == len(audio) and np.array_equal(row[0, :length], audio) and not row[0, length:].any()
    with pytest.raises(SettingsError, match="Did you mean 'nemo'"):
        TTSDataset(corpus.url, batch_size=4, layout="NeMo")


def test_nemos_feature_yaml_is_read_as_data(few_clips, tmp_path):
    (tmp_path / "feature.yaml").write_text(NEMO_FEATURES)
    convert(few_clips, out=tmp_path / "a", flags=f"--config {tmp_path / 'feature.yaml'}")
    convert(
        few_clips, out=tmp_path / "b", flags="--config nemo-44k --set mel.n_mels=64 --set mel.fmin=20 --set f0.fmin=70"
    )
    (tmp_path / "feature.yaml").write_text(NEMO_FEATURES.replace("pitch_fmin", "hop_length"))

    assert manifest(tmp_path / "a") == manifest(tmp_path / "b")
    assert (
        "differ in hop_length"
        in convert(few_clips, out=tmp_path / "c", flags=f"--config {tmp_path}/feature.yaml", code=2).stderr
    )


@pytest.mark.parametrize("name", ["radmmm", "fastpitch", "nemo"])
def test_each_example_configuration_is_its_preset(few_clips, tmp_path, name):
    for out, config in ("a", name), ("b", ROOT / f"configs/{name}.yaml"):
        convert(few_clips, out=tmp_path / out, flags=f"--config {config}")

    assert manifest(tmp_path / "a") == manifest(tmp_path / "b")


@pytest.mark.parametrize("move", [send_to_device, move_data_to_device])
def test_fastpitchs_attributes_go_along_when_a_trainer_moves_the_batch(corpus, move):
    batch = next(iter(TTSDataset(corpus.url, batch_size=4, layout="fastpitch", overrides={"batch.audio": True})))

    moved = move(batch, torch.device("meta"))

    assert moved.mel.is_meta and moved.valid.is_meta and moved.audio.is_meta and not batch.valid.is_meta
    assert (moved.keys, moved.audiopaths) == (batch.keys, batch.audiopaths)
