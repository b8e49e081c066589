from collections import defaultdict

import pytest

from tests.helpers import Cluster, flat
from tests.trainers.lightning_model import fit
from ttsstream import TTSDataset, TTSLoader

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "error:The loader was restored", "error:Epoch . was left")


def train(corpus, folder, save_at, *, workers=0, validation=None, **size):
    steps = defaultdict(list)
    loader = TTSLoader(TTSDataset(corpus.url, **size), num_workers=workers, persistent_workers=workers > 0)
    options = {"accumulate_grad_batches": size.get("accumulation", 1), "max_epochs": 3, "validation": validation}
    model = fit(loader, folder, lambda step, batch: steps[step].extend(batch["keys"]), save_at=save_at, **options)
    return [sorted(keys) for keys in steps.values()], model


@pytest.fixture(scope="module")
def epochs(corpus):
    cluster = Cluster(corpus.url, batch_size=24)
    return [cluster.steps() for _ in range(3)]


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("epochs_done", [0.4, 1, 1.5])
@pytest.mark.parametrize("validates", [False, True])
def test_a_checkpoint_resumes_exactly(corpus, epochs, tmp_path, workers, epochs_done, validates):
    validation = TTSLoader(TTSDataset(corpus.url, split="val", batch_size=4)) if validates else None
    options = {"batch_size": 12, "accumulation": 2, "workers": workers, "validation": validation}
    first, _ = train(corpus, tmp_path, int(epochs_done * len(epochs[0])), **options)
    second, _ = train(corpus, tmp_path, 0, **options)

    assert first + second == [step for epoch in epochs for step in epoch]


def test_a_checkpoint_resumes_with_a_smaller_global_batch(corpus, tmp_path):
    first, _ = train(corpus, tmp_path, 4, batch_size=32)
    second, _ = train(corpus, tmp_path, 0, batch_size=16)

    assert flat(first + second) == sorted(corpus.keys_where() * 3)


def test_lightning_cutting_a_resumed_epoch_short_does_not_pass_silently(corpus, tmp_path):
    train(corpus, tmp_path, 4, batch_size=16)

    with pytest.warns(UserWarning, match="restored to step 4 of epoch 0, and starts epoch 1 without"):
        train(corpus, tmp_path, 0, batch_size=32)


def test_validation_is_whole_after_the_sanity_check(corpus, epochs, tmp_path):
    validation = TTSLoader(TTSDataset(corpus.url, split="val", batch_size=4))

    _, model = train(corpus, tmp_path, 2 * len(epochs[0]), batch_size=24, validation=validation)

    assert sorted(model.validated) == sorted(corpus.keys_where(split="val") * 2)
