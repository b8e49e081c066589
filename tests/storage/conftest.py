import time

import pytest

from tests.fault_proxy import Certificate
from tests.helpers import files
from ttsstream import TTSDataset


@pytest.fixture(scope="session")
def url(s3, seaweed, corpus):
    """The corpus's dataset, in a bucket."""
    seaweed.client().pipe({f"{s3}/faults/{name}": data for name, data in files(corpus.url).items()})
    return f"{s3}/faults"


@pytest.fixture(scope="session")
def clean(corpus):
    return list(TTSDataset(corpus.url, batch_size=8))


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return Certificate.make(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def clock(monkeypatch):
    """Seconds to add to the monotonic time."""
    ahead, real = [0], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + ahead[0])
    return ahead
