"""StopSignal in one process. tests/launch/ has several ranks."""

import multiprocessing
import signal
import subprocess
import sys
import time

import pytest

from ttsstream import StopSignal

SIGNALS_ITS_GROUP = """
import ttsstream.runs.signals  # before torch, as under the launcher
import multiprocessing, subprocess, sys, torch
from torch.utils.data import DataLoader
from ttsstream import StopSignal, TTSDataset, TTSLoader

def mark(worker):
    open(sys.argv[4], "w").close()

if __name__ == "__main__":
    torch.set_num_threads(2)  # after this, torch starts a thread in each fork
    stop, data = StopSignal(), TTSDataset(sys.argv[1], batch_size=8, overrides={"batch.fields": ["text"]})
    kind = {"ours": TTSLoader, "plain": DataLoader}[sys.argv[2]]
    batches = iter(kind(data, batch_size=None, num_workers=1, multiprocessing_context=sys.argv[3], worker_init_fn=mark))
    next(batches)
    subprocess.run(["sh", "-c", "trap '' TERM USR1 INT; kill -TERM 0; kill -USR1 0; kill -INT 0"], check=True)
    if sys.argv[3] == "fork":  # these also outlive a signal to every process
        subprocess.run(["sh", "-c", f"kill -TERM {multiprocessing.active_children()[0].pid}"], check=True)
    assert 1 + sum(1 for batch in batches) == len(data) and stop.requested()
    stop.exit()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_becomes_a_request_until_the_block_ends(number):
    before = signal.getsignal(number)
    with StopSignal() as stop:
        assert not stop.requested()

        signal.raise_signal(number)

        assert stop.requested() and stop.requested()
    assert signal.getsignal(number) == before


def test_a_second_ctrl_c_interrupts():
    with StopSignal(), pytest.raises(KeyboardInterrupt):
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("workers", ["ours fork", "plain fork", "ours spawn", "ours forkserver"])
def test_workers_outlive_a_signal_to_the_whole_process_group(corpus, tmp_path, workers):
    (tmp_path / "script.py").write_text(SIGNALS_ITS_GROUP)
    command = [sys.executable, tmp_path / "script.py", corpus.url, *workers.split(), tmp_path / "mark"]

    done = subprocess.run(command, capture_output=True, text=True, timeout=240, start_new_session=True)

    assert done.returncode == 75, done.stderr
    assert (tmp_path / "mark").exists()


def wait_long(started):
    started.set()
    time.sleep(999)


def test_a_parent_can_still_terminate_its_child():
    context = multiprocessing.get_context("fork")
    with StopSignal():
        child = context.Process(target=wait_long, args=[started := context.Event()])
        child.start()
        started.wait(120)

        child.terminate()

        child.join(120)
        has_ended = not child.is_alive()
        child.kill()
    assert has_ended
