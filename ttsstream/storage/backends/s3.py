"""Amazon S3, and the stores that speak its protocol."""

import hashlib
from base64 import b64encode
from pathlib import Path
from typing import Any

from ttsstream.storage.backends.client import Client, size_of
from ttsstream.storage.failures import Failure, answer_of
from ttsstream.storage.retries import Attempts

LARGEST_PUT = 2**30
# S3 sends most of these with the status 400.
BY_CODE = {
    **dict.fromkeys(("BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch"), Failure.PASSING),
    **dict.fromkeys(("RequestTimeout", "SlowDown", "Throttling"), Failure.PASSING),
    **dict.fromkeys(("ExpiredToken", "InvalidToken", "TokenRefreshRequired"), Failure.DENIED),
}


class S3(Client):
    variables = ("AWS_",)

    def write(self, name: str, content: bytes | Path, attempts: Attempts, **options: Any) -> None:
        if size_of(content) < LARGEST_PUT:
            # One PUT, because any one failed part would waste all the others. Some servers check no sum but MD5.
            content = content.read_bytes() if isinstance(content, Path) else content
            digest = b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
            options |= {"chunksize": LARGEST_PUT, "ContentMD5": digest}
        super().write(name, content, attempts, **options)

    def classify(self, error: Exception) -> Failure:
        return BY_CODE.get(answer_of(error).code) or super().classify(error)

    def cure_for(self, failure: Failure) -> str:
        if failure is Failure.DENIED:
            return (
                "Check the credentials (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_PROFILE) and their rights. "
                "Without s3:ListBucket, a missing file looks like this too."
            )
        if failure is Failure.MISSING:
            return super().cure_for(failure)
        return "Check the endpoint (AWS_ENDPOINT_URL) and the network."

    def connect(self) -> tuple[Any, str]:
        file_system, root = super().connect()
        file_system.retries = 1  # its tries would wrap botocore's, and overrun our deadline
        return file_system, root

    def options(self) -> dict[str, Any]:
        options, timeout = super().options(), self.storage.timeout_seconds
        config: dict[str, Any] = {"connect_timeout": timeout, "read_timeout": timeout}
        config |= {"max_pool_connections": self.connections, "retries": {"total_max_attempts": 1}}
        config |= options.get("config_kwargs", {})
        return options | {"config_kwargs": config, "use_listings_cache": False, "skip_instance_cache": True}
