import librosa
import numpy as np
import pytest
import soundfile

from examples.synthetic_speech import speak
from tests import oracles
from tests.helpers import shared
from ttsstream.features.mel import filterbank, log_mel
from ttsstream.recipe.model import Mel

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


def test_silence_sits_on_the_floor():
    np.testing.assert_allclose(log_mel(np.zeros(2000, np.float32), 22050, Mel()), np.log(1e-5), atol=1e-6)


@pytest.mark.parametrize(("rate", "settings"), SETTINGS)
def test_the_filterbank_equals_librosas(rate, settings):
    mel = Mel(**settings)
    expected = librosa.filters.mel(sr=rate, n_fft=mel.n_fft, n_mels=mel.n_mels, fmin=mel.fmin, fmax=mel.fmax)

    np.testing.assert_allclose(filterbank(rate, mel), expected, atol=1e-8)
