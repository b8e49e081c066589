import numpy as np
import pytest
import soundfile

from tests import oracles
from tests.helpers import shared
from ttsstream.dsp.pitch import track_pitch
from ttsstream.dsp.viterbi import UNIT, ZERO, most_likely_states
from ttsstream.recipe.model import F0
from ttsstream.sample_corpus.speech import speak

FLAVORS = ["0.8", "0.9", "0.11"]
LOG_ZERO = ZERO / UNIT


def track(audio, rate, *, frame_length=1024, hop_length=256, **settings):
    return track_pitch(audio, rate, F0(**{"fmin": 80} | settings), frame_length=frame_length, hop_length=hop_length)


@pytest.mark.parametrize("flavor", FLAVORS)
def test_each_flavor_equals_its_librosa_release_on_real_speech(flavor):
    same = []
    for path in shared("reference/pyin").glob("*.npz"):
        reference = np.load(path)
        audio, rate = soundfile.read(next(shared("speech").rglob(f"{path.stem}.wav")), dtype="float32")
        hertz, p_voiced = track(audio, rate, flavor=flavor)
        same += list(
            np.isclose(hertz, reference[f"f0_{flavor}"], rtol=1e-6)
            & ((hertz > 0) == reference[f"voiced_{flavor}"])
            & np.isclose(p_voiced, reference[f"p_voiced_{flavor}"], atol=1e-5)
        )

    assert len(same) > 2000
    assert np.mean(same) >= 0.999


@pytest.mark.parametrize("flavor", FLAVORS)
@pytest.mark.parametrize(
    ("rate", "settings"),
    [
        (22050, {}),
        (16000, {"fmin": 65.41, "fmax": 2093}),
        (44100, {"fmin": 60, "frame_length": 2048, "hop_length": 512}),
        (24000, {"fmin": 100, "fmax": 400, "frame_length": 1000, "hop_length": 301}),
        (16000, {"frame_length": 801, "hop_length": 75}),
        (22050, {"frame_length": 600, "hop_length": 700}),
        (48000, {"fmin": 40, "frame_length": 4096, "hop_length": 1024}),
    ],
)
def test_each_flavor_equals_librosa_at_other_settings(flavor, rate, settings):
    generator = np.random.default_rng(rate)
    high, low = (speak("ihaso ku", generator, hertz=hertz, swing=0.2, sample_rate=rate) for hertz in (330, 115))
    audio = np.concatenate([high, np.zeros(3000, np.float32), low])

    hertz, p_voiced = track(audio, rate, flavor=flavor, **settings)
    expected_hertz, expected_p_voiced = oracles.pyin(audio, rate, flavor=flavor, **{"fmin": 80} | settings)

    assert 0.2 < np.mean(hertz > 0) < 0.9
    np.testing.assert_allclose(hertz, expected_hertz, rtol=1e-6)
    np.testing.assert_allclose(p_voiced, expected_p_voiced, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_the_banded_pass_finds_as_good_a_path_as_a_dense_one_jumps_included(seed):
    generator, frames, bins, reach = np.random.default_rng(seed), 30, 45, 3
    scores = np.full((frames, 2, bins), LOG_ZERO)
    for frame in scores:
        frame[0, generator.integers(bins, size=2)] = np.log(generator.random(2))
        frame[1] = LOG_ZERO if generator.random() < 0.7 else np.log(generator.random() / bins)
    triangle = (reach + 1.0 - np.abs(np.subtract.outer(np.arange(bins), np.arange(bins)))).clip(min=0)
    moves = np.kron([[0.99, 0.01], [0.01, 0.99]], triangle / triangle.sum(axis=1, keepdims=True))
    moves, dense = np.log(moves + np.finfo(float).tiny), scores.reshape(frames, -1).copy()
    best = dense[0]
    for frame in dense[1:]:
        best = (best[:, None] + moves).max(axis=0) + frame

    scores = np.rint(UNIT * scores).astype(np.int32)
    states = most_likely_states(scores, np.log(triangle[reach, : 2 * reach + 1]), np.log(triangle.sum(axis=1)))

    assert (np.abs(np.diff(states % bins)) > reach).any()
    assert dense[np.arange(frames), states].sum() + moves[states[:-1], states[1:]].sum() == pytest.approx(best.max())


@pytest.mark.parametrize("flavor", FLAVORS)
def test_silence_is_unvoiced(flavor):
    assert not track(np.zeros(5000, np.float32), 22050, flavor=flavor).any()


def test_a_quiet_voice_is_tracked_as_well_beside_a_loud_one():
    voice = speak("ihaso ku", np.random.default_rng(0), hertz=200, swing=0.2, sample_rate=22050)
    audio = np.concatenate([voice, voice * np.float32(1e-8), voice])

    hertz, p_voiced = track(audio, 22050)
    expected_hertz, expected_p_voiced = oracles.pyin(audio, 22050, fmin=80)

    np.testing.assert_allclose(hertz, expected_hertz, rtol=1e-6)
    np.testing.assert_allclose(p_voiced, expected_p_voiced, atol=1e-5)


def test_scores_do_not_overflow_on_a_long_path_of_jumps():
    frames, bins = 5000, 20
    path = np.arange(frames) % 2 * (bins - 1)
    scores = np.full((frames, 2, bins), ZERO, np.int32)
    scores[np.arange(frames), 0, path] = 0

    states = most_likely_states(scores, np.zeros(1), np.zeros(bins))

    assert set(states) <= {0, bins - 1}
    assert scores.min() >= 2 * ZERO
    assert scores.max() <= 0


@pytest.mark.parametrize("flavor", FLAVORS)
def test_an_odd_frame_length_gives_a_last_frame_too(flavor):
    tone = np.sin(2 * np.pi * 200 / 22050 * np.arange(20 * 256), dtype=np.float32)

    odd, even = (track(tone, 22050, flavor=flavor, frame_length=length) for length in (1025, 1024))

    np.testing.assert_allclose(odd[1, -1], even[1, -1], atol=0.02)
