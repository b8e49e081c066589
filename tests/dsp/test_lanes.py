"""What the kernels in vector lanes promise beyond their references' values."""

import os
import subprocess
import sys

import numpy as np
import pytest

from ttsstream.dsp.mel import log_mel, spectrogram
from ttsstream.dsp.prior import alignment_prior
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.recipe.model import Audio, Mel, Prior

DIGEST = """
import numpy as np, xxhash
from ttsstream.dsp.mel import log_mel
from ttsstream.dsp.prior import alignment_prior
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.recipe.model import Audio, Mel, Prior

audio = np.random.default_rng(0).integers(-20000, 20000, 30000, np.int16)
for values in (
    log_mel(audio, 22050, Mel(), 1 / 32768),
    at_recipes_rate(audio, 44100, Audio(sample_rate=24000, resampler="sinc")),
    alignment_prior(300, 47, Prior(kind="radmmm")),
):
    print(xxhash.xxh3_64_hexdigest(values.tobytes()))
"""


def noise(count):
    return np.random.default_rng(count).integers(-20000, 20000, count, np.int16)


def guarded(rows, columns):
    """Return a row of a batch, and the whole batch."""
    batch = np.full((3, rows, columns), 7, np.float32)
    return batch[1], batch


@pytest.mark.parametrize("spare", [0, 1, 9])
@pytest.mark.parametrize("frames", [1, 7, 8, 33, 64, 65, 131])
def test_a_mel_in_a_batchs_row_equals_the_mel_alone_and_spares_the_other_rows(frames, spare):
    audio = noise(frames * 256 - 1)
    row, batch = guarded(80, frames + spare)

    log_mel(audio, 22050, Mel(), 1 / 32768, row)

    assert np.array_equal(row[:, :frames], log_mel(audio, 22050, Mel(), 1 / 32768))
    assert (batch[::2] == 7).all()


@pytest.mark.parametrize("kind", ["exact", "radmmm", "fastpitch"])
@pytest.mark.parametrize("spare", [0, 1, 9])
def test_a_prior_in_a_batchs_row_equals_the_prior_alone_and_spares_the_other_rows(kind, spare):
    for frames, tokens in [(1, 1), (9, 1), (3, 5), (149, 29), (250, 51)]:
        row, batch = guarded(frames + spare // 2, tokens + spare)

        alignment_prior(frames, tokens, Prior(kind=kind), row)

        assert np.array_equal(row[:frames, :tokens], alignment_prior(frames, tokens, Prior(kind=kind)))
        assert (batch[::2] == 7).all()


@pytest.mark.parametrize(
    "out", [np.empty((80, 3), "f"), np.empty((79, 4), "f"), np.empty((80, 4)), np.empty((4, 80), "f").T]
)
def test_a_row_that_cannot_hold_the_result_is_refused(out):
    with pytest.raises(ValueError, match="at least"):
        log_mel(noise(1000), 22050, Mel(), out=out)


def test_a_frame_does_not_depend_on_its_lane_or_on_the_audios_type():
    audio = noise(50_000)
    whole = log_mel(audio, 22050, Mel(), 1 / 32768)

    part = log_mel(audio[11 * 256 : 52 * 256] / 32768, 22050, Mel())

    assert np.array_equal(part[:, 2:-2], whole[:, 13:51])


@pytest.mark.parametrize(("compression", "exact"), [("log", np.log), ("log1p", np.log1p)])
def test_the_logarithms_are_right_to_the_last_places(compression, exact):
    audio = noise(40_000) * np.geomspace(1e-22, 1e10, 40_000).astype(np.float32)
    sums = log_mel(audio, 22050, Mel(compression="none")).astype(np.float64)

    ours = log_mel(audio, 22050, Mel(compression=compression, floor=1e-30))

    np.testing.assert_allclose(ours, exact(sums), rtol=3e-7)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_sample_that_is_no_number_spoils_its_own_frames_and_no_others(bad):
    audio = noise(20_000) / np.float32(32768)
    audio[40 * 256 + 100] = bad

    finite = np.isfinite(log_mel(audio, 22050, Mel()))

    assert np.flatnonzero(~finite.all(axis=0)).tolist() == [39, 40, 41, 42]


@pytest.mark.parametrize("n_fft", [64, 66, 256, 2048, 16384])
def test_the_spectrogram_equals_numpys_without_centring(n_fft):
    audio, hop = noise(3 * n_fft + 5) / 32768, n_fft // 4
    settings = Mel(n_fft=n_fft, win_length=n_fft, hop_length=hop, center=False)

    padded = np.pad(audio, settings.margin, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft)[::hop] * np.hanning(n_fft + 1)[:-1]
    expected = np.abs(np.fft.rfft(frames)).T

    np.testing.assert_allclose(spectrogram(audio, settings), expected, atol=1e-6 * expected.max())


class SlicedOnce:
    """Audio that allows only `len` and one slice."""

    def __init__(self, audio):
        self.unread = [audio]
        self.length = len(audio)

    def __len__(self):
        return self.length

    def __getitem__(self, part):
        return self.unread.pop()[part]


@pytest.mark.parametrize("seed", range(12))
def test_any_part_of_the_sinc_has_the_bits_of_the_whole(seed):
    draw = np.random.default_rng(seed)
    old, new = [(48000, 24000), (44100, 24000), (8000, 44100), (22051, 24000), (192000, 8000), (7919, 8000)][seed % 6]
    settings, audio = Audio(sample_rate=new, resampler="sinc"), noise(int(draw.choice([3, 500, 60_000])))
    whole = at_recipes_rate(audio / np.float32(32768), old, settings)

    for start, end in np.sort(draw.integers(0, len(whole) + 1, (20, 2))).tolist():
        assert np.array_equal(at_recipes_rate(SlicedOnce(audio), old, settings, start, end - start), whole[start:end])


@pytest.mark.slow
def test_a_cpu_without_wide_vectors_gives_the_same_bits(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}

    ours, theirs = (
        subprocess.check_output([sys.executable, "-c", DIGEST], env=os.environ | changes) for changes in ({}, plain)
    )

    assert ours == theirs
