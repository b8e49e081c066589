"""The sbatch script, with stand-ins for scontrol and srun."""

import os
import re
import signal
import sys

import psutil
import pytest

from tests.cluster.pods import outside
from tests.helpers import ROOT
from tests.train.runs import column, record, saved_steps, train

SCONTROL = """#!/bin/sh
[ "$*" = "show hostnames node[1-2]" ] && printf '127.0.0.1\\n127.0.0.2\\n'
"""
# Like the real one, it passes SIGUSR1 on to every process of its tasks, and returns their highest exit code.
SRUN = f"""#!{sys.executable}
import contextlib, itertools, os, signal, subprocess, sys, psutil

def forward(number, frame):
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)

signal.signal(signal.SIGUSR1, forward)
command = list(itertools.dropwhile(lambda word: word.startswith("--"), sys.argv[1:]))
nodes = range(int(os.environ["SLURM_JOB_NUM_NODES"]))
tasks = [subprocess.Popen(command, env=os.environ | dict(SLURM_NODEID=str(node))) for node in nodes]
sys.exit(max([task.wait() for task in tasks]))
"""


@pytest.fixture
def sbatch(start, tmp_path):
    for name, text in ("scontrol", SCONTROL), ("srun", SRUN):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "lj", "SLURM_JOB_NODELIST": "node[1-2]", "SLURM_JOB_NUM_NODES": "2"}
    job |= outside() | {"PATH": f"{tmp_path}{os.pathsep}{outside()['PATH']}", "OMP_NUM_THREADS": "1"}
    return lambda *arguments, **variables: start([ROOT / "tools/slurm/train.sbatch", *arguments], job | variables)


@pytest.mark.slow
def test_a_job_saves_at_its_time_limit_and_the_next_goes_on_as_one_unbroken_process_would(sbatch, corpus, tmp_path):
    (tmp_path / "modules.sh").write_text("export MODEL=tiny\n")
    name = f"run {os.getpid()}"  # and so a port of its own
    variables = {"DATA_URL": str(corpus.url), "SETUP_SCRIPT": "./modules.sh", "RUN_NAME": name}
    flags = "--global-batch 8 --set select.limit=17"  # an epoch's short step leaves a rank with fillers alone
    output, unbroken = tmp_path / "runs" / name, tmp_path / "unbroken"

    job = sbatch(*f"{flags} --batch-size 2 --workers 1 --steps 9999".split(), **variables)
    job.wait_until_it_says("step 1,")
    family = psutil.Process(job.pid).children(recursive=True)
    job.send_signal(signal.SIGUSR1)

    assert "Job 7 ended with exit code 75" in job.ends_with(75) and not psutil.wait_procs(family, timeout=30)[1]
    stopped = saved_steps(output)[-1]
    flags += f" --steps {stopped + 3}"
    assert "Job 7 ended with exit code 0" in sbatch(*f"{flags} --workers 0".split(), **variables).ends_with(0)
    assert (record(output)["resumed_after_step"], record(output)["settings"]["world_size"]) == (stopped, 2)

    flags += f" --steps {stopped + 5} --batch-size 8"
    assert "world_size from 2 to 1" in train(corpus.url, output, flags)
    train(corpus.url, unbroken, flags)
    assert column(output, "keys_digest") == column(unbroken, "keys_digest") and 1 in column(output, "utterances")
    for measure in "mel_loss", "gradient_norm":  # later, rounding may tip an alignment
        assert column(output, measure)[:4] == pytest.approx(column(unbroken, measure)[:4], rel=1e-3)


def test_the_port_follows_the_runs_name_and_a_wrong_setting_keeps_its_exit_code(sbatch):
    jobs = [sbatch("--model", "tiny one", DATA_URL="data", RUN_NAME=name) for name in ("a", "b", "a")]

    logs = [job.ends_with(2) for job in jobs]

    first, other, again = (re.search(r"meeting at 127.0.0.1:(\d+)", log)[1] for log in logs)
    assert first == again != other
    assert "--model tiny one: there is no such model" in logs[0] and "ended with exit code 2" in logs[0]


def test_a_failed_setup_stops_the_job(sbatch):
    assert "SETUP_SCRIPT=missing.sh failed" in sbatch(SETUP_SCRIPT="missing.sh").ends_with(2)
