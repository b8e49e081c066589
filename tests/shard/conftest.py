from pathlib import Path

import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return Path()
