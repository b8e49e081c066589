"""ttsstream-launch with scripts of a user's own. tests/train/test_ranks.py has the same launcher under our trainer."""

import json
import signal
from textwrap import dedent

import pytest

from tests.cluster.pods import Node, outside
from tests.cluster.tools import free_ports, until
from tests.helpers import call
from ttsstream import Checkpoints
from ttsstream.launch.cli import app

PRELUDE = """
import os, signal, sys, time
from pathlib import Path
rank = int(os.environ.get("RANK", 0))

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.05)
"""
# Takes steps until a signal, or until the file `enough` is there.
COUNTER = """
import torch
from ttsstream import Checkpoints, StopSignal
from ttsstream.runs import ranks

ranks.BROADCAST_BYTES = 500  # so that a checkpoint is sent in parts
torch.distributed.init_process_group("gloo")
stop, checkpoints = StopSignal(), Checkpoints("run" if rank == 0 else "out of reach")
step = (checkpoints.load() or {"step": 0})["step"]
print(f"rank {rank} starts after step {step}.")
while True:
    step += 1
    torch.distributed.all_reduce(is_enough := torch.tensor(float(Path("enough").exists())))
    if is_enough:
        break
    if stop.requested():
        print(f"rank {rank} stops after step {step}.")
        checkpoints.save(step, {"step": step})
        stop.exit()
torch.distributed.destroy_process_group()
"""


@pytest.fixture
def launch(tmp_path):
    """Starts a script on one node, or with `node` on one of two."""
    [port], started = free_ports(1), []

    def launch(script, *arguments, node=None, **variables):
        path = tmp_path / f"scripts/train-{len(started)}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(PRELUDE + dedent(script))
        if node is not None:
            meeting = {"PET_NODE_RANK": node, "PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": port}
            variables = {"PET_NNODES": 2} | meeting | variables
        environment = {name: str(value) for name, value in (outside() | variables).items()}
        started.append(
            Node(["ttsstream-launch", path, *arguments], environment, path.with_suffix(".log"), cwd=tmp_path)
        )
        return started[-1]

    yield launch
    for each in started:
        each.vanish()


def test_the_script_runs_as_under_python_and_its_exit_code_is_kept(launch, tmp_path):
    arguments = ["--processes", "3", "--", "--help", "-m", "a b", "$$", "${local_rank}", "", "é"]
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/beside.py").write_text("")
    script = """
    import beside, json
    assert __name__ == "__main__" and not {"torch", "numpy"} & sys.modules.keys()
    if rank == 1:
        Path("arguments").write_text(json.dumps(sys.argv[1:]))
        sys.exit(42)
    time.sleep(999)
    """

    launch(script, *arguments, NUM_GPUS=2).ends_with(42)

    assert json.loads((tmp_path / "arguments").read_text()) == arguments


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        ("import ttsstream; ttsstream.Storage(retry_seconds=-1)", 2, "SettingsError"),
        ("import argparse; argparse.ArgumentParser().error('wrong')", 2, "error: wrong"),
        ("print('done')", 0, "done"),
        ("sys.exit(75)", 75, ""),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("os.abort()", 1, "SIGABRT"),
        ("raise RuntimeError('ncclRemoteError: gone')", 1, "Lost touch"),  # on one node there is no peer to lose
    ],
)
def test_each_end_of_a_script_has_its_exit_code(launch, script, code, said):
    only = launch(script)

    assert only.wait(240) == code
    assert said in only.log.read_text()


@pytest.mark.parametrize(
    ("script", "variables", "said"),
    [
        ("missing.py", {}, "There is no file missing.py"),
        ("train.sh", {}, "Call ttsstream-launch inside it"),
        ("train.py", {"PET_NNODES": "1:4"}, "PET_NNODES is '1:4'"),
        ("train.py", {"PET_NNODES": "2", "PET_NODE_RANK": "7"}, "with `replicas`"),
    ],
)
def test_a_wrong_start_is_refused(tmp_path, monkeypatch, script, variables, said):
    monkeypatch.chdir(tmp_path)
    for name in "train.sh", "train.py":
        (tmp_path / name).touch()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert said in call(app, script, code=2).stderr


