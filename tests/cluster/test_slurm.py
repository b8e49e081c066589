"""The sbatch script, under a real Slurm where there is one, and with stand-ins for its commands."""

import os
import re
import socket
import sys

import pytest

from tests.cluster import slurm
from tests.cluster.pods import outside, scripted_ranks
from tests.cluster.tools import until
from tests.helpers import ROOT
from tests.train.runs import column, record, saved_steps, train

SCONTROL = """#!/bin/sh
[ "$*" = "show hostnames node[1-2]" ] && printf '127.0.0.1\\n127.0.0.2\\n'
"""
# Like the real one, it returns its tasks' highest exit code.
SRUN = f"""#!{sys.executable}
import itertools, os, subprocess, sys

command = list(itertools.dropwhile(lambda word: word.startswith("--"), sys.argv[1:]))
nodes = range(int(os.environ["SLURM_JOB_NUM_NODES"]))
tasks = [subprocess.Popen(command, env=os.environ | dict(SLURM_NODEID=str(node))) for node in nodes]
sys.exit(max([task.wait() for task in tasks]))
"""


@pytest.fixture
def sbatch(start, tmp_path):
    for name, text in ("scontrol", SCONTROL), ("srun", SRUN), ("scancel", "#!/bin/sh"):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "lj", "SLURM_JOB_NODELIST": "node[1-2]", "SLURM_JOB_NUM_NODES": "2"}
    job |= outside() | {"PATH": f"{tmp_path}{os.pathsep}{outside()['PATH']}", "OMP_NUM_THREADS": "1"}
    return lambda *arguments, **variables: start([ROOT / "tools/slurm/train.sbatch", *arguments], job | variables)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with slurm.running(tmp_path_factory.mktemp("slurm")) as command:
        yield command


class Job:
    def __init__(self, command, folder, options, arguments, variables):
        self.command, environment = command, outside() | {"OMP_NUM_THREADS": "1", "NUM_GPUS": "1"} | variables
        script = ["sbatch", "--parsable", *options.split(), ROOT / "tools/slurm/train.sbatch", *arguments.split()]
        environment = {name: value for name, value in environment.items() if value}
        self.id = command(*script, env=environment, cwd=folder, check=True).strip()
        self.log = folder / f"fastpitch-{self.id}.out"

    def said(self):
        return self.log.read_text() if self.log.exists() else ""

    def ends_with(self, code):
        until(lambda: not self.command("squeue", "--noheader", f"--jobs={self.id}"), self.said)
        assert f" ExitCode={code}:0" in self.command("scontrol", "show", "job", self.id), self.said()
        assert f"Job {self.id} ended with exit code {code}," in self.said() and "Traceback" not in self.said()
        return self.said()


@pytest.fixture
def submit(real, tmp_path):
    yield lambda arguments, options="", **variables: Job(real, tmp_path, options, arguments, variables)
    real("scancel", "--partition=all")
    until(lambda: not real("squeue", "--noheader"))


@pytest.mark.slow
def test_a_job_saves_at_its_time_limit_and_the_next_goes_on_as_one_unbroken_process_would(submit, corpus, tmp_path):
    (tmp_path / "modules.sh").write_text("export MODEL=tiny\n")
    name = f"run {os.getpid()}"  # and so a port of its own
    variables = {"DATA_URL": str(corpus.url), "SETUP_SCRIPT": "./modules.sh", "RUN_NAME": name}
    flags = "--global-batch 8 --set select.limit=17"  # an epoch's short step leaves a rank with fillers alone
    output, unbroken = tmp_path / "runs" / name, tmp_path / "unbroken"

    job = submit(f"{flags} --batch-size 2 --workers 1 --steps 99999", **variables)
    until(lambda: "step 1," in job.said(), job.said)
    job.command("scontrol", "update", f"job={job.id}", "TimeLimit=3", check=True)  # minutes, so the signal is due

    assert "Stopped by a signal" in job.ends_with(75)
    stopped = saved_steps(output)[-1]
    flags += f" --steps {stopped + 3}"
    submit(f"{flags} --workers 0", **variables).ends_with(0)
    assert (record(output)["resumed_after_step"], record(output)["settings"]["world_size"]) == (stopped, 2)

    flags += f" --steps {stopped + 5} --batch-size 8"
    assert "world_size from 2 to 1" in train(corpus.url, output, flags)
    train(corpus.url, unbroken, flags)
    assert column(output, "keys_digest") == column(unbroken, "keys_digest") and 1 in column(output, "utterances")
    for measure in "mel_loss", "gradient_norm":  # later, rounding may tip an alignment
        assert column(output, measure)[:4] == pytest.approx(column(unbroken, measure)[:4], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["time limit", "cancelled"])
