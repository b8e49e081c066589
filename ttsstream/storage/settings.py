"""The settings of reading and writing."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from ttsstream.errors import SettingsError

RETRY_VARIABLE, TIMEOUT_VARIABLE = "TTSSTREAM_RETRY_SECONDS", "TTSSTREAM_TIMEOUT_SECONDS"
MIRRORS_VARIABLE, SINGLE_WRITER_VARIABLE = "TTSSTREAM_MIRRORS", "TTSSTREAM_SINGLE_WRITER"
SMALLEST_CACHE = 2**20


def seconds_from(variable: str, default: float) -> float:
    try:
        return float(os.environ.get(variable) or default)
    except ValueError:
        raise SettingsError(f"{variable} is {os.environ[variable]!r}. Set it to a number of seconds.") from None


def _mirrors_from_environment() -> dict[str, str]:
    pairs = [pair.strip().partition("=") for pair in os.environ.get(MIRRORS_VARIABLE, "").split(",") if pair.strip()]
    if not all(old and new for old, _, new in pairs):
        raise SettingsError(f"{MIRRORS_VARIABLE} is malformed. Set it to OLD=NEW, with commas between several.")
    return {old: new for old, _, new in pairs}


def _single_writer_from_environment() -> bool:
    value = os.environ.get(SINGLE_WRITER_VARIABLE, "")
    if value.lower() not in ("", "0", "false", "1", "true"):
        raise SettingsError(f"{SINGLE_WRITER_VARIABLE} is {value!r}. Set it to 1 or 0.")
    return value.lower() in ("1", "true")


@dataclass(frozen=True, kw_only=True)
class Storage:
    """The settings for reading and writing a store, such as its credentials, the retries and a local cache.

    Pass a Storage object as `storage=` to `TTSDataset`, `Checkpoints`, `convert` or `derive`. The settings do not
    change the content or the order of the batches. Each loader worker applies the limits separately, except that the
    cache is shared.

    Args:
        options: The options that fsspec needs for the store, such as
            `{"endpoint_url": ..., "key": ..., "secret": ...}`. The options never appear in a repr, a message or a saved
            state.
        connections: The most requests that a worker has in flight at once. The default is 8 for a local folder and 64
            for a server.
        read_ahead_bytes: How many bytes a worker reads ahead of the batch that it is making. The default is 64 MiB. A
            worker always reads at least one batch ahead.
        retry_seconds: How long a failing request is retried, counted from its first failure. After that time, loading
            raises a `StorageError`. The default is the environment variable `TTSSTREAM_RETRY_SECONDS`, or else 300.
            Keep this time below the timeout of your process group.
        timeout_seconds: How long a server may stay silent before the request counts as failed. The minimum is 0.01. The
            default is the environment variable `TTSSTREAM_TIMEOUT_SECONDS`, or else 15.
        hedge_share: The largest fraction of the requests that may be hedged. When a request takes much longer than
            other recent requests, the worker sends it again and uses the first answer. 0 turns hedging off.
        max_skips: The most bad samples that a worker may skip in one epoch when the dataset has `on_error="skip"`.
        cache_dir: A folder on a local disk for caching the samples that have been read. All ranks and workers on a
            machine share the cache. Only the user who created the cache can read it. By default there is no cache.
        cache_bytes: The largest size of the cache, in bytes. The default is 10 GB, and the minimum is 1 MiB.
        index_wait_seconds: How long a rank waits while another rank on the same machine builds the index of a large
            dataset. After that time, the rank builds its own copy. Keep this time below the timeout of your process
            group.
        mirrors: Where to find tars that were indexed in place and have since been moved or copied. Pass a dict from the
            old folder or URL to the new one, such as `{"s3://emilia": "/mnt/emilia"}`. A key may also be a parent of
            the old folder. The default is the environment variable `TTSSTREAM_MIRRORS`, which holds `OLD=NEW` pairs
            separated by commas.
        single_writer: Set this to True to promise that no other job changes the dataset while yours writes. `convert`
            and `derive` need that promise on a store that has no conditional writes. The default is the environment
            variable `TTSSTREAM_SINGLE_WRITER`, or else False.

    Raises:
        SettingsError: A value has the wrong type or is out of range, or `cache_dir` is a URL.

    Example:
        >>> storage = Storage(cache_dir="data/cache", cache_bytes=50 * 10**9, retry_seconds=900)
        >>> data = TTSDataset("data/multi", batch_size=32, storage=storage)
    """

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    connections: int | None = None
    read_ahead_bytes: int = 64 * 2**20
    # Below NCCL's ten minutes, so that the error that ends a job names the store.
    retry_seconds: float = field(default_factory=lambda: seconds_from(RETRY_VARIABLE, 300))
    timeout_seconds: float = field(default_factory=lambda: seconds_from(TIMEOUT_VARIABLE, 15))
    hedge_share: float = 0.05
    max_skips: int = 100
    cache_dir: str | os.PathLike[str] | None = None
    cache_bytes: int = 10 * 10**9
    index_wait_seconds: float = 180
    mirrors: Mapping[str, str | os.PathLike[str]] = field(default_factory=_mirrors_from_environment, repr=False)
    single_writer: bool = field(default_factory=_single_writer_from_environment)

    def __post_init__(self) -> None:
        least = {"read_ahead_bytes": 0, "retry_seconds": 0, "timeout_seconds": 0.01, "max_skips": 0}
        least |= {"hedge_share": 0, "cache_bytes": SMALLEST_CACHE, "index_wait_seconds": 0}
        if self.connections is not None:
            least["connections"] = 1
        for name, bound in least.items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not bound <= float(value) < math.inf:
                raise SettingsError(f"Storage.{name} is {value!r}. It must be a number of at least {bound:,}.")
        if not isinstance(self.cache_dir, str | os.PathLike | None) or "://" in str(self.cache_dir):
            raise SettingsError(f"Storage.cache_dir is {self.cache_dir!r}. Give a folder on a local disk.")
        if not isinstance(self.single_writer, bool):
            raise SettingsError(f"Storage.single_writer is {self.single_writer!r}. Give True or False.")
        if not isinstance(self.mirrors, Mapping):
            raise SettingsError('Storage.mirrors is no dict. Give one such as {"s3://emilia": "/mnt/emilia"}.')
