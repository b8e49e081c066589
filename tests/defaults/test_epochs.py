"""Every pass is a new epoch, a state resumes exactly or is refused, and every layout marks its fillers."""

import copy
import multiprocessing
import pickle
import warnings
from itertools import compress, islice

import pytest
import torch
from accelerate.utils import send_to_device
from lightning.pytorch.utilities import move_data_to_device
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.defaults.corpora import rows, sample, voice
from ttsstream import DeviceFeatures, SettingsError, Stages, StateError, TTSDataset, TTSLoader
from ttsstream_shard import convert

CHEAP = {"batch.fields": ["output_lengths"]}
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}]


def order(batches):
    return [batch["keys"] for batch in batches]


def dataset(corpus, batch_size=12, **options):
    return TTSDataset(corpus.url, batch_size=batch_size, overrides=CHEAP, **options)


def epochs_of(data, count):
    loader = TTSLoader(data)
    return [order(loader) for _ in range(count)]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("batch_size", [12, 150])  # with the larger one, a worker may have no batch at all
def test_a_plain_dataloader_on_one_rank_moves_on_after_each_whole_pass(corpus, workers, batch_size):
    data = dataset(corpus, batch_size)
    expected, loader = epochs_of(data, 4), DataLoader(data, batch_size=None, **workers)

    assert [order(loader), order(islice(loader, len(data))), order(loader)] == expected[:3]
    data.set_epoch(2)
    assert [order(loader), order(loader)] == expected[2:]


@pytest.mark.slow
def test_so_does_one_with_spawned_workers(corpus):
    loader = DataLoader(dataset(corpus), batch_size=None, num_workers=2, multiprocessing_context="spawn")

    assert [order(loader), order(loader)] == epochs_of(dataset(corpus), 2)


@pytest.mark.parametrize("workers", WORKERS)
def test_a_look_at_a_batch_is_no_pass(corpus, workers):
    loader, found = DataLoader(dataset(corpus), batch_size=None, **workers), []

    for _ in range(2):
        next(iter(loader))
        found.append(order(loader))

    assert found == epochs_of(dataset(corpus), 2)


@pytest.mark.parametrize("workers", WORKERS)
def test_a_plain_loop_that_ends_every_epoch_early_still_gets_new_data(corpus, workers):
    loader = DataLoader(dataset(corpus, 4), batch_size=None, **workers)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This TTSDataset was left")
        found = [order(islice(loader, 12)) for _ in range(4)]

    first, second, third = (epoch[:12] for epoch in epochs_of(dataset(corpus, 4), 3))
    assert found == [first, first, second, third]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("first", [None, 2])
def test_a_worker_that_starts_late_is_in_the_same_epoch_as_the_others(corpus, persistent, first):
    def start_late(worker):
        if worker == 1:
            assert may_start.acquire(timeout=120)

    def read_epoch():
        head = next(batches := iter(loader))  # from worker 0
        may_start.release()
        return order([head, *batches])

    data, may_start = dataset(corpus, 12), multiprocessing.Semaphore(0)
    options = {"persistent_workers": persistent, "worker_init_fn": start_late, "multiprocessing_context": "fork"}
    loader = DataLoader(data, batch_size=None, num_workers=2, **options)

    next(left := iter(loader))
    if first:
        data.set_epoch(first)
    may_start.release()
    del left

    assert [read_epoch(), read_epoch()] == epochs_of(dataset(corpus, 12), 4)[first:][:2]


@pytest.mark.parametrize("workers", WORKERS[:2])
def test_a_stateful_dataloader_moves_on_from_the_epoch_that_it_resumed(corpus, workers):
    expected, first = epochs_of(dataset(corpus), 4), StatefulDataLoader(dataset(corpus), batch_size=None, **workers)
    assert order(first) + order(islice(first, 3)) == expected[0] + expected[1][:3]

    loader = StatefulDataLoader(dataset(corpus), batch_size=None, **workers)
    loader.load_state_dict(first.state_dict())

    assert [order(loader), order(loader), order(loader)] == [expected[1][3:], expected[2], expected[3]]
    after_an_epoch = StatefulDataLoader(dataset(corpus), batch_size=None, **workers)
    after_an_epoch.load_state_dict(loader.state_dict())
    assert order(after_an_epoch) == epochs_of(dataset(corpus), 5)[4]


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("workers", WORKERS)
def test_on_several_ranks_a_second_whole_pass_needs_set_epoch(corpus, workers):
    data = dataset(corpus, 6, rank=1, world_size=2)
    expected, loader = epochs_of(data, 2), DataLoader(data, batch_size=None, **workers)

    assert order(loader) == expected[0]
    next(iter(loader))
    with pytest.raises(SettingsError, match="set_epoch was not called since"):
        list(loader)
    data.set_epoch(1)
    assert order(loader) == expected[1]


