import gc
import json
import os
import shutil
import signal
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import fsspec
import pytest
import torch

from tests import s3_server
from tests.fault_proxy import FaultProxy
from tests.helpers import convert, shared, stored_samples
from tests.retry_clock import RetryClock
from tests.tokens import convert_tokens
from ttsstream.sample_corpus.speech import write_corpus


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests that need a GPU, and no others")


def pytest_configure(config):
    if not config.getoption("--gpu"):  # so that the tests give the same results on a machine with an accelerator
        os.environ.update(CUDA_VISIBLE_DEVICES="", DEVICE_TYPE="cpu")
    elif not torch.cuda.is_available():
        raise pytest.UsageError(f"--gpu: torch {torch.__version__} finds no GPU. Check its build and the driver.")
    # No client may look for real credentials, a metadata service or a public endpoint.
    for name in [
        name
        for name in os.environ
        if name.startswith(("AWS_", "FSSPEC_", "TTSSTREAM_")) or name in ("RANK", "WORLD_SIZE")
    ]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID=s3_server.KEY,
        AWS_SECRET_ACCESS_KEY=s3_server.SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        TTSSTREAM_RETRY_SECONDS="60",  # the pauses between tries shrink with it
        ORT_DISABLE_TELEMETRY="1",
        TENSORBOARD="false",  # or every run would wait for Griffin-Lim
    )
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # the tests' processes share the cores
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu"):
        items[:] = [item for item in items if item.get_closest_marker("gpu")]
        return
    cases = Counter()
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a GPU; `make test-gpu` runs it"))
        if marker := item.get_closest_marker("slow_after"):
            cases[item.function] += 1
            if cases[item.function] > marker.args[0]:
                item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all of torch and Lightning


@dataclass
class Corpus:
    url: Path
    sources: list[Path]

    def __post_init__(self):
        self.samples = stored_samples(self.url)
        self.details = {key: json.loads(sample["json"]) for key, sample in self.samples.items()}

    def keys_where(self, test=lambda details: True, split="train"):
        return sorted(k for k, details in self.details.items() if split in (details["split"], "all") and test(details))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """240 short made-up clips by three speakers, in two corpora and languages, three splits and several shards."""
    folder = tmp_path_factory.mktemp("corpus")
    lists = {"en_US": 180, "de_DE": 60}
    sources = [write_corpus(folder / f"{name}.txt", n, syllables=(1, 8), seed=n) for name, n in lists.items()]
    convert(*sources, out=folder / "shards", flags="--val 0.1 --test 0.05 --shard-size 1MB --workers 2")
    return Corpus(folder / "shards", sources)


@pytest.fixture(scope="session")
def one_shard(corpus, tmp_path_factory):
    """The same clips in one shard, as FLAC."""
    url = tmp_path_factory.mktemp("one_shard")
    convert(*corpus.sources, out=url, flags="--val 0.1 --test 0.05 --set audio.codec=flac")
    return Corpus(url, corpus.sources)


@pytest.fixture
def few_clips(tmp_path):
    return write_corpus(tmp_path / "clips" / "few.txt", 6, syllables=(3, 6))


@pytest.fixture(scope="session")
def ljspeech(tmp_path_factory):
    source, url = shared("speech/ljspeech/metadata.csv"), tmp_path_factory.mktemp("ljspeech")
    convert(source, out=url)
    return Corpus(url, [source])


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with s3_server.running(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def s3(seaweed):
    """The URL of a bucket on a real server, which the environment points at."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", seaweed.endpoint)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        yield f"s3://{s3_server.BUCKET}"


@pytest.fixture
def proxy(seaweed, s3, monkeypatch):
    """A fault proxy before the S3 server, which the environment points at instead."""
    with FaultProxy(seaweed.endpoint) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        yield running


@pytest.fixture
def copied(corpus, tmp_path):
    """A copy of the corpus's dataset, to damage."""
    return shutil.copytree(corpus.url, tmp_path / "copy")


@pytest.fixture
def web(copied):
    """A plain web server for that copy."""
    with FaultProxy(copied) as running:
        yield running


@pytest.fixture
def retry_clock(monkeypatch):
    return RetryClock(monkeypatch)


@pytest.fixture
def espeak():
    if not shutil.which("espeak-ng"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("espeak-ng is not installed")


@pytest.fixture(scope="session")
def tokens(tmp_path_factory):
    """400 rows of `token_rows`, all in the train split."""
    return convert_tokens(tmp_path_factory.mktemp("tokens"))
