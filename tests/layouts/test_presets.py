"""The presets of six programs, against those programs' own outputs and against torch's STFT."""

import json
import shutil
from pathlib import Path

import librosa
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests import oracles
from tests.helpers import convert, shared, write_tone
from ttsstream import DeviceFeatures, Frontend, Hooks, SettingsError, Stages, TTSDataset, TTSLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled)")
STEMS = ("LJ001-0008", "LJ001-0002")
TOLERANCES = {"hifigan": 5e-3, "bigvgan": 5e-3, "vocos": 1e-2, "vits": 1e-3, "matcha": 1e-3, "f5": 1e-2}
AT_24K = ("bigvgan", "vocos", "f5")
PATHS = ["host", "device"]


@pytest.fixture(autouse=True)
def _espeak(espeak):
    pass


def reference(name):
    return np.load(shared(f"reference/more/{name}.npz"))


@pytest.fixture(scope="module")
def two_clips(tmp_path_factory):
    """By rate, as a train split and as a val split, converted with the default recipe."""
    urls, vits = {}, reference("vits")
    for rate, wavs in ((22050, "speech/ljspeech/wavs"), (24000, "reference/more/wavs24k")):
        folder = tmp_path_factory.mktemp(str(rate))
        for stem in STEMS:
            shutil.copy(shared(f"{wavs}/{stem}.wav"), folder)
        (folder / "list.txt").write_text("".join(f"{stem}.wav|{vits[f'text/{stem}']}\n" for stem in STEMS))
        (folder / "other.txt").write_text(f"{write_tone(folder / 'tone.wav', rate=rate)}|a\n")
        urls[rate] = folder / "train", folder / "val"
        convert(folder / "list.txt", out=urls[rate][0], flags=f"--val 0 --set audio.sample_rate={rate}")
        convert(
            folder / "other.txt", out=urls[rate][1], flags=f"--val {folder}/list.txt --set audio.sample_rate={rate}"
        )
    return urls


def batch_of(url, name, path="host", layout=None, **options):
    data = TTSDataset(
        url, config=name, layout=layout or name, features=path, **{"batch_size": 2, "shuffle": False} | options
    )
    batch = next(iter(TTSLoader(data)))
    return DeviceFeatures(data)(batch) if path == "device" else batch


def assert_close(ours, theirs, tolerance):
    difference = np.abs(np.asarray(ours) - theirs)
    assert ours.shape == theirs.shape and difference.max() <= tolerance and difference.mean() <= 1e-4


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", TOLERANCES)
def test_a_whole_clips_mels_are_the_originals(two_clips, name, path):
    url, expected = two_clips[24000 if name in AT_24K else 22050][1], reference(name)
    overrides = {"batch.fields": ["mel", "mel_loss", "spec", "audio", "audiopaths"], "segment.held_out": "whole"}
    batch = batch_of(url, name, path, "radmmm", split="val", overrides=overrides)
    frontend = Stages(name).frontend

    for row, stem in enumerate(Path(path).stem for path in batch["audiopaths"]):
        frames, audio = batch["output_lengths"][row], batch["audio"][row, 0, : batch["audio_lengths"][row]]
        for field in {key.partition("/")[0] for key in expected if stem in key} & {"mel", "mel_loss", "spec"}:
            assert_close(
                batch[field][row, :, :frames],
                expected[f"{field}/{stem}"],
                1e-4 if field == "spec" else TOLERANCES[name],
            )
            assert not batch[field][row, :, frames:].any()
        assert_close(frontend.mel(audio), expected[f"mel/{stem}"], TOLERANCES[name])
    assert_close(frontend.mel(torch.zeros(2048)), expected["mel_silence"], 1e-5)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("name", "split"), [("bigvgan", "train"), ("vocos", "val")])
def test_a_short_clip_is_filled_up_as_the_original_does(two_clips, name, split, path):
    overrides, expected = {"batch.fields": ["mel", "audio", "audiopaths"]}, reference(name)
    batch = batch_of(two_clips[24000][split == "val"], name, path, "radmmm", split=split, overrides=overrides)

    for row, stem in enumerate(Path(path).stem for path in batch["audiopaths"]):
        assert_close(batch["audio"][row, 0], expected[f"segment_audio/{stem}"].ravel(), 1e-6)
        assert_close(batch["mel"][row], expected[f"segment_mel/{stem}"], TOLERANCES[name])


@pytest.mark.parametrize(("name", "item"), [("hifigan", "segment"), ("bigvgan", "short")])
def test_a_segment_at_the_originals_start_is_the_originals(two_clips, monkeypatch, name, item):
    expected = reference(name)
    monkeypatch.setattr("ttsstream.features.utterance.key_of", lambda *_: int(expected[f"{item}_start/{STEMS[0]}"]))
    url = two_clips[24000 if name in AT_24K else 22050][0]

    mel, audio, paths, _ = batch_of(url, name, overrides={"segment.samples": 8192, "select.keys": STEMS[0]})

    assert paths == (f"{STEMS[0]}.wav",)
    assert_close(audio[0], expected[f"{item}_audio/{STEMS[0]}"].ravel(), 1e-6)
    assert_close(mel[0], expected[f"{item}_mel/{STEMS[0]}"], TOLERANCES[name])


def described(value):
    if torch.is_tensor(value):
        return {"shape": list(value.shape), "dtype": str(value.dtype).removeprefix("torch.")}
    if isinstance(value, dict):
        return {name: described(each) for name, each in value.items() if name not in ("keys", "valid")}
    if value and isinstance(value[0], str):
        return f"{type(value).__name__} of str"
    return value and list(map(described, value))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", TOLERANCES)
