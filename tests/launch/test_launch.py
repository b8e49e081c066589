"""ttsstream-launch with scripts of a user's own. tests/train/test_ranks.py has the same launcher under our trainer."""

import json
import re
import signal
from textwrap import dedent

import pytest

from tests.cluster.pods import Node, outside
from tests.cluster.tools import free_ports, until
from tests.helpers import call
from tests.manual import blocks
from ttsstream import Checkpoints
from ttsstream.launch.cli import app
from ttsstream.launch.meeting import GONE_SECONDS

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
        (
            "import atexit, pickle\nclass Own: pass\natexit.register(lambda: print(len(pickle.dumps(Own())) > 0))",
            0,
            "True",
        ),
        ("sys.exit(75)", 75, ""),
        ("import ttsstream; ttsstream.Checkpoints('s3://<your-bucket>/run')", 2, "on Kubernetes as BUCKET"),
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
    assert first.wait(240) == 0
    assert "Lost touch with another rank" in first.log.read_text()


@pytest.mark.slow
def test_an_error_of_a_collective_that_always_comes_is_a_crash(launch):
    nodes = [launch("raise RuntimeError('gloo/transport: closed')", node=n, TTSSTREAM_RESTARTS=1) for n in (0, 1)]

    for each in nodes:
        assert each.wait(240) == 1
        assert "counts as a crash" in each.log.read_text() and '.py", line 9, in <module>' in each.log.read_text()


@pytest.mark.slow
def test_a_new_file_or_folder_among_the_checkpoints_renews_the_restarts(launch, tmp_path):
    script = """
    last = Path("run/checkpoints/last.ckpt")
    if not last.exists():
        last.parent.mkdir(parents=True)
        last.write_text("first")
    elif last.read_text() == "first":
        last.write_text("again")
    else:
        os.makedirs("run/checkpoints/checkpoint-9", exist_ok=True)
    sys.exit(75)
    """

    said = launch(script, TTSSTREAM_RESTARTS=1, OUTPUT_DIR="run").ends_with(75)

    assert said.count("ranks again (1 of 1)") == 3


@pytest.mark.slow
def test_a_node_that_comes_after_the_end_waits_for_no_peers(launch):
    for each in [launch("print('trained')", node=node, TTSSTREAM_FINISHED_MARK="marks/7") for node in (0, 1)]:
        assert "trained" in each.ends_with(0)

    assert "trained" not in launch("print('trained')", node=1, TTSSTREAM_FINISHED_MARK="marks/7").ends_with(0)


@pytest.mark.slow
@pytest.mark.parametrize("signalled", [0, 1])
def test_a_script_that_answers_a_signal_with_0_has_not_finished(launch, tmp_path, signalled):
    script = """
    signal.signal(signal.SIGTERM, lambda *_: Path("stop").touch())
    Path(f"ready-{rank}").touch()
    wait_for("stop")
    """
    nodes = [launch(script, node=node, TTSSTREAM_FINISHED_MARK="mark") for node in (0, 1)]
    until(lambda: len(list(tmp_path.glob("ready-*"))) == 2)

    nodes[signalled].terminate()

    assert [each.wait(240) for each in nodes] == [75, 75]
    assert not (tmp_path / "mark").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("late", "end"), [(0, "vanishes"), (1, "vanishes"), (1, "crashes")])
def test_no_node_completes_if_another_does_not_finish_its_part(launch, tmp_path, late, end):
    script = f"print('trained')\nif rank == {late}: wait_for('crash'); sys.exit(3)"
    nodes = [launch(script, node=node, TTSSTREAM_FINISHED_MARK="mark") for node in (0, 1)]
    for each in nodes:
        each.wait_until_it_says("trained")

    if end == "vanishes":
        nodes[late].vanish()
    else:
        (tmp_path / "crash").touch()
        nodes[late].ends_with(3)

    nodes[1 - late].ends_with(75)
    assert not (tmp_path / "mark").exists()


@pytest.mark.slow
@pytest.mark.parametrize("late", [0, 1])
def test_nodes_wait_for_one_that_takes_long_to_finish(launch, late):
    script = f"time.sleep({GONE_SECONDS + 5} if rank == {late} else 0)"

    for each in [launch(script, node=node, TTSSTREAM_FINISHED_MARK="mark") for node in (0, 1)]:
        assert each.ends_with(0) == ""


@pytest.mark.slow
def test_a_script_with_its_own_handler_keeps_its_workers_and_its_launcher_until_it_has_saved(launch, corpus, tmp_path):
    script = """
    from ttsstream import TTSDataset, TTSLoader
    loader = TTSLoader(TTSDataset(sys.argv[1], batch_size=8), num_workers=1)
    batches = iter(loader)
    next(batches)
    signal.signal(signal.SIGTERM, lambda *_: Path("signalled").touch())
    print("training")
    wait_for("impatient")
    print("saved after", 1 + sum(1 for batch in batches) == len(loader))
    """
    (only := launch(script, corpus.url)).wait_until_it_says("training")

    only.send_signal(signal.SIGINT)
    until((tmp_path / "signalled").exists)
    only.send_signal(signal.SIGINT)
    (tmp_path / "impatient").touch()

    assert "saved after True" in only.ends_with(75)


@pytest.mark.slow
def test_lightning_loses_no_step_with_the_manuals_callback(launch, corpus):
    [callback] = [block.text for block in blocks("docs/lightning.md") if "StopSignal" in block.text]
    script = callback + dedent("""
    import torch
    from ttsstream import TTSDataset, TTSLoader
    from ttsstream.runs.signals import has_received

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(80, 1)

        def training_step(self, batch):
            print(f"step {self.global_step}.")
            while (rank, self.global_step) == (1, 3) and not has_received():
                time.sleep(0.05)
            return self.layer(batch["mel"].mT).mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    trainer = lightning.Trainer(num_nodes=2, devices=1, max_steps=6, callbacks=[SaveOnSignal()], logger=False)
    last = "run/checkpoints/last.ckpt"
    loader = TTSLoader(TTSDataset(sys.argv[1], batch_size=4), num_workers=1)
    trainer.fit(Model(), loader, ckpt_path=last if os.path.exists(last) else None)
    """)
    first, second = (launch(script, corpus.url, node=node, OUTPUT_DIR="run", TTSSTREAM_RESTARTS=1) for node in (0, 1))
    second.wait_until_it_says("step 3.")

    second.terminate()

    second.ends_with(75)
    launch(script, corpus.url, node=1, OUTPUT_DIR="run").ends_with(0)
    assert re.findall(r"step (\d)\.", first.ends_with(0)) == list("012345")


@pytest.mark.slow
def test_a_script_that_answers_its_stop_signal_with_break_has_not_finished(launch):
    script = """
    from ttsstream import StopSignal
    stop = StopSignal()
    while not stop.requested():
        signal.raise_signal(signal.SIGTERM)
    """

    launch(script).ends_with(75)
