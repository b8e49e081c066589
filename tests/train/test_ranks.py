"""Several ranks under a real torchrun. tests/cluster/ has those that stop and resume."""

import os
import shutil
import signal
import socket
import sys

import psutil
import pytest
import torch

from tests.cluster.pods import Node, outside, scripted_ranks
from tests.cluster.tools import free_ports, until
from tests.helpers import manifest, run
from tests.train.runs import load, record, train
from ttsstream_train.lamb import Lamb


@pytest.fixture
def node(tmp_path):
    """Starts one of two nodes."""
    [port], nodes = free_ports(1), []

    def node(number, flags="--data data", **variables):
        meeting = {"PET_NNODES": 2, "PET_NODE_RANK": number, "PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": port}
        environment = {name: str(value) for name, value in (outside() | meeting | variables).items()}
        command = ["ttsstream-train", "--output", "run", "--model", "tiny", *flags.split()]
        nodes.append(Node(command, environment, tmp_path / f"node-{len(nodes)}.log", cwd=tmp_path))
        return nodes[-1]

    node.port = port
    yield node
    for each in nodes:
        each.vanish()


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


@pytest.mark.slow
def test_what_fails_on_one_rank_is_told_once_and_gives_the_exit_code(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    data = shutil.copytree(corpus.url, tmp_path / "data")
    os.truncate(data / manifest(data)["shards"][-1]["name"], 0)
    flags = "--model tiny --device cpu --processes 2 --batch-size 1 --workers 1"

    said = run("ttsstream-train", "--data", data, "--output", tmp_path / "run", *flags.split(), code=1).stderr

    assert said.count("error: ") == 1 and manifest(data)["shards"][-1]["name"] in said.splitlines()[-1]
    assert record(tmp_path / "run")["exit_code"] == 1


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.5", reason="an earlier torch has no float16 on the CPU")
def test_one_rank_without_bfloat16_takes_all_to_float16(corpus, node, tmp_path):
    script = "from ttsstream_train import devices; devices.has_bfloat16 = lambda device: rank == 0"
    ranks = scripted_ranks(tmp_path / "ranks", script)
    flags = f"--data {corpus.url} --device cpu --amp --steps 1 --workers 0 --set select.limit=2"

    for each in [node(number, flags, **ranks) for number in (0, 1)]:
        each.ends_with(0)

    assert load(tmp_path / "run", 1)["scaler"]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGHUP])
def test_a_signal_ends_a_node_that_waits_for_its_peers(node, number):
    first = node(0, TTSSTREAM_RESTARTS=3)
    until(lambda: any(each.net_connections() for each in family(first)), first.log.read_text)
    started = family(first)

    first.send_signal(number)

    assert "again" not in first.ends_with(75) and not any(process.is_running() for process in started)


@pytest.mark.slow
def test_sigterm_ends_a_rank_that_waits_for_another(node, tmp_path):
    ranks = scripted_ranks(tmp_path / "ranks", "if rank == 1: print('held', flush=True); time.sleep(999)")
    first, second = (node(number, TORCH_ELASTIC_SHUTDOWN_TIMEOUT=999, **ranks) for number in (0, 1))
    second.wait_until_it_says("held")
    until(lambda: any(each.net_connections() for each in family(first)[1:]), first.log.read_text)

    first.terminate()

    first.ends_with(75)


@pytest.mark.slow
def test_a_killed_launcher_takes_its_ranks_along(node, tmp_path):
    ranks = scripted_ranks(tmp_path / "ranks", "print('held', flush=True); time.sleep(300)")
    (only := node(0, PET_NNODES=1, **ranks)).wait_until_it_says("held")
    _, rank = family(only)

    only.kill()

    rank.wait(60)


@pytest.mark.slow
def test_a_rank_saves_and_stops_when_torchrun_is_killed(node, corpus, tmp_path):
    only = node(0, f"--data {corpus.url} --workers 0 --steps 99999 --steps-per-checkpoint 2", PET_NNODES=1)
    only.wait_until_it_says("step 2: validation")
    torchrun, rank = family(only)

    torchrun.kill()

    rank.wait(60)
    assert record(tmp_path / "run")["exit_code"] == 75


