"""The ranks of a node share one index, and no rank can tell.

A dataset whose index file is deleted can only be opened by sharing, which is how these tests see it.
"""

import copy
import gc
import logging
import multiprocessing
import os
import pickle
import runpy
import shutil
import signal
import sys

import numpy as np
import pytest

from tests.helpers import assert_same_batches, convert, manifest, valid_keys
from ttsstream import Sampling, SettingsError, Shapes, Storage, StorageError, TTSDataset, TTSLoader
from ttsstream.data import mix
from ttsstream.loading import reader, trainers
from ttsstream.utils import mapped_files, node_cache
from ttsstream.utils.node_cache import NodeCache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files in memory")
TEXT_ONLY = {"batch.fields": ["text"], "energy.kind": "none", "f0.scale": "none"}  # so no statistics are measured


@pytest.fixture(autouse=True)
def markers(tmp_path, monkeypatch):
    """The folder above the markers. Every dataset counts as large."""
    (tmp_path / "shm").mkdir()
    monkeypatch.setattr(node_cache, "MARKERS_ROOT", tmp_path / "shm")
    monkeypatch.setattr(mix, "LEAST_SHARED_ROWS", 0)
    return tmp_path / "shm"


def dataset(url, overrides=None, **options):
    return TTSDataset(url, overrides=TEXT_ONLY | (overrides or {}), **{"batch_size": 8} | options)


def unshared(url, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mix, "LEAST_SHARED_ROWS", 10**9)
        return dataset(url, *arguments, **options)


def delete_index(url):
    (url / manifest(url)["index"]["name"]).unlink()


def list_markers(markers):
    return list(markers.glob("*/*.*.*"))


def list_mapped_files():
    gc.collect()
    return {os.fstat(file.descriptor).st_ino: file for file in mapped_files.list_open_files()}


