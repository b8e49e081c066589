"""The settings of reading and writing."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from ttsstream.errors import SettingsError

RETRY_VARIABLE, TIMEOUT_VARIABLE = "TTSSTREAM_RETRY_SECONDS", "TTSSTREAM_TIMEOUT_SECONDS"
SMALLEST_CACHE = 2**20


def seconds_from(variable: str, default: float) -> float:
    try:
        return float(os.environ.get(variable) or default)
    except ValueError:
        raise SettingsError(f"{variable} is {os.environ[variable]!r}. Set it to a number of seconds.") from None


@dataclass(frozen=True, kw_only=True)
class Storage:
    """How each worker reads. None of it changes the batches. docs/storage.md explains each field."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # for fsspec; may hold credentials
    connections: int | None = None  # requests in flight; by default 8 for a folder and 32 for a server
    read_ahead_bytes: int = 32 * 2**20
    # Below NCCL's ten minutes, so that the error that ends a job names the store.
    retry_seconds: float = field(default_factory=lambda: seconds_from(RETRY_VARIABLE, 300))
    timeout_seconds: float = field(default_factory=lambda: seconds_from(TIMEOUT_VARIABLE, 15))
    max_skips: int = 100  # per worker and epoch, under on_error="skip"
    cache_dir: str | os.PathLike[str] | None = None
    cache_bytes: int = 10 * 10**9

    def __post_init__(self) -> None:
        least = {"read_ahead_bytes": 0, "retry_seconds": 0, "timeout_seconds": 0.01, "max_skips": 0}
        least |= {"cache_bytes": SMALLEST_CACHE} | ({} if self.connections is None else {"connections": 1})
        for name, bound in least.items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not bound <= float(value) < math.inf:
                raise SettingsError(f"Storage.{name} is {value!r}. It must be a number of at least {bound:,}.")
        if not isinstance(self.cache_dir, str | os.PathLike | None) or "://" in str(self.cache_dir):
            raise SettingsError(f"Storage.cache_dir is {self.cache_dir!r}. Give a folder on a local disk.")
