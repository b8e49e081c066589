"""How a TTSLoader gets batches to a device: its background thread, and the copy that runs a batch ahead."""

import subprocess
import sys
import threading
from collections import UserDict
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from types import SimpleNamespace

import pytest
import torch

from tests.helpers import assert_same_batches, manifest
from ttsstream import DataError, DeviceFeatures, SettingsError, Storage, TTSDataset, TTSLoader


def raw(url, **options):
    return TTSDataset(url, batch_size=16, features="device", **options)


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"num_workers": 2, "device": "cpu"}])
def test_raw_batches_come_in_order_and_resume_from_what_was_taken_even_on_the_host_path(corpus, options):
    expected, loader = list(raw(corpus.url)), TTSLoader(raw(corpus.url), **options)
    batches = iter(loader)
    assert_same_batches(list(islice(batches, 3)), expected[:3])
    assert loader.stats()["batches"] == 3

    host = TTSLoader(TTSDataset(corpus.url, batch_size=16))
    host.load_state_dict(loader.state_dict())

    assert_same_batches(list(batches), expected[3:])
    assert [batch["keys"] for batch in host] == [batch["keys"] for batch in expected[3:]]


@pytest.mark.parametrize(
    ("dataset", "loader", "threads"),
    [
        ({}, {}, 1),
        ({"tokenizer": str.encode}, {}, 0),
        ({"overrides": {"augment.changes": [["none", 1, 1]]}}, {}, 0),
        ({}, {"collate_fn": dict}, 0),
    ],
)
def test_a_thread_makes_raw_batches_unless_something_may_need_global_generators(corpus, dataset, loader, threads):
    def running():
        return sum(thread.name == "ttsstream-batches" for thread in threading.enumerate())

    assert {running() for _ in TTSLoader(raw(corpus.url, **dataset), **loader)} == {threads}
    assert running() == 0


def test_a_program_may_end_in_the_middle_of_an_epoch(corpus):
    program = """
import sys
from ttsstream import TTSDataset, TTSLoader

batches = iter(TTSLoader(TTSDataset(sys.argv[1], batch_size=40, features="device")))
next(batches)
"""
    done = subprocess.run([sys.executable, "-c", program, corpus.url], capture_output=True, text=True, timeout=120)

    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def calls(monkeypatch):
    """Gives the meta device the streams of an accelerator, and lists what is asked of them."""
    calls, active, to = [], ["main"], torch.Tensor.to

    @contextmanager
    def stream(_):
        active.append("side")
        yield
        active.pop()

    def record_event():
        calls.append(("copied", number := sum(call[0] == "copied" for call in calls)))
        return number

    def copy(tensor, device, non_blocking):
        assert (active[-1], non_blocking) == ("side", True)
        return to(tensor, device)

    main = SimpleNamespace(wait_event=lambda number: calls.append(("awaited", number)))
    backend = SimpleNamespace(
        Stream=lambda _: SimpleNamespace(record_event=record_event),
        stream=stream,
        current_stream=lambda _: main,
        device=nullcontext,
        current_device=lambda: 3,
        set_device=lambda index: calls.append(("joined", index)),
    )
    monkeypatch.setattr(torch, "meta", backend, raising=False)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: setattr(tensor, "kept_for", stream))
    return calls


def test_the_next_copy_starts_before_a_batch_is_handed_out(corpus, calls):
    assert TTSLoader(raw(corpus.url), device="meta").pin_memory
    batch = next(iter(TTSLoader(raw(corpus.url), device="meta", pin_memory=False)))

    assert calls == [("joined", 3), ("copied", 0), ("copied", 1), ("awaited", 0)]
    tensors = [value for value in batch.values() if torch.is_tensor(value)]
    assert all(tensor.is_meta and tensor.kept_for is torch.meta.current_stream(None) for tensor in tensors)


def test_a_loader_keeps_one_stream_for_all_its_epochs(corpus, calls, monkeypatch):
    streams, new_stream = [], torch.meta.Stream
    monkeypatch.setattr(torch.meta, "Stream", lambda device: streams.append(new_stream(device)) or streams[-1])
    loader = TTSLoader(raw(corpus.url, split="val"), device="meta", pin_memory=False)

    for _ in range(3):
        list(loader)

    assert len(streams) == 1


@pytest.mark.gpu
def test_later_epochs_reserve_no_more_memory(corpus):
    loader, reserved = TTSLoader(raw(corpus.url, shuffle=False), device="cuda"), []
    torch.cuda.empty_cache()

    for _ in range(8):
        for _ in loader:
            torch.cuda.synchronize()  # so that each epoch frees its blocks at the same points
        reserved.append(torch.cuda.memory_reserved())

    assert reserved[-1] == reserved[2]


@pytest.mark.parametrize(("release", "named"), [("2.1.0", "meta"), ("2.4.0a0+07cecf4", "meta"), ("2.10.0", "")])
def test_an_older_torch_is_told_which_device_to_pin_memory_for(corpus, calls, monkeypatch, release, named):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(release))

    assert TTSLoader(raw(corpus.url), device="meta").pin_memory_device == named
    assert not TTSLoader(raw(corpus.url), device="meta", pin_memory=False).pin_memory_device


def test_an_error_comes_in_its_own_batchs_turn(copied, calls):
    def taken(**options):
        loader = TTSLoader(raw(copied, shuffle=False, storage=Storage(retry_seconds=0)), **options)
        with pytest.raises(DataError, match="checksum"):
            list(loader)
        return loader.state_dict(), loader.stats()["batches"]

    key = list(raw(copied, shuffle=False))[3]["keys"][0].encode()
    for shard in manifest(copied)["shards"]:
        path = copied / shard["name"]
        path.write_bytes(path.read_bytes().replace(key + b".txt", key + b".txz"))

    assert taken(device="meta", pin_memory=False) == taken() and taken()[1] == 3


def test_fastpitchs_tuple_arrives_whole(corpus):
    data = TTSDataset(corpus.url, batch_size=4, layout="fastpitch")
    batch = next(iter(TTSLoader(data, device="meta")))

    assert batch.mel.is_meta and batch.valid.is_meta and batch.keys == next(iter(data)).keys


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_reach_a_busy_gpu_intact(corpus, workers):
    data, load = raw(corpus.url), torch.ones(4096, 4096, device="cuda")
    finish, mels = DeviceFeatures(data), []
    for batch in TTSLoader(data, num_workers=workers, device="cuda"):
        load @ load @ load  # the batch is read long after the host has let go of it
        mels.append(finish(batch)["mel"])

    for mel, batch in zip(mels, raw(corpus.url), strict=True):
        torch.testing.assert_close(mel.cpu(), finish(batch)["mel"], atol=5e-3, rtol=0)


def test_what_a_collate_fn_builds_arrives_too(corpus):
    @dataclass(frozen=True)
    class Own:
        parts: list

    loader = TTSLoader(raw(corpus.url), device="meta", collate_fn=lambda batch: Own([UserDict(batch)]))

    assert next(iter(loader)).parts[0]["audio"].is_meta


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "xla", "mps:99", "npu:99"])
def test_an_unknown_or_absent_device_is_explained(corpus, device):
    with pytest.raises(SettingsError, match=r"which torch cannot use: .+ Give one that this machine has"):
        TTSLoader(raw(corpus.url), device=device)
