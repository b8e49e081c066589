"""Epochs and states, with TTSLoader and with a plain DataLoader."""

import copy
import pickle
import re
import shutil
import warnings
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

from tests.helpers import Cluster, assert_same_batches, convert, flat, manifest
from ttsstream import Sampling, SettingsError, StateError, Storage, TTSDataset, TTSLoader


def dataset(corpus, **options):
    return TTSDataset(corpus.url, **{"batch_size": 16} | options)


def order(batches):
    return [batch["keys"] for batch in batches]


@pytest.fixture(scope="module")
def epochs(corpus):
    data = dataset(corpus)
    return [data.set_epoch(epoch) or list(data) for epoch in range(3)]


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_plain_dataloader_follows_set_epoch(corpus, epochs, start_method, persistent):
    data = dataset(corpus)
    loader = DataLoader(data, None, num_workers=2, multiprocessing_context=start_method, persistent_workers=persistent)

    for epoch in (2, 0):
        data.set_epoch(epoch)
        assert_same_batches(list(loader), epochs[epoch])
    assert len(loader) == len(epochs[0])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))])
def test_a_copy_has_its_own_epoch_which_reaches_its_workers(corpus, epochs, duplicate):
    original = dataset(corpus)
    data = duplicate(original)
    loader = DataLoader(data, batch_size=None, num_workers=1, persistent_workers=True)

    for epoch in (1, 2):
        data.set_epoch(epoch)
        assert order(loader) == order(epochs[epoch])
    assert order(original) == order(epochs[0])


@pytest.mark.parametrize("workers", [0, 2])
def test_leaving_batch_size_none_out_is_harmless(corpus, epochs, workers):
    assert_same_batches(list(DataLoader(dataset(corpus), num_workers=workers)), epochs[0])


def test_a_second_batch_size_is_a_clear_error(corpus):
    with pytest.raises(SettingsError, match="batch_size=None to the DataLoader"):
        next(iter(DataLoader(dataset(corpus), batch_size=4, num_workers=1)))
    with pytest.raises(SettingsError, match="TTSLoader takes no batch_size"):
        TTSLoader(dataset(corpus), batch_size=4)
    with pytest.raises(SettingsError, match="in_order"):
        TTSLoader(dataset(corpus), in_order=False)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_a_plain_dataloader_that_was_left_half_used_warns_that_its_order_repeats(corpus, workers):
    loader = DataLoader(TTSDataset(corpus.url, batch_size=4), batch_size=None, **workers)

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "This TTSDataset")  # forked workers inherit this, and pass the error on
        next(iter(loader))
        list(islice(loader, 11))
        with pytest.raises(UserWarning, match="epoch 0 again, in the same order"):
            list(loader)


@pytest.mark.slow
def test_validation_and_deliberate_repeats_do_not_warn(corpus):
    validation, train = dataset(corpus, split="val"), dataset(corpus)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert order(validation) == order(validation)
        assert order(train) == (train.set_epoch(0) or order(train))


@pytest.mark.parametrize(
    "workers",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 3, "persistent_workers": True},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
)
def test_the_loader_moves_on_by_itself_even_if_it_is_stopped_at_its_length(corpus, epochs, workers):
    loader = TTSLoader(dataset(corpus), **workers)

    assert_same_batches(list(loader), epochs[0])
    assert_same_batches(list(islice(loader, len(loader))), epochs[1])
    assert loader.epoch == 2
    assert_same_batches(list(loader), epochs[2])


def test_the_epoch_can_be_set_on_the_loader_its_sampler_or_its_dataset(corpus, epochs):
    loader = TTSLoader(dataset(corpus), num_workers=2, persistent_workers=True)

    for owner, epoch in [(loader, 2), (loader.sampler, 1), (loader.dataset, 0), (loader.dataset, 0), (loader, 2)]:
        owner.set_epoch(epoch)
        assert loader.epoch == epoch
        assert order(loader) == order(epochs[epoch])


