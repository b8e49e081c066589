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
    """How each worker reads a dataset. None of it changes the batches.

    Args:
        options: fsspec's options for the store, such as `{"endpoint_url": ..., "key": ..., "secret": ...}`. They reach
            no repr, message or state.
        connections: Requests in flight, at least 1. By default 8 for a folder and 64 for a server.
        read_ahead_bytes: How far to read ahead of the batch that is being made. It is always at least one batch.
        retry_seconds: How long a request is retried, from its first failure, before loading raises a `StorageError`.
            By default TTSSTREAM_RETRY_SECONDS, or 300. Keep it below the time-out of the process group.
        timeout_seconds: How long a server may stay silent before a request counts as failed, at least 0.01.
            By default TTSSTREAM_TIMEOUT_SECONDS, or 15.
        hedge_share: The share of the requests that may be sent a second time, because they take far longer than their
            peers. 0 sends none.
        max_skips: The bad samples that a worker may skip in an epoch, under `on_error="skip"`.
        cache_dir: A folder on a local disk in which all ranks and workers of a machine keep the samples that they read.
            Only its user can read the cache.
        cache_bytes: How large that cache may grow, at least 1 MiB.
        index_wait_seconds: How long a rank waits for another rank of its machine that is building the same index,
            before it builds its own. Keep it below the time-out of the process group.
        mirrors: For tars that were indexed in place: from the folder or URL where they lay, or one above it, to where
            they are to be read now. By default TTSSTREAM_MIRRORS, as OLD=NEW with commas between several.
        single_writer: Your word that nothing else changes the dataset meanwhile. `convert` and `derive` need it on a
            store without conditional writes. By default TTSSTREAM_SINGLE_WRITER, or false.

    Raises:
        SettingsError: A number is out of its range or is none, or `cache_dir` is a URL.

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
