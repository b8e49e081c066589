import shutil

import pytest

from tests.helpers import convert
from ttsstream.sample_corpus.faults import write_spoiled_corpus


@pytest.fixture(scope="session")
def dirty(tmp_path_factory):
    """A folder with the made-up corpus of `sample-corpus --faults`, and its dataset in packed/."""
    folder = tmp_path_factory.mktemp("dirty")
    write_spoiled_corpus(folder)
    convert(folder / "list.txt", out=folder / "packed")
    return folder


@pytest.fixture
def dirty_copy(dirty, tmp_path):
    return shutil.copytree(dirty / "packed", tmp_path / "dirty")