@pytest.mark.slow
def test_a_module_runs_and_can_spawn_processes(tmp_path):
    (tmp_path / "own.py").write_text(
        "import multiprocessing\n"
        "def double(number): return 2 * number\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool: print('got', pool.apply(double, [21]))\n"
    )

    for arguments, code, said in ("own.py", 0, "got 42"), ("-m own", 0, "got 42"), ("-m other", 2, "no module other"):
        only = Node(["ttsstream-launch", *arguments.split()], outside(), tmp_path / "log", cwd=tmp_path)
        assert only.wait(240) == code
        assert said in only.log.read_text()


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_to_one_node_stops_all_after_one_step_and_they_resume_there(launch, tmp_path, number):
    first, second = (launch(COUNTER, node=node, TTSSTREAM_RESTARTS=1) for node in (0, 1))
    second.wait_until_it_says("starts after step 0.")

    second.send_signal(number)

    said = second.ends_with(75)
    step = Checkpoints(tmp_path / "run").load()["step"]
    assert f"rank 1 stops after step {step}." in said
    (tmp_path / "enough").touch()
    assert f"rank 1 starts after step {step}." in launch(COUNTER, node=1).ends_with(0)
    assert f"rank 0 starts after step {step}." in first.ends_with(0)


@pytest.mark.slow
def test_a_script_that_loses_a_node_starts_again_with_its_replacement(launch, tmp_path):
    first, second = (launch(COUNTER, node=node, TTSSTREAM_RESTARTS=1) for node in (0, 1))
    second.wait_until_it_says("starts after")

    second.vanish()

    first.wait_until_it_says("Starting this node's ranks again")
    (tmp_path / "enough").touch()
    launch(COUNTER, node=1).ends_with(0)
    assert "Lost touch with another rank" in first.ends_with(0)


@pytest.mark.slow
def test_an_error_of_a_collective_that_always_comes_is_a_crash(launch):
    nodes = [launch("raise RuntimeError('gloo/transport: closed')", node=n, TTSSTREAM_RESTARTS=1) for n in (0, 1)]

    assert all("counts as a crash" in each.ends_with(1) for each in nodes)


@pytest.mark.slow
def test_each_new_checkpoint_renews_the_restarts(launch, tmp_path):
    script = """
    os.makedirs("run/checkpoints", exist_ok=True)
    count = len(os.listdir("run/checkpoints"))
    Path(f"run/checkpoints/{min(count, 2)}.ckpt").touch()
    sys.exit(75)
    """

    said = launch(script, TTSSTREAM_RESTARTS=1, OUTPUT_DIR="run").ends_with(75)

    assert said.count("ranks again (1 of 1)") == 3


@pytest.mark.slow
def test_a_node_that_comes_after_the_end_waits_for_no_peers(launch):
    for each in [launch("print('trained')", node=node, TTSSTREAM_FINISHED_MARK="marks/7") for node in (0, 1)]:
        assert "trained" in each.ends_with(0)

    assert "trained" not in launch("print('trained')", node=1, TTSSTREAM_FINISHED_MARK="marks/7").ends_with(0)


@pytest.fixture
def short_waits(tmp_path):
    """The variables under which torchrun's last barrier and the wait for the mark take seconds, and not minutes."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import sys\n"
        "if 'ttsstream.launch.agent' in sys.orig_argv:\n"
        "    from torch.distributed.elastic.utils import store\n"
        "    barrier = store.barrier\n"
        "    store.barrier = lambda **options: barrier(**options | {'barrier_timeout': 10})\n"
        "elif 'ttsstream-launch' in sys.orig_argv[1]:\n"
        "    from ttsstream.launch import progress\n"
        "    progress.WAIT_FOR_MARK_SECONDS = 2\n"
    )
    return {"PYTHONPATH": tmp_path / "site", "TTSSTREAM_FINISHED_MARK": "mark"}


@pytest.mark.slow
@pytest.mark.parametrize("signalled", [0, 1])
def test_a_script_that_answers_a_signal_with_0_has_not_finished(launch, short_waits, tmp_path, signalled):
    script = """
    signal.signal(signal.SIGTERM, lambda *_: Path("stop").touch())
    Path(f"ready-{rank}").touch()
    wait_for("stop")
    """
    nodes = [launch(script, node=node, **short_waits) for node in (0, 1)]
    until(lambda: len(list(tmp_path.glob("ready-*"))) == 2)

    nodes[signalled].terminate()

    assert [each.wait(240) for each in nodes] == [75, 75]
    assert not (tmp_path / "mark").exists()


@pytest.mark.slow
def test_no_node_completes_if_the_first_is_lost_before_it_has_saved(launch, short_waits):
    script = "print('trained'); time.sleep(999 if rank == 0 else 0)"
    first, second = (launch(script, node=node, **short_waits) for node in (0, 1))
    for each in first, second:
        each.wait_until_it_says("trained")

    first.vanish()

    assert second.wait(240) == 75
    assert "the first node has not written" in second.log.read_text()
