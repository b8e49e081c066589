import numpy as np
import pytest
import soxr

from tests import oracles
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.recipe.model import Audio

RATES = [(22050, 24000), (48000, 24000), (44100, 16000), (8000, 44100), (22051, 24000)]


def noise(count):
    return np.random.default_rng(count).integers(-20000, 20000, count, np.int16)


@pytest.mark.parametrize(("old", "new"), RATES)
def test_the_sinc_follows_its_definition(old, new):
    ours = at_recipes_rate(noise(1001), old, Audio(sample_rate=new, resampler="sinc"))

    np.testing.assert_allclose(ours, oracles.windowed_sinc(noise(1001) / 32768, old, new), atol=1e-6)


@pytest.mark.parametrize(("old", "new"), RATES)
def test_soxr_gives_its_own_samples_and_the_planned_length(old, new):
    for count in range(3000, 3007):
        ours, theirs = (
            at_recipes_rate(noise(count), old, Audio(sample_rate=new)),
            soxr.resample(noise(count) / np.float32(32768), old, new),
        )

        assert len(ours) == np.ceil(count * new / old) and np.array_equal(ours[: len(theirs)], theirs)


@pytest.mark.parametrize("resampler", ["soxr", "sinc"])
@pytest.mark.parametrize(("old", "new"), RATES)
def test_a_stretch_alone_equals_that_part_of_the_whole(old, new, resampler):
    settings, audio = Audio(sample_rate=new, resampler=resampler), noise(50_000)
    whole = at_recipes_rate(audio, old, settings)

    for start in (0, 1, 777, len(whole) // 2, len(whole) - 2000):
        np.testing.assert_allclose(
            at_recipes_rate(audio, old, settings, start, 2000), whole[start : start + 2000], atol=2e-5
        )
