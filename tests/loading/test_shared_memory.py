"""Workers use their batches' memory again, and nobody can tell."""

import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import ttsstream.utils.system
from tests.helpers import assert_same_batches
from ttsstream import Hooks, TTSDataset, TTSLoader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lends memory in this way")


def dataset(corpus):
    return TTSDataset(corpus.url, batch_size=4)


def test_a_few_pieces_of_memory_carry_a_whole_epoch(corpus):
    loader = TTSLoader(dataset(corpus), num_workers=1)
    files = {os.fstat(batch["mel"].untyped_storage()._get_shared_fd()).st_ino for batch in loader}

    assert len(files) < len(loader) / 3


@pytest.mark.parametrize("keep", [lambda mel: mel[0, :3], lambda mel: mel.numpy()[0, :3]], ids=["a view", "an array"])
def test_what_is_kept_of_a_batch_never_changes(corpus, keep):
    loader = TTSLoader(dataset(corpus), num_workers=1)
    kept = [keep(batch["mel"]) for number, batch in enumerate(loader) if number % 3 == 0]

    for part, batch in zip(kept, list(dataset(corpus))[::3], strict=True):
        assert torch.equal(torch.as_tensor(part), batch["mel"][0, :3])


def test_nor_does_what_a_worker_keeps_for_itself(corpus):
    def one_late(batch, held=[]):  # noqa: B006
        held.append(batch)
        return held.pop(0)["mel"].clone() if len(held) > 8 else None

    late = list(TTSLoader(dataset(corpus), num_workers=1, collate_fn=one_late))[8:]

    assert late and all(torch.equal(mel, batch["mel"]) for mel, batch in zip(late, dataset(corpus), strict=False))


class InThreads(IterableDataset):
    def __init__(self, corpus):
        self.corpus = corpus

    def __iter__(self):
        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(3) as pool:
            yield from pool.map(sums, [dataset(self.corpus) for _ in range(6)])


def sums(data):
    return [(batch["idx"].tolist(), float(batch["mel"].sum())) for batch in data]


def test_threads_in_one_worker_never_get_the_same_memory(corpus):
    epochs = list(DataLoader(InThreads(corpus), batch_size=None, num_workers=1, collate_fn=list))

    assert epochs == [sums(dataset(corpus))] * 6


def leave_linux(_worker):
    ttsstream.utils.system._library = None


def share_by_name(_worker):
    torch.multiprocessing.set_sharing_strategy("file_system")


@pytest.mark.parametrize("start", [leave_linux, share_by_name])
def test_torchs_own_ways_of_sharing_give_the_same_batches(corpus, start):
    assert_same_batches(list(TTSLoader(dataset(corpus), num_workers=1, worker_init_fn=start)), list(dataset(corpus)))


@pytest.mark.parametrize("load", [TTSLoader, partial(DataLoader, batch_size=None)])
def test_more_batches_can_be_kept_than_files_can_be_open(corpus, load):
    data = TTSDataset(corpus.url, batch_size=1, hooks=Hooks(features={"own": lambda utterance: utterance["f0"]}))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 200, limits[1]))
    try:
        kept = list(load(data, num_workers=1))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert len(kept) > 200
    data.set_epoch(0)
    assert_same_batches(kept, list(data))
