from itertools import islice

import pytest
import torch
from accelerate import Accelerator
from accelerate.data_loader import IterableDatasetShard
from torch.utils.data import DataLoader

from tests.helpers import valid_keys
from ttsstream import SettingsError, TTSDataset, TTSLoader


def test_preparing_one_of_several_ranks_loaders_is_refused_at_once(corpus):
    loader = TTSLoader(TTSDataset(corpus.url, batch_size=8, rank=0, world_size=2))

    with pytest.raises(SettingsError, match="Leave the loader out of prepare"):
        Accelerator(cpu=True).prepare(loader)


def test_a_prepared_loader_is_saved_and_resumed_with_the_accelerators_state(corpus, tmp_path):
    first = Accelerator(cpu=True)
    seen = valid_keys(islice(first.prepare(TTSLoader(TTSDataset(corpus.url, batch_size=8))), 3))
    first.save_state(tmp_path)

    second = Accelerator(cpu=True)
    loader = second.prepare(TTSLoader(TTSDataset(corpus.url, batch_size=8)))
    second.load_state(tmp_path)

    assert seen + valid_keys(loader) == valid_keys(TTSDataset(corpus.url, batch_size=8))


def test_a_prepared_loader_brings_its_batches_to_the_accelerators_device(corpus, monkeypatch):
    accelerator = Accelerator(cpu=True)
    monkeypatch.setattr(Accelerator, "device", torch.device("meta"))

    batch = next(iter(accelerator.prepare(TTSLoader(TTSDataset(corpus.url, batch_size=2)))))

    assert batch["mel"].is_meta


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}])
def test_sharding_a_ranks_batches_a_second_time_is_refused(corpus, workers):
    """Hugging Face's Trainer wraps an iterable dataset in this class, or dispatches rank 0's batches."""

    def sharded(**ranks):
        shard = IterableDatasetShard(TTSDataset(corpus.url, batch_size=8, **ranks), num_processes=2)
        return DataLoader(shard, batch_size=None, **workers)

    with pytest.raises(SettingsError, match="would shard this TTSDataset"):
        next(iter(sharded(rank=0, world_size=2)))
    assert len(list(sharded())) == 13  # of 26, which nothing has divided yet


def test_preparing_is_refused_among_several_processes_even_if_the_dataset_is_whole(corpus, monkeypatch):
    accelerator = Accelerator(cpu=True)
    monkeypatch.setattr(Accelerator, "num_processes", 2)

    with pytest.raises(SettingsError, match="Leave the loader out of prepare"):
        accelerator.prepare(TTSLoader(TTSDataset(corpus.url, batch_size=8, world_size=1)))


def test_skipping_a_loaders_first_batches_is_refused(corpus):
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(TTSLoader(TTSDataset(corpus.url, batch_size=8)))

    with pytest.raises(SettingsError, match="skip_first_batches would read"):
        next(iter(accelerator.skip_first_batches(loader, 3)))
