"""Several ranks under a real torchrun."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.helpers import manifest, run
from tests.train.runs import column, record, rows, saved_steps, train


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_two_ranks_stop_together_and_one_goes_on_as_if_nothing_had_happened(corpus, tmp_path):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    flags = "--global-batch 8 --set select.limit=17"  # an epoch's short step leaves a rank with fillers alone
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "-m", "ttsstream_train", "--data", corpus.url, "--output", broken]
    command += f"--model tiny --batch-size 2 --workers 1 --steps 9999 --steps-per-checkpoint 4 {flags}".split()

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as torchrun:
        assert any("step 4: validation" in line for line in torchrun.stderr)
        family = psutil.Process(torchrun.pid).children(recursive=True)
        torchrun.send_signal(signal.SIGTERM)
        said = torchrun.stderr.read()

    stopped = record(broken)["step"]
    assert f"Stopped by a signal after step {stopped}." in said and saved_steps(broken)[-1] == stopped
    assert "world_size from 2 to 1" in train(corpus.url, broken, f"{flags} --steps {stopped + 3}")
    train(corpus.url, whole, f"{flags} --steps {stopped + 3} --steps-per-checkpoint 4 --batch-size 8")
    assert column(broken, "keys_digest") == column(whole, "keys_digest") and 1 in column(whole, "utterances")
    for name in "mel_loss", "gradient_norm":
        assert column(broken, name)[:5] == pytest.approx(column(whole, name)[:5], rel=1e-3)
    assert rows(broken, "val_mel_loss")[0] == pytest.approx(rows(whole, "val_mel_loss")[0], rel=1e-2)
    assert psutil.wait_procs(family, timeout=30)[1] == []


def test_what_fails_on_one_rank_is_told_once_and_gives_the_exit_code(corpus, tmp_path):
    data = shutil.copytree(corpus.url, tmp_path / "data")
    os.truncate(data / manifest(data)["shards"][-1]["name"], 0)
    flags = "--model tiny --processes 2 --batch-size 1 --workers 1"

    said = run("ttsstream-train", "--data", data, "--output", tmp_path / "run", *flags.split(), code=1).stderr

    assert said.count("error: ") == 1 and manifest(data)["shards"][-1]["name"] in said.splitlines()[-1]
    assert record(tmp_path / "run")["exit_code"] == 1
