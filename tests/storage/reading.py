"""What the tests of stores share that is not a fixture."""

import time
from itertools import islice

from tests.helpers import assert_same_batches
from ttsstream import Storage, TTSDataset

PATIENT = {"retry_seconds": 60, "timeout_seconds": 60}  # so that only a fault makes a request fail
# For a store that stalls. On a slow machine sound requests time out too, so a test with this must not count requests.
SHORT_TIMEOUT = {"timeout_seconds": 0.5}


def dataset(url, split="train", **storage):
    return TTSDataset(url, split=split, batch_size=8, storage=Storage(**PATIENT | storage))


def assert_starts_right(url, clean, count=2, **storage):
    """Read a few batches, and little more."""
    data = dataset(url, **{"read_ahead_bytes": 0} | storage)
    assert_same_batches(list(islice(data, count)), clean[:count])


def by_curl(server):
    """Tell whether all samples came by the quick way."""
    return {request.headers["User-Agent"].split("/")[0] for request in server.shard_requests} == {"PycURL"}


def in_turn(*faults):
    upcoming = iter(faults)
    return lambda request: next(upcoming, None)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
