import shutil

import pytest

from tests.shard.columns.datasets import make_dataset


@pytest.fixture(scope="session")
def original_eight(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("columns") / "data")


@pytest.fixture
def url(original_eight, tmp_path):
    """A dataset of the clips c0 to c7, to change."""
    return shutil.copytree(original_eight, tmp_path / "data")
