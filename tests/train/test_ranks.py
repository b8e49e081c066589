"""Several ranks under a real torchrun. tests/cluster/ has those that stop and resume."""

import os
import shutil

from tests.helpers import manifest, run
from tests.train.runs import record


def test_what_fails_on_one_rank_is_told_once_and_gives_the_exit_code(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    data = shutil.copytree(corpus.url, tmp_path / "data")
    os.truncate(data / manifest(data)["shards"][-1]["name"], 0)
    flags = "--model tiny --processes 2 --batch-size 1 --workers 1"

    said = run("ttsstream-train", "--data", data, "--output", tmp_path / "run", *flags.split(), code=1).stderr

    assert said.count("error: ") == 1 and manifest(data)["shards"][-1]["name"] in said.splitlines()[-1]
    assert record(tmp_path / "run")["exit_code"] == 1