def test_loaders_of_one_dataset_keep_their_own_places(corpus, epochs):
    data = dataset(corpus)

    assert order(TTSLoader(data)) == order(TTSLoader(data, num_workers=1)) == order(epochs[0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_a_loop_that_is_left_goes_on_unless_it_was_a_look_at_one_batch(corpus, epochs, workers):
    loader, taken = TTSLoader(dataset(corpus), **workers), []

    while len(taken) < len(epochs[0]) + 4:
        next(iter(loader))
        taken += islice(loader, 4)

    assert len(epochs[0]) % 4 == 1  # so that one look was at an epoch's last batch
    assert order(taken) == order(epochs[0] + epochs[1][:4])


def test_setting_the_epoch_again_and_an_unshuffled_loader_start_over(corpus, epochs):
    loader, validation = TTSLoader(dataset(corpus)), TTSLoader(TTSDataset(corpus.url, split="val", batch_size=2))

    list(islice(loader, 3))
    loader.set_epoch(0)

    assert order(loader) == order(epochs[0])
    assert order(islice(validation, 3)) == order(islice(validation, 3))


def test_setting_the_current_epoch_keeps_a_restored_position(corpus, epochs):
    first = TTSLoader(dataset(corpus))
    first.set_epoch(1)
    list(islice(first, 5))
    loader = TTSLoader(dataset(corpus), num_workers=2, persistent_workers=True)
    list(loader)  # its workers are running already

    loader.load_state_dict(first.state_dict())
    assert loader.state_dict() == first.state_dict()
    loader.set_epoch(loader.epoch)

    assert len(loader) == len(epochs[1])
    assert order(loader) == order(epochs[1][5:])
    assert order(loader) == order(epochs[2])


def test_a_resume_reads_no_skipped_audio(corpus, epochs, tmp_path):
    first = TTSLoader(dataset(corpus))
    taken = {key for batch in islice(first, 9) for key in batch["keys"]}
    url = shutil.copytree(corpus.url, tmp_path / "copy")
    for shard in (url / "shards").iterdir():
        data = shard.read_bytes()
        for key in taken:
            data = data.replace(key.encode(), key.upper().encode())
        shard.write_bytes(data)
    loader = TTSLoader(TTSDataset(url, batch_size=16))
    loader.load_state_dict(first.state_dict())

    assert_same_batches(list(loader), epochs[0][9:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"split": "all", "shuffle": True}, "split was train and is now all"),
        ({"drop_last": True}, "drop_last was False and is now True"),
        ({"overrides": {"select.speakers": ["alto"]}}, "select was not set and is now speakers=['alto']"),
        ({"sampling": Sampling(by="speaker", temperature=2)}, "is now by='speaker' temperature=2.0"),
    ],
)
def test_a_state_from_other_settings_is_refused_with_the_difference(corpus, change, message):
    state = TTSLoader(dataset(corpus)).state_dict()

    with pytest.raises(StateError, match=re.escape(message) + r".*set_epoch\(0\)"):
        TTSLoader(dataset(corpus, **change)).load_state_dict(state)


def test_a_state_survives_changes_that_leave_the_order_alone(corpus, epochs):
    first = TTSLoader(dataset(corpus))
    list(islice(first, 4))
    loader = TTSLoader(dataset(corpus, overrides={"mel.noise": 1}, storage=Storage(connections=1, read_ahead_bytes=0)))
    loader.load_state_dict(first.state_dict())

    assert order(loader) == order(epochs[0][4:])


def test_a_state_from_other_data_is_refused(corpus, one_shard):
    with pytest.raises(StateError, match="is other data"):
        TTSLoader(dataset(one_shard)).load_state_dict(TTSLoader(dataset(corpus)).state_dict())


ORIGIN = {"epoch": 0, "step": 0, "sweep": 0, "sizing": [16, None, 1, 1, None], "cursors": "1"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"format_version": 3}, "Upgrade ttsstream"),
        ({"step": 10**6}, "outside the epoch"),
        ({"step": -1}, "damaged: step is -1"),
        ({"micro_step": 1}, "outside the epoch"),
        ({"version": "../../x"}, "damaged: version"),
        ({"sizing": [0, None, 1, 1, None]}, "damaged: sizing"),
        ({"sizing": [None, 3, 1, 1, None]}, "frame budget"),
        ({"origin": ORIGIN}, "cursors do not match"),
        ({"origin": ORIGIN | {"cursors": "zz"}}, "damaged: origin.cursors"),
    ],
)
def test_a_damaged_state_is_refused(corpus, damage, message):
    loader = TTSLoader(dataset(corpus))
    next(iter(loader))

    with pytest.raises(StateError, match=message):
        loader.load_state_dict(loader.state_dict() | damage)


@pytest.mark.parametrize("state", [{}, None, "text", {"model": torch.zeros(1)}])
def test_something_else_than_a_state_is_refused(corpus, state):
    with pytest.raises(StateError, match="Pass what TTSLoader"):
        TTSLoader(dataset(corpus)).load_state_dict(state)


def test_a_job_stays_on_its_version_when_a_new_one_is_published(few_clips, tmp_path):
    url = tmp_path / "out"
    convert(few_clips, out=url)
    old_version, running = manifest(url)["version"], Cluster(url, batch_size=1)
    expected = Cluster(url, batch_size=1).steps()
    running.steps(2)
    few_clips.write_text("".join(few_clips.read_text().splitlines(keepends=True)[:3]))

    convert(few_clips, out=url, flags="--overwrite --config radmmm")

    assert len(flat(Cluster(url, batch_size=1).steps())) == 3
    assert Cluster(url, batch_size=1, version=old_version).steps() == expected
    restarted = Cluster(url, batch_size=1, num_workers=1, state=running.state())
    assert restarted.loaders[0].dataset.version == old_version
    assert restarted.steps() == expected[2:]
    with pytest.raises(StateError, match=f"Pass version='{old_version}'"):
        Cluster(url, batch_size=1, version=manifest(url)["version"], state=running.state())


