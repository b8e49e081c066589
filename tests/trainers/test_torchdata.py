from itertools import islice

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.conftest import Corpus
from tests.helpers import assert_same_batches, convert
from ttsstream import StateError, TTSDataset

pytestmark = pytest.mark.filterwarnings("ignore:::torchdata")


def stateful(corpus, workers, state=None, **size):
    data = TTSDataset(corpus.url, **{"batch_size": 16} | size)
    loader = StatefulDataLoader(data, batch_size=None, **workers)
    if state:
        loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("workers", [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}])
def test_it_resumes_a_resume_and_goes_on_to_the_next_epoch(corpus, workers):
    data = TTSDataset(corpus.url, batch_size=16)
    expected = [batch for epoch in (1, 2) for batch in data.set_epoch(epoch) or data]

    first = stateful(corpus, workers)
    first.dataset.set_epoch(1)
    seen = list(islice(first, 4))
    second = stateful(corpus, workers, first.state_dict())
    seen += islice(second, 3)
    third = stateful(corpus, workers, second.state_dict())
    seen += third
    third.dataset.set_epoch(2)
    seen += third

    assert_same_batches(seen, expected)


def test_it_refuses_another_layout(corpus):
    first = stateful(corpus, {})
    next(iter(first))

    with pytest.raises(StateError, match="resume with TTSLoader"):
        next(iter(stateful(corpus, {}, first.state_dict(), batch_size=8, world_size=2)))


def test_it_names_the_version_to_pass_after_a_new_one_was_published(few_clips, tmp_path):
    convert(few_clips, out=tmp_path / "out")
    first = stateful(Corpus(tmp_path / "out", []), {}, batch_size=2)
    next(iter(first))
    convert(few_clips, out=tmp_path / "out", flags="--overwrite --config radmmm")

    with pytest.raises(StateError, match=f"Pass version='{first.dataset.version}'"):
        next(iter(stateful(Corpus(tmp_path / "out", []), {}, first.state_dict(), batch_size=2)))
