import librosa
import numpy as np
import pytest
import soundfile
import torch

from tests import oracles
from tests.helpers import convert, shared
from ttsstream import Hooks, TTSDataset
from ttsstream.dsp.mel import filterbank, log_mel
from ttsstream.recipe.model import Mel
from ttsstream.sample_corpus.speech import speak

SETTINGS = [
    (22050, {}),
    (16000, {}),
    (44100, {"n_fft": 2048, "hop_length": 512, "win_length": 2048, "fmax": None}),
    (24000, {"n_fft": 1200, "hop_length": 300, "win_length": 801, "n_mels": 64, "fmin": 1100, "fmax": 12000}),
]


@pytest.mark.parametrize(("rate", "settings"), SETTINGS)
@pytest.mark.parametrize("samples", [2048, 64 * 256 - 1, 64 * 256, 30_001])
def test_log_mel_equals_librosas(rate, settings, samples):
    audio = speak("hasoki tefu " * 4, np.random.default_rng(samples), sample_rate=rate)[:samples]

    np.testing.assert_allclose(
        log_mel(audio, rate, Mel(**settings)), oracles.log_mel(audio, rate, **settings), atol=2e-3
    )


def test_log_mel_equals_librosas_on_real_speech():
    for path in sorted(shared("speech/multi").rglob("*.*[vc]"))[::4]:
        audio, rate = soundfile.read(path, dtype="float32")

        np.testing.assert_allclose(log_mel(audio, rate, Mel()), oracles.log_mel(audio, rate), atol=2e-3)


@pytest.mark.parametrize("seed", range(40))
def test_any_frame_length_hop_and_clip_length_equal_numpys_fft(seed):
    draw = np.random.default_rng(seed)
    n_fft = [64, 128, 400, 882, 1024, 1102, 2042, 4096][seed % 8]  # halved: powers of 2 and 4, 3, 5, 7, 19·29, a prime
    hop, samples = int(draw.integers(1, 1.5 * n_fft)), int(draw.choice([2, n_fft // 3, n_fft, 3000, 9001]))
    padding, power = ["reflect", "zeros"][draw.integers(2)], int(draw.integers(1, 3))
    settings = Mel(
        n_fft=n_fft, win_length=n_fft, hop_length=hop, fmax=None, padding=padding, power=power, compression="none"
    )
    audio = draw.integers(-32768, 32768, samples).astype(np.int16)

    padded = np.pad(audio / 32768, n_fft // 2, mode="reflect" if padding == "reflect" else "constant")
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft)[::hop] * np.hanning(n_fft + 1)[:-1]
    expected = filterbank(16000, settings) @ np.abs(np.fft.rfft(frames)).T ** power

    np.testing.assert_allclose(log_mel(audio, 16000, settings, 1 / 32768), expected, atol=1e-5 * expected.max())


def test_silence_sits_on_the_floor():
    np.testing.assert_allclose(log_mel(np.zeros(2000, np.float32), 22050, Mel()), np.log(1e-5), atol=1e-6)


@pytest.mark.parametrize(("rate", "settings"), SETTINGS)
def test_the_filterbank_equals_librosas(rate, settings):
    mel = Mel(**settings)
    expected = librosa.filters.mel(sr=rate, n_fft=mel.n_fft, n_mels=mel.n_mels, fmin=mel.fmin, fmax=mel.fmax)

    np.testing.assert_allclose(filterbank(rate, mel), expected, atol=1e-8)


@pytest.mark.parametrize(("power", "norm"), [(2, "none"), (1, "slaney")])
def test_the_htk_scale_and_power_equal_librosas(power, norm):
    audio = np.random.default_rng(0).normal(0, 0.1, 9000).astype(np.float32)
    settings = Mel(scale="htk", power=power, norm=norm, compression="none", fmin=30, fmax=None)

    expected = librosa.feature.melspectrogram(
        y=audio, sr=24000, n_fft=1024, hop_length=256, pad_mode="reflect", power=power, n_mels=80, fmin=30, htk=True,
        norm=None if norm == "none" else norm,
    )  # fmt: skip

    np.testing.assert_allclose(log_mel(audio, 24000, settings), expected, rtol=1e-4)


def test_a_dataset_equals_torchaudios_mel_and_takes_its_transforms_as_hooks(few_clips, tmp_path):
    try:
        from torchaudio import transforms
    except (ImportError, OSError) as error:  # OSError: it was built for another release of torch
        pytest.skip(f"torchaudio does not import: {error}")
    changes = "scale=htk power=2 norm=none compression=none fmax=null win_length=800 n_mels=100"
    convert(few_clips, out=tmp_path / "out", flags=" ".join(f"--set mel.{change}" for change in changes.split()))
    mfcc = transforms.MFCC(22050, 13, melkwargs={"n_fft": 1024, "n_mels": 40})
    features = {"mfcc": lambda utterance: mfcc(torch.from_numpy(utterance.audio))}
    hooks = Hooks(audio=transforms.Vol(0.5), mel=transforms.FrequencyMasking(30), features=features)

    for batch in TTSDataset(tmp_path / "out", batch_size=1, overrides={"batch.audio": True}, hooks=hooks):
        expected = transforms.MelSpectrogram(22050, 1024, 800, 256, n_mels=100)(batch["audio"][0])
        kept = batch["mel"][0].any(dim=1)
        assert kept.sum() >= 70
        np.testing.assert_allclose(batch["mfcc"][0], mfcc(batch["audio"][0, 0]), atol=1e-3)
        np.testing.assert_allclose(batch["mel"][0, kept], expected[0, kept], rtol=1e-3, atol=1e-6 * expected.max())
