"""However a loop ends, and even while the store does not answer, nothing of it stays and nothing hangs."""

import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from tests.fault_proxy import on_shards
from tests.storage.reading import until
from ttsstream import Hooks, Sampling, Storage, TTSDataset, TTSLoader

PATIENT = {"retry_seconds": 90, "timeout_seconds": 90}  # so that only a real stop ends a request


@pytest.fixture(autouse=True)
def _wait_for_threads(monkeypatch):
    """Let the end of a loop wait for threads that a slow machine holds up, but not for one that is stuck."""
    monkeypatch.setattr("ttsstream.storage.threads.JOIN_SECONDS", 30)


def holdings():
    """This process's children, our threads, and the shared memory that it has open."""
    me = psutil.Process()
    return (
        {child.pid for child in me.children()},
        {thread for thread in threading.enumerate() if thread.name.startswith("ttsstream")},
        {mapping.path for mapping in me.memory_maps() if mapping.path.startswith(("/dev/shm/torch", "/memfd:tts"))},
    )


def holds_no_more_than(before):
    return all(now <= then for now, then in zip(holdings(), before, strict=True))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_read_ahead_is_bounded(web):
    data = TTSDataset(web.endpoint, batch_size=4, storage=Storage(read_ahead_bytes=10**6, hedge_share=0))
    before, batches = web.bytes_sent, iter(data)

    next(batches)
    until(lambda: web.bytes_sent - before >= 10**6)
    del batches
    assert web.bytes_sent - before < 1.4 * 10**6


@pytest.mark.parametrize(("fault", "features"), [("stall", "host"), ("error", "host"), ("stall", "device")])
def test_a_break_ends_the_requests_that_are_stuck(web, fault, features):
    def spare_the_first_batch(request):
        return None if (request.path, request.headers["Range"]) in needed else fault

    [_] = TTSDataset(web.endpoint, batch_size=4, sampling=Sampling(steps_per_epoch=1))
    needed = {(request.path, request.headers["Range"]) for request in web.requests}
    storage = Storage(read_ahead_bytes=10**6, **PATIENT)
    loader = TTSLoader(TTSDataset(web.endpoint, batch_size=4, features=features, storage=storage))
    before, web.choose = holdings(), spare_the_first_batch

    for _ in loader:
        until(lambda: web.faults[fault] >= 8)  # many are in flight at a time
        break

    assert holds_no_more_than(before)


def test_a_break_ends_the_workers_and_frees_their_batches(web):
    loader = TTSLoader(TTSDataset(web.endpoint, batch_size=4), num_workers=2)
    before = holdings()

    for _ in loader:
        assert not holds_no_more_than(before)
        break
    del _

    assert holds_no_more_than(before)


def test_an_error_ends_the_threads_even_while_it_is_kept(corpus):
    loader = TTSLoader(TTSDataset(corpus.url, batch_size=4, hooks=Hooks(mel=lambda mel: 1 / 0)))
    before = holdings()

    with pytest.raises(ZeroDivisionError) as _kept:
        list(loader)

    assert holds_no_more_than(before)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("persistent", [False, True])
def test_a_killed_worker_is_an_error_that_ends_the_others_and_the_loader_goes_on(corpus, tmp_path, persistent):
    def die_once(mel):
        if (tmp_path / "die").exists():
            (tmp_path / "die").unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return mel

    data = TTSDataset(corpus.url, batch_size=4, shuffle=False, hooks=Hooks(mel=die_once))
    loader = TTSLoader(data, num_workers=2, persistent_workers=persistent)
    before = holdings()
    (tmp_path / "die").touch()

    with pytest.raises(RuntimeError, match="DataLoader worker") as _kept:
        list(loader)

    assert holdings()[0] <= before[0]
    assert len(list(loader)) == len(loader)


JOB = """
import sys, time
from ttsstream import Storage, TTSDataset, TTSLoader

data = TTSDataset(sys.argv[1], batch_size=4, storage=Storage(read_ahead_bytes=10**6, timeout_seconds=3600))
batches = iter(TTSLoader(data, num_workers=int(sys.argv[2])))
next(batches)
print("training", flush=True)
sys.stdin.readline()
next(batches), next(batches)
time.sleep(3600) if sys.argv[2] == "0" else list(batches)
"""


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("workers", "stop"), [(0, "Ctrl-C"), (2, "Ctrl-C"), (2, "a kill of the trainer")])
def test_a_job_that_is_stopped_during_an_outage_leaves_nothing(web, workers, stop):
    command, pipe = [sys.executable, "-c", JOB, web.endpoint, str(workers)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as job:
        try:
            assert job.stdout.readline() == "training\n"
            processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
            web.choose = on_shards("stall")
            print(file=job.stdin, flush=True)
            until(lambda: web.faults["stall"])

            os.killpg(job.pid, signal.SIGINT) if stop == "Ctrl-C" else job.kill()

            until(lambda: all(map(is_gone, processes)))
            assert not [name for name in os.listdir("/dev/shm") for process in processes if f"_{process.pid}_" in name]
        finally:
            os.killpg(job.pid, signal.SIGKILL)  # the job is not reaped yet, so its group is still there
