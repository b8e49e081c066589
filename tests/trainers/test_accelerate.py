import pytest
from accelerate import Accelerator

from tests.helpers import valid_keys
from ttsstream import SettingsError, TTSDataset, TTSLoader


def test_preparing_one_of_several_ranks_loaders_is_refused_at_once(corpus):
    loader = TTSLoader(TTSDataset(corpus.url, batch_size=8, rank=0, world_size=2))

    with pytest.raises(SettingsError, match="Leave the loader out of prepare"):
        Accelerator(cpu=True).prepare(loader)


def test_a_single_process_is_warned_and_gets_its_batches(corpus):
    with pytest.warns(UserWarning, match="fails on several ranks"):
        prepared = Accelerator(cpu=True).prepare(TTSLoader(TTSDataset(corpus.url, split="val", batch_size=8)))

    assert sorted(valid_keys(prepared)) == corpus.keys_where(split="val")
