import shutil
from types import SimpleNamespace

import pytest

from tests import foreign
from tests.helpers import convert


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    return foreign.clips(tmp_path_factory.mktemp("speech"), 36)


@pytest.fixture(scope="session")
def emilia(speech, tmp_path_factory):
    """Three tars of MP3, indexed in place. Nothing may change them."""
    folder = tmp_path_factory.mktemp("emilia")
    documents = foreign.emilia(folder / "tars", speech)
    convert(folder / "tars/*.tar", out=folder / "index", flags="--in-place --columns dnsmos:number")
    return SimpleNamespace(tars=folder / "tars", url=folder / "index", documents=documents)


@pytest.fixture
def own(emilia, tmp_path):
    """The same, to change."""
    tars = shutil.copytree(emilia.tars, tmp_path / "tars")
    convert(tars / "*.tar", out=tmp_path / "index", flags="--in-place --columns dnsmos:number")
    return SimpleNamespace(tars=tars, url=tmp_path / "index", documents=emilia.documents)


@pytest.fixture
def small(few_clips, tmp_path):
    """A packed dataset of six clips in several shards, to change."""
    convert(few_clips, out=tmp_path / "small", flags="--shard-size 60KB")
    return tmp_path / "small"
