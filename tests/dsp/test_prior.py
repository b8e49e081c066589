import numpy as np
import pytest

from tests import oracles
from tests.helpers import shared
from ttsstream.dsp.prior import alignment_prior
from ttsstream.recipe.model import Prior

# 149, 249, 29 and 49 round from exact halves.
SIZES = [(1, 1), (5, 1), (2, 2), (7, 9), (149, 29), (249, 49), (443, 89), (870, 187)]
SIZES += np.random.default_rng(0).integers((20, 2), (400, 90), (40, 2)).tolist()


@pytest.mark.parametrize("kind", ["exact", "radmmm", "fastpitch"])
def test_each_kind_equals_scipys(kind):
    for frames, tokens in SIZES:
        prior = alignment_prior(frames, tokens, Prior(kind=kind))

        assert prior.dtype == np.float32
        np.testing.assert_allclose(prior, oracles.prior(kind, frames, tokens), atol=1e-6, err_msg=f"{frames, tokens}")


@pytest.mark.parametrize("scaling", [1e-4, 0.05, 1, 50])
def test_a_very_long_utterance_neither_underflows_nor_overflows(scaling):
    prior = alignment_prior(5000, 1000, Prior(scaling=scaling))
    i = np.array([1, 2, 77, 2500, 2501, 4999, 5000])[:, None]
    expected = oracles.scipy.stats.betabinom.pmf(np.arange(1000), 999, scaling * i, scaling * (5001 - i))

    np.testing.assert_allclose(prior.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(prior[i[:, 0] - 1], expected, atol=1e-6)


def test_the_fastpitch_kind_equals_the_original_programs():
    batch = np.load(shared("reference/fastpitch/batch.npz"))

    for expected, frames, tokens in zip(
        batch["attn_prior"], batch["output_lengths"], batch["input_lengths"], strict=True
    ):
        prior = alignment_prior(int(frames), int(tokens), Prior(kind="fastpitch"))
        np.testing.assert_allclose(prior, expected[:frames, :tokens], atol=1e-5)
