"""What a feature declares is all that it depends on, so equal recipes give equal results."""

import numpy as np
import pytest

from tests.defaults.corpora import rows
from tests.helpers import assert_same_batches
from ttsstream import TTSDataset
from ttsstream.features.feature import settings_of
from ttsstream.features.registry import public_features
from ttsstream.recipe.load import flat
from ttsstream.recipe.model import Recipe
from ttsstream_shard import convert

pytestmark = pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled)")
BASE = {"f0.scale": "standard", "f0.statistics": "fixed", "f0.mean": 150, "f0.std": 9, "f0.fmin": 80}
OTHER_VALUES = {
    "audio.sample_rate": 16000,
    "audio.peak": 0.9,
    "audio.rms_db": -30,
    "audio.resampler": "sinc",
    "mel.n_fft": 2048,
    "mel.hop_length": 128,
    "mel.win_length": 512,
    "mel.n_mels": 40,
    "mel.fmin": 100,
    "mel.fmax": 7000,
    "mel.window": "symmetric",
    "mel.padding": "zeros",
    "mel.scale": "htk",
    "mel.norm": "none",
    "mel.power": 2,
    "mel.compression": "log1p",
    "mel.floor": 0.1,
    "mel.center": False,
    "mel.epsilon": 0.1,
    "mel.mean": 1,
    "mel.std": 2,
    "mel.loss_fmax": 5000,
    "f0.flavor": "0.9",
    "f0.fmin": 100,
    "f0.fmax": 400,
    "f0.min_rate": 8000,
    "f0.scale": "hz",
    "f0.statistics": "dataset",
    "f0.mean": 100,
    "f0.std": 20,
    "f0.distance_transform": True,
    "energy.kind": "norm",
    "energy.standardize": True,
    "prior.kind": "radmmm",
    "prior.scaling": 1,
    "text.cleaner": "lowercase",
    "text.symbols": "vits",
    "text.prepend_space": True,
    "text.append_space": True,
    "text.bos_eos": True,
    "text.blanks": True,
}
# Fixed at conversion, drawn at random, or with tests of their own because they need files or a dictionary.
UNTRIED = {"audio.codec", "audio.trim_db", "audio.trim_margin", "audio.own_rates", "audio.resample_again", "f0.track"}
UNTRIED |= {"audio.random_peak_db", "mel.noise"}
UNTRIED |= {"text.phonemes", "text.dictionary", "text.heteronyms", "text.phoneme_share"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    url = tmp_path_factory.mktemp("declarations") / "data"
    convert(rows(1, rate=24000, text="A ha"), url, overrides=BASE)
    return url


def features_of(url, overrides=None):
    """Return all but the speaker's statistics, which are no feature of one utterance."""
    utterance = TTSDataset(url, batch_size=1, overrides=overrides).utterance("c0")
    return {name: utterance[name] for name in public_features() if not name.startswith("speaker_")}


def test_every_key_of_the_features_is_tried():
    keys = {key for key in flat(Recipe()) if key.startswith(("audio.", "mel.", "f0.", "energy.", "prior.", "text."))}

    assert keys - UNTRIED == OTHER_VALUES.keys()


def test_a_feature_changes_only_with_the_keys_that_it_declares(url):
    before, undeclared = features_of(url), []
    for key, value in OTHER_VALUES.items():
        after = features_of(url, {key: value})
        changed = [name for name in before if not np.array_equal(before[name], after[name])]
        undeclared += [(key, name) for name in changed if key not in settings_of(public_features()[name])]

    assert undeclared == []


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("key", sorted(OTHER_VALUES, key=lambda key: key not in ("mel.n_fft", "mel.n_mels", "f0.fmax")))
def test_a_setting_gives_the_same_at_load_as_at_conversion(url, tmp_path, key):
    settings = {key: OTHER_VALUES[key]}
    own_rates = {"audio.own_rates": True} if key == "audio.sample_rate" else {}
    convert(rows(1, rate=24000, text="A ha"), tmp_path, overrides=BASE | settings | own_rates)

    [at_load], [converted] = TTSDataset(url, batch_size=1, overrides=settings), TTSDataset(tmp_path, batch_size=1)

    for name in ("mel", "f0", "p_voiced", "energy_avg", "text", "speaker_f0_mean", "speaker_energy_mean"):
        assert at_load[name].numpy() == pytest.approx(converted[name].numpy(), abs=1e-3), name


def test_a_config_file_and_overrides_that_are_equal_give_equal_batches(tmp_path):
    convert(rows(3), tmp_path / "data", config="nemo")
    (tmp_path / "recipe.yaml").write_text("extends: nemo\nmel: {n_mels: 40}\n")

    by_file = TTSDataset(tmp_path / "data", batch_size=3, config=tmp_path / "recipe.yaml")
    by_overrides = TTSDataset(tmp_path / "data", batch_size=3, overrides={"mel.n_mels": 40})

    assert by_file.frontend.state_dict() == by_overrides.frontend.state_dict()
    assert_same_batches(list(by_file), list(by_overrides))
