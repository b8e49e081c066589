import io

import numpy as np
import pytest
import soundfile
import soxr

from tests.helpers import shared
from ttsstream.audio.measuring import count_letters
from ttsstream.dsp.quality import measure_quality
from ttsstream.sample_corpus.speech import sentence, speak

RATE = 22050


@pytest.fixture(params=["made up", "LJ001-0001", "LJ001-0009"])
def speech(request):
    if request.param == "made up":
        generator = np.random.default_rng(0)
        return speak(sentence(generator, 30), generator)
    return soundfile.read(shared(f"speech/ljspeech/wavs/{request.param}.wav"), dtype="float32")[0]


def measure(audio, rate=RATE):
    return measure_quality(np.asarray(audio, np.float32), rate)


def differing_bits(first, second):
    return ((first.fingerprint ^ second.fingerprint) % 2**64).bit_count()


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 48000])
def test_the_loudness_of_a_steady_sound_is_its_rms_whatever_silence_follows(rate):
    tone = 0.1 * np.sqrt(2) * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)

    assert measure(np.pad(tone, (0, 3 * rate)), rate).loudness == pytest.approx(-20, abs=0.2)


def test_only_the_loudness_changes_with_the_gain(speech):
    loud, quiet = measure(speech), measure(speech / 16)

    assert quiet.loudness == pytest.approx(loud.loudness - 24.08, abs=0.01)
    assert quiet[1:-1] == pytest.approx(loud[1:-1], rel=1e-4)
    assert np.array_equal(quiet.is_speech, loud.is_speech)


def test_silence_is_timed_at_both_ends_and_in_the_middle(speech):
    before = measure(speech)
    middle = int(np.argmax(np.abs(speech)))
    audio = np.concatenate([np.zeros(RATE), speech[:middle], np.zeros(2 * RATE), speech[middle:], np.zeros(3 * RATE)])
    audio[RATE // 2] = 0.9  # a click is no speech

    after = measure(audio)

    assert after.leading_silence == pytest.approx(before.leading_silence + 1, abs=0.03)
    assert after.longest_pause == pytest.approx(2, abs=0.05)
    assert after.trailing_silence == pytest.approx(before.trailing_silence + 3, abs=0.03)
    assert after.speaking_time == pytest.approx(before.speaking_time, abs=0.25)


@pytest.mark.parametrize("snr", [5, 15])
def test_the_snr_is_that_of_added_noise_even_if_zeros_pad_the_clip(speech, snr):
    noise = np.random.default_rng(0).normal(0, 10 ** ((measure(speech).loudness - snr) / 20), len(speech))

    assert measure(np.pad(speech + noise, 2 * RATE)).snr == pytest.approx(snr, abs=3)


def test_the_bandwidth_shows_a_lower_rate_in_the_past(speech):
    narrow = soxr.resample(soxr.resample(speech, RATE, 8000), 8000, RATE)

    assert measure(speech).bandwidth > 10_000
    assert 3500 < measure(narrow).bandwidth < 4100


def test_clipping_is_found_after_the_clip_was_turned_down_and_resampled(speech):
    clipped = (4 * speech / np.abs(speech).max()).clip(-1, 1)
    percent = 100 * np.mean(np.abs(clipped) == 1)

    assert measure(speech).clipping == 0
    assert measure(0.1 * clipped).clipping == pytest.approx(percent, rel=0.2)
    assert measure(np.minimum(4 * speech / speech.max(), 1)).clipping > percent / 5
    assert measure(soxr.resample(0.1 * clipped, RATE, 16000), 16000).clipping > percent / 3


def test_the_few_values_of_a_quiet_clip_of_8_bits_are_no_clipping(speech):
    assert measure(np.round(speech / np.abs(speech).max() * 6) / 128).clipping == 0


def test_the_fingerprint_outlasts_rounding_padding_and_mp3_and_tells_other_speech_apart(speech):
    soundfile.write(mp3 := io.BytesIO(), speech / 2, RATE, format="MP3")
    copies = [
        np.round(speech * 3000) / 32768,
        np.pad(speech, (999, 9999)),
        soundfile.read(io.BytesIO(mp3.getvalue()))[0],
    ]
    original = measure(speech)

    assert max(differing_bits(original, measure(copy)) for copy in copies) <= 4
    assert differing_bits(original, measure(speech[::-1])) > 12


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rate", [8000, 96000])
@pytest.mark.parametrize(
    "audio",
    [np.zeros(9000), np.full(9000, -0.5), np.eye(1, 9000, 77)[0], np.tile([1, -1], 4500), np.array([0.1] * 63 + [0.2])],
    ids=["zeros", "a constant", "a click", "the highest tone", "64 samples"],
)
def test_any_audio_gets_finite_measures(audio, rate):
    quality = measure(audio, rate)

    assert np.isfinite(quality[:-1]).all()
    assert quality.speaking_time > 0


@pytest.mark.parametrize(
    ("text", "letters"),
    [
        ("Well, it's so!", 9),
        ("In 1813", 22),
        ("你好", 5),
        ("ni3 hao3", 5),
        ("Привет", 6),
        ("...", 0),
        ("A F B I man", 15),
    ],
)
def test_letters_are_counted_alike_in_any_script(text, letters):
    assert count_letters(text) == letters
