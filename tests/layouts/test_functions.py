"""A layout of one's own."""

import pytest
import torch
from torch.utils.data import DataLoader

from ttsstream import Batch, DeviceFeatures, TTSDataset, TTSLoader


def pair(batch: Batch):
    return batch["text"], batch["mel"]


def with_a_draw(batch: Batch):
    return {"keys": batch["keys"], "draw": torch.rand(())}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "multiprocessing_context": "spawn"}])
def test_a_function_of_the_default_dict_is_a_layout(corpus, workers):
    loader = TTSLoader(TTSDataset(corpus.url, split="val", batch_size=8, layout=pair), **workers)

    for (text, mel), batch in zip(loader, TTSDataset(corpus.url, split="val", batch_size=8), strict=True):
        assert text.equal(batch["text"]) and mel.equal(batch["mel"])
    assert loader.stats()["utterances"] == loader.dataset.num_utterances


def test_it_gets_the_default_dict_and_may_return_a_dict_to_any_data_loader(corpus):
    expected = next(iter(TTSDataset(corpus.url, batch_size=8)))

    batch = next(iter(DataLoader(TTSDataset(corpus.url, batch_size=8, layout=lambda batch: batch))))

    assert type(batch) is dict and batch.keys() == expected.keys() and batch["mel"].equal(expected["mel"])


def test_its_draws_are_the_same_on_both_paths_and_after_a_resume(corpus):
    def loader(**options):
        return TTSLoader(TTSDataset(corpus.url, split="val", batch_size=4, layout=with_a_draw, **options))

    host, raw, interrupted, resumed = list(loader()), loader(features="device"), loader(), loader()
    next(iter(interrupted))
    resumed.load_state_dict(interrupted.state_dict())

    assert len({float(batch["draw"]) for batch in host}) == len(host)
    assert list(map(DeviceFeatures(raw.dataset), raw)) == host and list(resumed) == host[1:]