def test_an_own_script_saves_when_its_job_ends_and_the_next_job_resumes(submit, corpus, tmp_path, end):
    name = f"own-{os.getpid()}"
    variables = {"TRAIN_SCRIPT": str(ROOT / "examples/own_trainer/train.py"), "DATA_URL": str(corpus.url)}
    job = submit("", RUN_NAME=name, STEPS="999999", STEPS_PER_CHECKPOINT="50", **variables)
    until(lambda: "Step 50:" in job.said(), job.said)

    if end == "cancelled":
        job.command("scancel", job.id, check=True)
        until(lambda: not job.command("squeue", "--noheader"), job.said)
    else:
        job.command("scontrol", "update", f"job={job.id}", "TimeLimit=3", check=True)
        job.ends_with(75)

    stopped = saved_steps(tmp_path / "runs" / name)[-1]
    assert job.said().count(f"Step {stopped}:") == 2 and "Traceback" not in job.said()
    assert f"Resuming after step {stopped}" in submit("", RUN_NAME=name, STEPS=str(stopped + 2), **variables).ends_with(
        0
    )


@pytest.mark.slow
@pytest.mark.parametrize(("own", "code"), [(3, 3), (99, 1)])
def test_an_own_scripts_exit_code_is_the_jobs(submit, tmp_path, own, code):
    (tmp_path / "own.py").write_text(
        "import os, sys, time\nif os.environ['RANK'] == '0': time.sleep(999)\nsys.exit(int(sys.argv[1]))"
    )

    submit(str(own), RUN_NAME=str(tmp_path), TRAIN_SCRIPT="own.py").ends_with(code)


@pytest.mark.slow
def test_a_cancelled_job_saves(submit, corpus, tmp_path):
    job = submit(f"--data {corpus.url} --model tiny --workers 1 --steps 99999", RUN_NAME=f"run-{os.getpid()}")
    until(lambda: "step 1," in job.said(), job.said)

    job.command("scancel", job.id, check=True)

    until(lambda: not job.command("squeue", "--noheader"), job.said)
    output = tmp_path / f"runs/run-{os.getpid()}"
    assert record(output)["exit_code"] == 75 and saved_steps(output)[-1] == record(output)["step"]


@pytest.mark.slow
@pytest.mark.parametrize("code", [1, 2])
def test_one_nodes_cause_is_the_jobs_exit_code_and_its_peers_do_not_wait(submit, tmp_path, code):
    ranks = scripted_ranks(tmp_path / "ranks", f"if rank == 1: os._exit({code})")

    said = submit("--data data", RUN_NAME=str(tmp_path), **ranks).ends_with(code)

    assert "task 0: Exited with exit code 75" in said


@pytest.mark.slow
def test_a_taken_port_ends_the_job_as_a_wrong_setting(submit):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Set PET_MASTER_PORT" in submit("--data data", PET_MASTER_PORT=str(taken.getsockname()[1])).ends_with(2)


@pytest.mark.slow
def test_a_job_that_was_given_gpus_does_not_train_on_the_cpu(submit):
    job = submit("--data data", "--nodes=1 --gpus-per-node=2", DEVICE_TYPE="", NUM_GPUS="")

    assert "--device cuda: " in job.ends_with(1)


def test_the_port_follows_the_runs_name_and_a_wrong_setting_keeps_its_exit_code(sbatch):
    jobs = [sbatch("--model", "tiny one", DATA_URL="data", RUN_NAME=name) for name in ("a", "b", "a")]

    logs = [job.ends_with(2) for job in jobs]

    first, other, again = (re.search(r"meeting at 127.0.0.1:(\d+)", log)[1] for log in logs)
    assert first == again != other
    assert "--model tiny one: there is no such model" in logs[0] and "ended with exit code 2" in logs[0]


def test_a_failed_setup_stops_the_job(sbatch):
    assert "SETUP_SCRIPT=missing.sh failed" in sbatch(SETUP_SCRIPT="missing.sh").ends_with(2)
