from collections import defaultdict

import lightning
import pytest

from tests.helpers import Cluster, flat
from tests.trainers.lightning_model import Model, fit
from ttsstream import TTSDataset, TTSLoader

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "error:The loader was restored")
QUIET = {
    "logger": False,
    "devices": 1,
    "accelerator": "cpu",
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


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


def test_a_checkpoint_resumes_with_a_larger_global_batch(corpus, tmp_path):
    first, _ = train(corpus, tmp_path, 4, batch_size=16)
    second, _ = train(corpus, tmp_path, 0, batch_size=32)

    keys, count = [key for step in first + second for key in step], len(corpus.keys_where())
    assert sorted(keys[:count]) == sorted(keys[count : 2 * count]) == corpus.keys_where()


def run_until(corpus, folder, stops, **options):
    """Return the batches' keys of a run that max_steps stops, and that is saved and resumed, at each of `stops`."""
    seen, checkpoint = [], None
    for stop in stops:
        trainer = lightning.Trainer(max_steps=stop, default_root_dir=folder, **QUIET, **options)
        loader = TTSLoader(TTSDataset(corpus.url, batch_size=24))
        trainer.fit(Model(lambda _, batch: seen.append(sorted(batch["keys"]))), loader, ckpt_path=checkpoint)
        trainer.save_checkpoint(checkpoint := folder / f"{stop}.ckpt")
    return seen


@pytest.mark.parametrize("stops", [(3, 20), (1, 8, 9, 12, 20)])
def test_a_run_that_max_steps_has_stopped_resumes_exactly(corpus, epochs, tmp_path, stops):
    assert run_until(corpus, tmp_path, stops) == [step for epoch in epochs for step in epoch][:20]


@pytest.mark.parametrize("stops", [(9,), (3, 9), (2, 4, 9)])
def test_a_run_with_limited_epochs_resumes_as_it_would_have_gone_on(corpus, epochs, tmp_path, stops):
    assert run_until(corpus, tmp_path, stops, limit_train_batches=3) == [step for each in epochs for step in each[:3]]


def test_validation_is_whole_after_the_sanity_check(corpus, epochs, tmp_path):
    validation = TTSLoader(TTSDataset(corpus.url, split="val", batch_size=4))

    _, model = train(corpus, tmp_path, 2 * len(epochs[0]), batch_size=24, validation=validation)

    assert sorted(model.validated) == sorted(corpus.keys_where(split="val") * 2)


def test_a_look_at_a_batch_and_an_earlier_fit_take_nothing_from_the_first_epoch(corpus, epochs, tmp_path):
    loader = TTSLoader(TTSDataset(corpus.url, batch_size=24))
    next(iter(loader))

    for steps in 3, 5:
        seen = []
        model = Model(lambda _, batch, seen=seen: seen.append(sorted(batch["keys"])))
        lightning.Trainer(max_steps=steps, default_root_dir=tmp_path, **QUIET).fit(model, loader)
        assert seen == epochs[0][:steps]