def test_a_state_is_refused_if_bos_and_eos_move_a_text_across_a_filter(corpus):
    def loader(**overrides):
        return TTSLoader(TTSDataset(corpus.url, batch_size=8, overrides=overrides))

    bound, ends = {"select.max_tokens": 9}, {"text.bos_eos": True}
    with pytest.raises(StateError, match="BOS or EOS"):
        loader(**bound, **ends).load_state_dict(loader(**bound).state_dict())

    first, second = loader(), loader(**ends)
    taken = order(islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert taken + order(second) == order(loader())


def starts(stages, **workers):
    samples = [sample(f"c{n}", voice(n, seconds=1)) for n in range(3)]
    items = DataLoader(samples, batch_size=None, collate_fn=stages.featurize, **workers)
    return lambda: stages.collate(list(items))["segment_start"].tolist()


@pytest.mark.parametrize("workers", WORKERS)
def test_stages_draw_anew_in_each_pass_unless_the_epoch_is_set(workers):
    stages = Stages("hifigan")
    a_pass = starts(stages, **workers)

    passes = [a_pass() for _ in range(3)]
    stages.set_epoch(1)

    assert all(len(set(drawn)) == 3 for drawn in zip(*passes, strict=True))
    assert a_pass() == a_pass() == passes[1]


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    url = tmp_path_factory.mktemp("five")
    convert(rows(5, seconds=0.4), url)
    return url


def a_pair(batch):
    return batch["mel"], batch["text_raw"]


def the_mel(batch):
    return batch["mel"]


TUPLES = {"hifigan": 4, "vits": 6, a_pair: 2}
LAYOUTS = [*TUPLES, "vocos", the_mel, "fastpitch"]


def marked(url, layout, **options):
    config = layout if layout in ("hifigan", "vocos") else None
    return TTSDataset(url, config=config, layout=layout, batch_size=1, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loader", ["TTSLoader", "a worker", "no worker", "device"])
def test_every_layout_tells_its_fillers(five, layout, loader):
    seen = []
    for rank in range(2):
        data = marked(five, layout, rank=rank, world_size=2, features="device" if loader == "device" else "host")
        if loader == "device":
            batches = map(DeviceFeatures(data), TTSLoader(data))
        elif loader == "TTSLoader":
            batches = TTSLoader(data, device="cpu")
        else:
            batches = DataLoader(data, batch_size=None, num_workers=int(loader == "a worker"))
        for batch in batches:
            assert layout not in TUPLES or (isinstance(batch, tuple) and len(batch) == TUPLES[layout])
            seen += compress(batch.keys, batch.valid)

    assert sorted(seen) == [f"c{number}" for number in range(5)]


@pytest.mark.parametrize("layout", [*TUPLES, "fastpitch"])
def test_a_tuples_mark_of_a_skipped_step_survives_trainers_and_copies(five, layout):
    batch = next(iter(TTSLoader(marked(five, layout, overrides={"select.skip_steps": 0}))))

    for same in copy.deepcopy(batch), pickle.loads(pickle.dumps(batch)):
        assert (same.keys, same.valid.tolist()) == (batch.keys, [False])
    for moved in send_to_device(batch, "meta"), move_data_to_device(batch, torch.device("meta")):
        assert moved.valid.is_meta


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_marks_survive_a_loaders_pinning_and_its_device(five, layout, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_, **__: tensor.clone())  # pinning takes a GPU
    plain_iter = DataLoader.__iter__
    monkeypatch.setattr(DataLoader, "__iter__", lambda loader: map(pin_memory, plain_iter(loader)))

    batch = next(iter(TTSLoader(marked(five, layout), device="meta")))

    assert len(batch.keys) == 1
    assert batch.valid.is_meta


@pytest.mark.parametrize("layout", ["hifigan", "vocos"])
def test_a_model_gets_plain_tensors_that_compile_and_load_from_a_checkpoint(five, layout, tmp_path):
    batch = next(iter(TTSLoader(marked(five, layout))))
    tensor = batch if layout == "vocos" else batch[1]
    model = torch.compile(lambda audio: audio.to(torch.float64).sum(), backend="eager", fullgraph=True)
    torch.save(tensor, tmp_path / "batch.pt")

    assert type(tensor) is torch.Tensor
    assert model(tensor) == torch.load(tmp_path / "batch.pt", weights_only=True).double().sum()