def test_the_rank_comes_from_torchruns_environment(corpus, monkeypatch):
    expected, alone = order(dataset(corpus, rank=2, world_size=3)), order(dataset(corpus))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")

    assert order(dataset(corpus)) == expected
    assert order(dataset(corpus, world_size=1)) == alone
    assert order(dataset(corpus, world_size=3)) == order(dataset(corpus, rank=2)) == expected


@pytest.mark.parametrize("given", [{"world_size": 2}, {"world_size": 8}, {"rank": 0}])
def test_processes_that_share_a_batch_must_give_both_rank_and_world_size(corpus, monkeypatch, given):
    expected = order(dataset(corpus, rank=0, world_size=2))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")

    assert order(dataset(corpus, rank=0, world_size=2)) == expected
    with pytest.raises(SettingsError, match="Give both rank and world_size"):
        dataset(corpus, **given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": None}, "Give the size of a batch"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.5}, "whole number"),
        ({"accumulation": None}, "accumulation is None"),
        ({"rank": 2, "world_size": 2}, "rank is 2. It must be a whole number from 0 to 1"),
        ({"split": "valid"}, "Did you mean 'val'"),
        ({"tokenizer": 3}, "Give a callable"),
        ({"version": "latest"}, "16 characters"),
        ({"sampling": {"by": "speaker"}}, "Give a Sampling"),
        ({"overrides": {"mel.noize": 1}}, "Did you mean 'mel.noise'"),
        ({"overrides": {"audio.trim_db": 40}}, "Convert it again: .* --set audio.trim_db=40"),
    ],
)
def test_a_wrong_argument_is_named(corpus, options, message):
    with pytest.raises(SettingsError, match=message):
        dataset(corpus, **options)


def test_a_world_size_without_a_rank_waits_for_the_process_group(corpus):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    data, expected = dataset(corpus, world_size=2), order(dataset(corpus, rank=1, world_size=2))
    with pytest.raises(SettingsError, match="does not know its rank"):
        next(iter(data))

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
    try:
        assert order(data) == expected
    finally:
        torch.distributed.destroy_process_group()


def test_setting_the_current_epoch_inside_a_loop_changes_nothing(corpus):
    loader = TTSLoader(dataset(corpus))

    for step, _ in enumerate(islice(loader, 3), 1):
        loader.set_epoch(0)
        assert loader.state_dict()["step"] == step


def test_a_restored_loader_refuses_an_earlier_epoch_and_warns_of_a_later_one(corpus, epochs):
    first, loader = TTSLoader(dataset(corpus)), TTSLoader(dataset(corpus))
    first.set_epoch(1)
    list(islice(first, 3))
    loader.load_state_dict(first.state_dict())

    loader.set_epoch(0)
    with pytest.raises(StateError, match=r"would repeat.*range\(loader.epoch"):
        next(iter(loader))
    loader.set_epoch(1)
    assert order(islice(loader, 2)) == order(epochs[1][3:5])
    loader.set_epoch(2)
    with pytest.warns(UserWarning, match="passed over"):
        assert order(islice(loader, 2)) == order(epochs[2][:2])


def test_a_window_keeps_its_place_when_a_trainer_steps_back_an_epoch_and_forth(corpus):
    def resumed(batch_size, state):
        return Cluster(corpus.url, batch_size=batch_size, sampling=Sampling(steps_per_epoch=5), state=state)

    first = resumed(4, None)
    first.steps(2)
    second = resumed(8, first.state())
    second.steps()
    third = resumed(8, second.state())
    for epoch in (0, 1):  # as Lightning does with a checkpoint from an epoch's last batch
        third.loaders[0].set_epoch(epoch)

    assert third.steps() == second.steps()


@pytest.mark.parametrize(
    "interrupt", [lambda loader: loader.load_state_dict(loader.state_dict()), lambda loader: next(iter(loader))]
)
def test_a_loop_that_was_overtaken_stops_with_an_error(corpus, interrupt):
    loader = TTSLoader(dataset(corpus), num_workers=1, persistent_workers=True)
    next(batches := iter(loader))
    interrupt(loader)

    with pytest.raises(StateError, match="start a new one"):
        next(batches)


def test_workers_get_other_seeds_on_each_rank_and_in_each_epoch(corpus):
    options = {"num_workers": 1, "collate_fn": lambda _: torch.initial_seed()}
    loaders = [TTSLoader(dataset(corpus, batch_size=200, rank=rank, world_size=2), **options) for rank in (0, 1)]

    assert len({seed for loader in loaders * 2 for seed in loader}) == 4


@pytest.mark.slow
def test_leaving_a_loop_early_ends_spawned_workers_cleanly(ljspeech, capfd):
    data = TTSDataset(ljspeech.url, batch_size=32, sampling=Sampling(steps_per_epoch=50))

    for _ in range(3):
        next(iter(TTSLoader(data, num_workers=2, multiprocessing_context="spawn")))

    assert "terminate called" not in capfd.readouterr().err
