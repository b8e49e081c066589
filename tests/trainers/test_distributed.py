"""Real multi-process jobs that stop mid-epoch and resume on another world size."""

import json
import os
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.helpers import ROOT, Cluster, torchrun

JOB = ["-m", "tests.trainers.jobs"]


def launch(ranks, kind, *arguments):
    command = [sys.executable, *([] if kind == "lightning" else torchrun(ranks)), *JOB, kind, *map(str, arguments)]
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | loopback | {"RANKS": str(ranks), "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)


def logged(folder, run):
    steps = defaultdict(list)
    for path in folder.glob(f"{run}-*.jsonl"):
        for entry in map(json.loads, path.read_text().splitlines()):
            steps[entry["step"]] += entry["keys"]
    return [sorted(steps[step]) for step in sorted(steps)]


def unbroken(corpus, global_batch):
    cluster = Cluster(corpus.url, batch_size=global_batch)
    return cluster.steps() + cluster.steps()


def test_a_killed_torchrun_job_resumes_on_another_world_size(one_shard, tmp_path):
    killed = launch(3, "plain", one_shard.url, tmp_path, 4, 1, 7)
    resumed = launch(2, "plain", one_shard.url, tmp_path, 3, 2, 0)

    assert "SIGKILL" in killed.stderr, killed.stderr
    assert resumed.returncode == 0, resumed.stderr
    assert len(logged(tmp_path, "first")) > 7
    assert logged(tmp_path, "first")[:7] + logged(tmp_path, "second") == unbroken(one_shard, 12)


@pytest.mark.slow
def test_accelerate_resumes_an_unprepared_loader_on_another_world_size(corpus, tmp_path):
    for done in (
        launch(2, "accelerate", corpus.url, tmp_path, 8, 1, 5),
        launch(1, "accelerate", corpus.url, tmp_path, 16, 1, 0),
    ):
        assert done.returncode == 0, done.stderr

    assert logged(tmp_path, "first") + logged(tmp_path, "second") == unbroken(corpus, 16)


@pytest.mark.slow
def test_lightning_resumes_on_another_world_size_with_a_loader_built_before_its_ranks(corpus, tmp_path):
    for done in (
        launch(1, "lightning", corpus.url, tmp_path, 16, 1, 5),
        launch(2, "lightning", corpus.url, tmp_path, 8, 1, 0),
    ):
        assert done.returncode == 0, done.stderr

    assert logged(tmp_path, "first") + logged(tmp_path, "second") == unbroken(corpus, 16)