def in_child(function):
    """Start a forked process, and return it with the pipe end that the function's other end writes to."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=function, args=[theirs], daemon=True)
    process.start()
    theirs.close()
    return process, ours


CASES = {
    "plain": {},
    "another split": {"split": "val"},
    "a filter": {"overrides": {"select.max_seconds": 1.0}},
    "skips": {"overrides": {"select.skip_steps": [1]}},
    "another rate": {"overrides": {"audio.sample_rate": 16000}},
    "measured statistics": {"overrides": {"energy.kind": "mean", "mel.n_mels": 40, "batch.fields": ["energy_avg"]}},
    "references": {"overrides": {"reference.fields": ["text"]}},
    "another size": {"batch_size": 3},
    "a budget": {"batch_size": None, "max_frames": 900},
    "weights": {"sampling": Sampling(by="language", weights={"de_DE": 2})},
    "other weights": {"sampling": Sampling(by="language", weights={"de_DE": 3})},
    "runs": {"sampling": Sampling(run_length=4)},
    "shapes": {"shapes": Shapes(max_shapes=2)},
    "more shapes": {"shapes": Shapes(max_shapes=3)},
    "several ranks": {"rank": 1, "world_size": 3},
}


@pytest.mark.filterwarnings("ignore:.*is not valid for this recipe")
def test_a_later_rank_needs_no_index_and_gets_the_batches_of_its_own_settings(copied):
    expected = {name: TTSLoader(unshared(copied, **options)) for name, options in CASES.items()}
    builders = [dataset(copied, **options) for options in CASES.values()]
    delete_index(copied)

    for name, options in CASES.items():
        later = TTSLoader(dataset(copied, **options))
        assert later.state_dict() == expected[name].state_dict(), name
        assert_same_batches(list(later), list(expected[name]))
    del builders


def test_another_process_maps_the_index_of_a_mix(copied):
    urls = {"a": copied, "b": copied}

    def build(pipe):
        pipe.send(valid_keys(data := dataset(urls, rank=0, world_size=2)))
        pipe.recv()
        del data

    expected = valid_keys(unshared(urls, rank=1, world_size=2))
    process, pipe = in_child(build)
    pipe.recv()
    delete_index(copied)
    later = dataset(urls, rank=1, world_size=2)
    pipe.send("done")
    process.join()

    assert valid_keys(later) == expected  # after its builder has ended


def test_a_new_version_is_not_taken_for_the_old_one(copied, corpus):
    old = dataset(copied)
    (copied.parent / "gone.txt").write_text(corpus.keys_where()[0])
    convert(copied, out=copied, flags=f"--update --remove {copied.parent / 'gone.txt'}")

    assert dataset(copied).num_utterances == old.num_utterances - 1


def test_nor_is_an_edited_symbol_table(copied, tmp_path):
    table = tmp_path / "symbols.txt"
    table.write_text("\n".join(["<pad>", *dataset(copied).frontend.symbols[1:]]))
    whole = dataset(copied, {"text.symbols": str(table)})
    table.write_text("<pad>\n一")

    with pytest.raises(SettingsError, match="losing most symbols"):
        dataset(copied, {"text.symbols": str(table)})
    del whole


def test_nor_is_other_code(copied, monkeypatch):
    first = dataset(copied)
    delete_index(copied)
    monkeypatch.setattr(node_cache, "_CODE", ["edited"])

    with pytest.raises(StorageError, match="index-"):
        dataset(copied)
    del first


def test_a_rank_shares_only_with_a_tokenizer_that_gives_the_same_counts(copied):
    few_frames = {"batch.fields": ["attn_prior"], "text.blanks": True, "mel.hop_length": 1024}

    def count_selected(tokens, open_dataset=dataset):
        kept.append(open_dataset(copied, few_frames, tokenizer=lambda text: [1] * tokens))
        return kept[-1].num_utterances

    kept = []
    short, long = count_selected(1, unshared), count_selected(12, unshared)

    assert long < short
    assert count_selected(1) == short
    assert count_selected(12) == long
    delete_index(copied)
    assert count_selected(1) == short


def test_a_later_rank_logs_what_the_filters_removed_even_if_the_builder_was_silent(copied, caplog):
    with caplog.at_level(logging.ERROR, "ttsstream"):
        builder = dataset(copied, {"select.max_seconds": 1.0})
    delete_index(copied)
    dataset(copied, {"select.max_seconds": 1.0})

    assert caplog.text.count("select.max_seconds left out") == 1
    del builder


def test_every_rank_gets_the_error_of_a_wrong_setting(copied):
    builder = dataset(copied)
    for _ in range(2):
        with pytest.raises(SettingsError, match="max_frames is 10,"):
            dataset(copied, max_frames=10)
        with pytest.raises(SettingsError, match="leave no utterances"):
            dataset(copied, {"select.min_seconds": 100})
    del builder


def test_ranks_that_plan_anew_for_a_late_process_group_and_a_state_need_no_further_files(copied, monkeypatch):
    earlier = TTSLoader(unshared(copied, batch_size=3))
    next(loop := iter(earlier)), next(loop)
    expected = TTSLoader(unshared(copied, rank=1, world_size=2))
    expected.load_state_dict(earlier.state_dict())
    loaders, files = [TTSLoader(dataset(copied)) for _ in range(2)], []
    for rank, loader in enumerate(loaders):
        for module in reader, trainers:
            monkeypatch.setattr(module, "process_group", lambda rank=rank: (rank, 2))
        loader.load_state_dict(earlier.state_dict())
        keys = valid_keys(loader)
        files.append(list_mapped_files().keys())

    assert keys == valid_keys(expected)
    assert files[1] <= files[0]


@pytest.mark.slow
def test_spawned_workers_map_the_nodes_index(copied):
    data = dataset(copied)
    index = data.reader.plan.population.index

    assert_same_batches(list(TTSLoader(data, num_workers=1, multiprocessing_context="spawn")), list(unshared(copied)))
    assert np.shares_memory(data.reader.plan.population.index, index)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))])
def test_a_dataset_with_a_shared_index_can_be_copied(copied, duplicate):
    assert_same_batches(list(duplicate(dataset(copied))), list(unshared(copied)))


def test_shared_files_are_private_unchangeable_and_free_of_credentials(copied, markers):
    earlier = list_mapped_files().keys()
    data = dataset(copied, storage=Storage(options={"secret": "hunter2"}))
    files = [file for number, file in list_mapped_files().items() if number not in earlier]

    assert files
    assert not any(b"hunter2" in file[:] for file in files)
    assert not any(os.fstat(file.descriptor).st_mode & 0o277 for file in files)
    assert not any(path.stat().st_mode & 0o077 for path in markers.rglob("*"))
    assert not any(path.stat().st_size for path in markers.glob("*/*"))
    with pytest.raises(PermissionError):
        os.ftruncate(files[0].descriptor, 0)
    del data


@pytest.mark.parametrize("trouble", ["no folder", "an open folder", "a link", "no room"])
def test_trouble_with_the_files_only_loses_the_sharing(copied, markers, monkeypatch, trouble):
    expected = list(dataset(copied))
    [folder] = markers.iterdir()
    if trouble == "no folder":
        shutil.rmtree(markers)
    elif trouble == "an open folder":
        folder.chmod(0o777)
    elif trouble == "a link":
        folder.symlink_to(folder.rename(markers / "elsewhere"))
    else:
        monkeypatch.setattr(mapped_files, "memory_file", lambda name: os.open("/dev/full", os.O_WRONLY))
        monkeypatch.setattr(os, "fchmod", lambda descriptor, mode: None)
    first = dataset(copied)

    assert_same_batches(list(first), expected)
    delete_index(copied)
    with pytest.raises(StorageError, match="index-"):
        dataset(copied)


def test_a_marker_that_points_to_an_unfinished_file_is_not_followed(markers):
    cache = NodeCache("facts")
    cache.get("value", lambda: "first")
    [marker] = list_markers(markers)
    key = marker.name.partition(".")[0]
    del cache
    with open(mapped_files.memory_file(f"ttsstream-{key}"), "wb", buffering=0) as unfinished:
        unfinished.write(mapped_files.write_value("planted", "other")[0])
        marker.with_name(f"{key}.{os.getpid()}.{unfinished.fileno()}").touch()

        assert NodeCache("facts").get("value", lambda: "own") == "own"


def build_when_told(pipe):
    def build():
        pipe.send("building")
        return pipe.recv()

    cache = NodeCache("facts")
    cache.get("value", build)
    pipe.send("built")
    pipe.recv()


def test_a_rank_waits_for_the_builder(monkeypatch):
    process, pipe = in_child(build_when_told)
    pipe.recv()

    def let_builder_finish(seconds):
        pipe.send("the builder's")
        pipe.recv()

    monkeypatch.setattr(node_cache.time, "sleep", let_builder_finish)

    assert NodeCache("facts", wait_seconds=1000).get("value", lambda: "own") == "the builder's"
    process.kill()


def test_but_only_for_a_limited_time(caplog):
    process, pipe = in_child(build_when_told)
    pipe.recv()

    assert NodeCache("facts", wait_seconds=0.05).get("value", lambda: "own") == "own"
    assert "Storage.index_wait_seconds" in caplog.text
    process.kill()


def test_a_rank_that_is_told_not_to_wait_gives_no_warning(caplog):
    process, pipe = in_child(build_when_told)
    pipe.recv()

    assert NodeCache("facts", wait_seconds=0).get("value", lambda: "own") == "own"
    assert not caplog.text
    process.kill()


def test_ranks_that_build_at_once_keep_one_copy():
    process, pipe = in_child(build_when_told)
    pipe.recv()

    def finish_second():
        pipe.send("the first one's")
        pipe.recv()
        return "own"

    assert NodeCache("facts", wait_seconds=0).get("value", finish_second) == "the first one's"
    process.kill()


def test_a_dangling_link_in_the_package_does_not_break_the_import(tmp_path):
    (tmp_path / "package" / "utils").mkdir(parents=True)
    (tmp_path / "package" / ".#mix.py").symlink_to("nowhere")

    assert "NodeCache" in runpy.run_path(shutil.copy(node_cache.__file__, tmp_path / "package" / "utils"))


class CountingLayout:
    def __init__(self):
        self.scratch = np.zeros(2**18)

    def __call__(self, batch):
        self.scratch[0] += 1
        return batch["text"]


def test_a_users_layout_may_write_to_its_arrays_in_the_original_and_in_copies(copied):
    layout = CountingLayout()
    data = dataset(copied, layout=layout)
    copies = [copy.deepcopy(data), pickle.loads(pickle.dumps(data))]

    assert [len(list(each)) for each in [data, *copies]] == [len(data)] * 3
    assert layout.scratch[0] == len(data)


def test_a_rank_does_not_wait_for_one_that_has_died(monkeypatch, caplog):
    process, pipe = in_child(build_when_told)
    pipe.recv()
    monkeypatch.setattr(node_cache.time, "sleep", lambda seconds: process.kill())

    assert NodeCache("facts", wait_seconds=30).get("value", lambda: "own") == "own"
    assert "index_wait_seconds" not in caplog.text


def test_nothing_is_left_of_jobs_that_end_or_are_killed(copied, markers):
    process, pipe = in_child(build_when_told)
    pipe.recv()
    pipe.send("value")
    pipe.recv()
    os.kill(process.pid, signal.SIGKILL)
    process.join()
    [left] = list_markers(markers)
    data = dataset(copied)

    assert not left.exists()
    assert list_markers(markers)
    del data
    gc.collect()
    assert not list_markers(markers)