def test_a_layout_has_the_originals_order_shapes_and_types(two_clips, name, path):
    split, expected = "val" if name == "vocos" else "train", reference(name)
    batch = batch_of(two_clips[24000 if name in AT_24K else 22050][split == "val"], name, path, split=split)

    assert json.dumps(described([batch] if name == "vocos" else batch)) == json.dumps(
        json.loads(str(expected["batch_layout"]))
    )
    if name == "vits":
        batch = dict(zip(["text", "text_lengths", "", "spec_lengths", "", "wav_lengths"], batch, strict=True))
    for field in (key.removeprefix("batch/") for key in expected if key.startswith("batch/") and key != "batch/sid"):
        assert_close(batch[field], expected[f"batch/{field}"], TOLERANCES[name])
    if name in ("matcha", "f5"):
        ours, theirs = ("x_texts", "phonemes") if name == "matcha" else ("text", "text")
        assert batch[ours] == [str(expected[f"{theirs}/{stem}"]) for stem in STEMS]


def test_vitss_own_lists_keep_their_phonemes_and_their_speakers_numbers(tmp_path):
    expected, wavs = reference("vits"), shared("speech/ljspeech/wavs")
    rows = (
        f"{wavs}/{stem}.wav|{sid}|{expected[f'phonemes/{stem}']}\n" for stem, sid in zip(STEMS, (7, 42), strict=True)
    )
    (tmp_path / "list.txt").write_text("".join(rows), "utf-8")
    convert(tmp_path / "list.txt", out=tmp_path / "out", flags="--val 0 --columns audio,speaker,text")

    batch, frontend = batch_of(tmp_path / "out", "vits"), Stages("vits").frontend

    assert batch[0].tolist() == expected["batch/text"].tolist() and batch[6].tolist() == expected["batch/sid"].tolist()
    assert list(frontend.symbols) == expected["symbols"].tolist()
    assert frontend.encode("".join(frontend.symbols), phonemized=True) == expected["tokens_all_symbols"].tolist()


def test_vitss_cleaner_expands_its_abbreviations_and_leaves_numbers():
    frontend = Stages("vits", overrides={"text.phonemes": "none"}).frontend

    assert frontend.decode(frontend.encode("Mrs.  Café, Dr. St Ms. etc.")) == "misess cafe, doctor st ms. etc."


@pytest.mark.parametrize("name", TOLERANCES)
def test_both_paths_and_any_loader_give_the_same_batch_of_any_dataset(corpus, name):
    options = {"batch_size": 5, "overrides": {"select.limit": 5}}
    host, device = (batch_of(corpus.url, name, path, **options) for path in PATHS)
    forgetful = next(iter(DataLoader(TTSDataset(corpus.url, config=name, layout=name, shuffle=False, **options))))

    assert described(host) == described(device) == described(forgetful[0] if name == "vocos" else forgetful)
    pairs = zip(*(each.values() if isinstance(each, dict) else each for each in (host, device)), strict=True)
    for ours, theirs in ((ours, theirs) for ours, theirs in pairs if torch.is_tensor(ours)):
        assert (ours.float() - theirs.float()).abs().quantile(
            0.9
        ) < 1e-2  # the empty bands of made-up speech differ more


@pytest.mark.parametrize("name", ["hifigan", "vocos", "vits"])
def test_what_a_tuple_has_no_place_for_follows_it_if_it_is_asked_for(corpus, name):
    plain = batch_of(corpus.url, name, overrides={"select.limit": 2})
    hooks = Hooks(features={"seven": lambda utterance: 7})
    *items, more = batch_of(corpus.url, name, hooks=hooks, overrides={"select.limit": 2})

    assert described(items) == described([plain] if name == "vocos" else plain)
    assert more["seven"].tolist() == [7, 7] and more.keys() == {"seven", "seven_shape", "keys", "valid"}


@pytest.mark.parametrize(("name", "margin", "epsilon", "htk"), [("hifigan", 384, 1e-9, False), ("vocos", 512, 0, True)])
def test_the_frontends_mel_has_the_gradients_of_torchs_stft(name, margin, epsilon, htk):
    frontend = Frontend.from_state_dict(Stages(name).frontend.state_dict())
    settings, rate = frontend.recipe.mel, frontend.recipe.audio.sample_rate
    bank = librosa.filters.mel(sr=rate, n_fft=1024, n_mels=settings.n_mels, htk=htk, norm=None if htk else "slaney")
    audio = (0.1 * torch.randn(2, 1, 4000, generator=torch.Generator().manual_seed(0))).requires_grad_()
    expected = (torch.from_numpy(bank).double() @ oracles.torch_spectrogram(audio.double(), margin, epsilon)).log()
    with torch.inference_mode():
        frontend.mel(audio, for_loss=True)

    with torch.autocast("cpu", torch.bfloat16):
        mel = frontend.mel(audio, for_loss=True)

    torch.testing.assert_close(mel, expected.float(), atol=1e-3, rtol=0)
    ours, theirs = (torch.autograd.grad(each.square().mean(), audio)[0] for each in (mel, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-3 * float(theirs.abs().max()), rtol=0)
    silence = torch.zeros(4000, requires_grad=True)
    assert torch.autograd.grad(frontend.mel(silence).sum(), silence)[0].isfinite().all()


@pytest.mark.parametrize("audio", [np.zeros(4000), torch.zeros(4000, dtype=torch.int16), torch.zeros(255)])
def test_the_frontends_mel_refuses_what_is_no_audio(audio):
    with pytest.raises(SettingsError, match=r"mel\(\) got"):
        Stages("hifigan").frontend.mel(audio)
