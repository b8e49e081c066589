"""The public Checkpoints. tests/train/ has the damaged files, and tests/launch/ has several ranks."""

import argparse
import os
from pathlib import Path
from unittest.mock import Mock

import fsspec
import numpy as np
import pytest
import torch

from ttsstream import Checkpoints, DataError, SettingsError, StorageError


def saved_names(url):
    file_system, path = fsspec.url_to_fs(f"{url}/checkpoints")
    return sorted(Path(name).name for name in file_system.ls(path, detail=False, refresh=True))


@pytest.fixture(params=["folder", "bucket"])
def url(request, tmp_path):
    return tmp_path / "run" if request.param == "folder" else f"{request.getfixturevalue('s3')}/{tmp_path.name}/run"


def test_the_newest_checkpoint_comes_back_and_the_oldest_go(url):
    assert Checkpoints(url).load() is None
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()

    for step in 0, 9, 99_999_999, 100_000_000:
        Checkpoints(url, keep=2).save(step, {"step": step, "model": model.state_dict(), "adam": optimizer.state_dict()})

    saved = Checkpoints(url).load()
    assert saved["step"] == 100_000_000
    torch.testing.assert_close(saved["model"], model.state_dict())
    torch.testing.assert_close(saved["adam"]["state"], optimizer.state_dict()["state"])
    assert saved_names(url) == ["step-100000000.pt", "step-99999999.pt"]
    assert Checkpoints.load_file(f"{url}/checkpoints/step-99999999.pt")["step"] == 99_999_999


def test_a_write_that_fails_halfway_leaves_the_earlier_checkpoint(tmp_path, monkeypatch):
    checkpoints = Checkpoints(tmp_path, keep=1)
    checkpoints.save(1, {"step": 1})

    def fill_the_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(StorageError, match="No space left"):
        checkpoints.save(2, {"step": 2})

    assert checkpoints.load() == {"step": 1}
    assert saved_names(tmp_path) == ["step-00000001.pt"]


@pytest.mark.parametrize("value", [argparse.Namespace(rate=1), Path("data"), np.float32(1), torch.nn.Linear(1, 1)])
def test_what_could_not_be_loaded_is_refused_when_it_is_saved(tmp_path, value):
    with pytest.raises(SettingsError, match=rf"holds {type(value).__module__}\..+Save tensors and plain data"):
        Checkpoints(tmp_path).save(1, {"settings": [value]})

    assert not list(tmp_path.iterdir())


def test_a_run_that_starts_over_cannot_hide_behind_an_earlier_runs_checkpoint(tmp_path):
    Checkpoints(tmp_path).save(5000, {"run": "earlier"})

    with pytest.raises(SettingsError, match=r"a resume would take .*step-00005000.pt"):
        Checkpoints(tmp_path).save(100, {"run": "new"})


def test_a_damaged_checkpoint_is_passed_over_and_a_run_never_starts_over(tmp_path, caplog):
    checkpoints = Checkpoints(tmp_path)
    for step in 1, 5:
        checkpoints.save(step, {"step": step})
    os.truncate(tmp_path / "checkpoints/step-00000005.pt", 100)

    assert checkpoints.load() == {"step": 1}
    assert "step-00000005.pt is damaged" in caplog.text
    checkpoints.save(2, {"step": 2})
    assert checkpoints.load() == {"step": 2}

    for path in tmp_path.glob("checkpoints/*"):
        os.truncate(path, 100)
    with pytest.raises(DataError, match="only damaged files"):
        checkpoints.load()


def test_only_rank_0_writes(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")

    Checkpoints(tmp_path).save(1, {"step": 1})

    assert not list(tmp_path.iterdir())


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"There is no checkpoint at .*none\.pt"):
        Checkpoints.load_file(tmp_path / "none.pt")


def test_saving_a_step_again_pushes_no_other_checkpoint_out(tmp_path):
    for step in 1, 2, 2:
        Checkpoints(tmp_path, keep=2).save(step, {"step": step})

    assert saved_names(tmp_path) == ["step-00000001.pt", "step-00000002.pt"]


def test_a_save_lists_a_bucket_once_and_a_load_decodes_once(s3, proxy, tmp_path, monkeypatch):
    checkpoints = Checkpoints(f"{s3}/{tmp_path.name}", keep=1)
    checkpoints.save(1, {"step": 1})
    proxy.requests.clear()

    checkpoints.save(2, {"step": 2})
    assert sum("list-type" in request.path for request in proxy.requests) == 1

    monkeypatch.setattr(torch, "load", load := Mock(wraps=torch.load))
    assert checkpoints.load() == {"step": 2}
    assert load.call_count == 1