def test_a_signal_ends_a_node_that_waits_for_its_store(node):
    store = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_EC2_METADATA_DISABLED": "true"}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        first = node(0, TTSSTREAM_FINISHED_MARK="s3://bucket/run/mark", TTSSTREAM_RETRY_SECONDS=999, **store)
        silent.settimeout(120)
        with silent.accept()[0]:
            first.terminate()

            first.ends_with(75)


ENDINGS = """
import functools, os, sys, torch
from ttsstream.runs.ranks import gather
from ttsstream_train.ranks import join_ranks

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # so that gloo's threads fall behind
join = functools.partial(torch.distributed.init_process_group, rank=int(sys.argv[2]), world_size=2)
for number in range(40):
    torch.distributed.init_process_group = functools.partial(join, init_method=f"file://{sys.argv[1]}/{number}")
    with join_ranks("cpu"):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        model(torch.ones(2)).sum().backward()
        gather(None)
    del model
"""


@pytest.mark.slow
def test_ranks_that_have_finished_do_not_hang_when_the_model_is_freed(tmp_path):
    command = [sys.executable, "-c", ENDINGS, tmp_path]
    meeting = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [Node([*command, rank], meeting, tmp_path / f"{rank}.log") for rank in "01"]
    try:
        for rank in ranks:
            rank.ends_with(0)
    finally:
        for rank in ranks:
            rank.vanish()


@pytest.mark.slow
def test_a_taken_port_is_a_wrong_setting(node):
    with socket.create_server(("127.0.0.1", node.port)):
        assert "Set PET_MASTER_PORT to a free port" in node(0, TTSSTREAM_RESTARTS=3).ends_with(2)


@pytest.mark.slow
@pytest.mark.parametrize(("first", "code"), [("os._exit(75)", 75), ("os.kill(os.getpid(), signal.SIGKILL)", 1)])
def test_a_rank_that_torchrun_had_to_kill_is_no_crash(node, tmp_path, first, code):
    stuck = "if rank == 0: signal.signal(signal.SIGTERM, signal.SIG_IGN); os.mkdir('stuck'); time.sleep(999)"
    ranks = scripted_ranks(tmp_path / "ranks", f"{stuck}\nwhile not os.path.exists('stuck'): time.sleep(0.1)\n{first}")

    said = node(0, PET_NNODES=1, NUM_GPUS=2, **ranks).ends_with(code)

    assert "Rank 0" not in said and ("Rank 1 was ended by SIGKILL" in said) == (code == 1)


@pytest.mark.slow
def test_without_restarts_an_abort_among_peers_is_taken_for_a_lost_one(node, tmp_path):
    ranks = scripted_ranks(tmp_path / "ranks", "os.abort()")

    assert all("SIGABRT" in each.ends_with(75) for each in [node(0, **ranks), node(1, **ranks)])


@pytest.mark.slow
def test_a_new_node_waits_until_the_first_has_given_up_its_earlier_ranks(node, corpus):
    flags = f"--data {corpus.url} --workers 0 --steps 99999 --steps-per-checkpoint 2"
    first, silent = (node(number, flags, TTSSTREAM_RESTARTS=1) for number in (0, 1))
    first.wait_until_it_says("step 4: validation")
    for process in family(silent):
        process.suspend()

    (new := node(1, flags, TTSSTREAM_RESTARTS=1)).wait_until_it_says("to give up its earlier ranks")
    silent.vanish()

    first.wait_until_it_says("Resuming after step")
    assert new.poll() is None


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("message", ["HCCL error in: ProcessGroupHCCL.cpp:64, HCCL_E_REMOTE", "ncclRemoteError: gone"])
def test_an_accelerators_word_for_a_lost_peer_is_known(corpus, tmp_path, monkeypatch, message):
    def fail(*_):
        raise RuntimeError(message)

    monkeypatch.setattr(Lamb, "step", fail)

    assert "Lost touch with another rank" in train(corpus.url, tmp_path, code=75)
