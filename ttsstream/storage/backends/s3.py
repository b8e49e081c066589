"""Amazon S3, and the stores that speak its protocol."""

import logging
import os
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ttsstream.errors import SettingsError
from ttsstream.storage.backends.backend import UNCACHED, size_of
from ttsstream.storage.backends.links import RefusedError, SignedUrl, proxy_for
from ttsstream.storage.backends.s3_checksums import CRC32_HOOKS, MD5_HOOKS, encode_crc32, encode_md5
from ttsstream.storage.backends.signed import VALID_SECONDS, CannotSignError, Signed
from ttsstream.storage.failures import Failure, answer_of
from ttsstream.storage.retries import Attempts

LARGEST_PUT = 2**30
# S3 sends most of these with the status 400.
BY_CODE = {
    **dict.fromkeys(("BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch"), Failure.PASSING),
    **dict.fromkeys(("RequestTimeout", "SlowDown", "Throttling"), Failure.PASSING),
    **dict.fromkeys(("ExpiredToken", "InvalidToken", "TokenRefreshRequired"), Failure.DENIED),
}

CHECKSUMS = "request_checksum_calculation"  # since botocore 1.36
CLIENT_ONLY = ("client_cert", "proxies_config", "ExpectedBucketOwner", "SSECustomerKey")

DIRECTORY_BUCKET_ENDINGS = ("--x-s3", "--xa-s3")  # of S3 Express One Zone's buckets, and of their access points
# Their links last only as long as the session that signed them, and botocore keeps that until its last 45 seconds.
SESSION_RENEW_SECONDS = 30
DIRECTORY_BUCKET_FIXES = {
    Failure.DENIED: "Check the credentials, and their right to s3express:CreateSession on this directory bucket.",
    Failure.PASSING: "Check that AWS_DEFAULT_REGION is the region of this directory bucket, and check the network.",
}

# When it debugs, botocore logs each signature with all that it covers.
_is_signing = ContextVar("is_signing", default=False)
logging.getLogger("botocore.auth").addFilter(lambda _: not _is_signing.get())


class S3(Signed):
    variables = ("AWS_",)
    fixes = Signed.fixes | {
        Failure.DENIED: "Check the credentials (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_PROFILE) and their "
        "rights. Without s3:ListBucket, a missing file looks like this too."
    }
    default_fix = "Check the endpoint (AWS_ENDPOINT_URL) and the network."
    _region: str | None = None  # the bucket's, where it is not the configured one

    @property
    def is_directory_bucket(self) -> bool:
        return self.root.partition("/")[0].endswith(DIRECTORY_BUCKET_ENDINGS)

    def sign(self, path: str, attempts: Attempts) -> SignedUrl:
        file_system = self.file_system
        config, trusted = file_system.config_kwargs, _trusted_by(file_system)
        for name in CLIENT_ONLY:
            if config.get(name) or file_system.s3_additional_kwargs.get(name):
                raise CannotSignError(f"Storage.options has {name}")
        if not trusted:
            raise CannotSignError("Storage.options turns the check of certificates off")
        events = file_system.s3.meta.events
        events.register("choose-signer.s3.GetObject", _keep_version_4, "ttsstream-version")
        events.register("provide-client-params.s3.GetObject", _keep_regions_host, "ttsstream-host")
        before = _is_signing.set(True)
        try:
            url = self.call(attempts, 0, "url", path, expires=VALID_SECONDS, **file_system.req_kw)
        finally:
            _is_signing.reset(before)
        headers = {"x-amz-request-payer": "requester"} if file_system.req_kw else {}
        proxy = proxy_for(url) if config.get("proxies") is None else config["proxies"].get(urlsplit(url).scheme)
        return SignedUrl(url, headers, proxy, trusted)

    def renew_seconds(self) -> float:
        return SESSION_RENEW_SECONDS if self.is_directory_bucket else super().renew_seconds()

    def fix_for(self, error: Exception) -> str:
        own_fix = DIRECTORY_BUCKET_FIXES.get(self.classify(error)) if self.is_directory_bucket else None
        return own_fix or super().fix_for(error)

    def learn_from(self, refusal: Exception) -> None:
        """Reconnect in the bucket's region. botocore follows a bucket there, but goes on signing for the old one."""
        if isinstance(refusal, RefusedError) and refusal.region:
            self._region = refusal.region
            self.disconnect(self.file_system)

    def write(self, name: str, content: bytes | Path, attempts: Attempts, **options: Any) -> None:
        """Write with a checksum. Directory buckets refuse MD5, and some other servers check nothing else."""
        if size_of(content) < LARGEST_PUT:
            # One PUT, because any one failed part would waste all the others.
            content = content.read_bytes() if isinstance(content, Path) else content
            options["chunksize"] = LARGEST_PUT
            if self.is_directory_bucket:
                options["ChecksumCRC32"] = encode_crc32(content)
            else:
                options["ContentMD5"] = encode_md5(content)
        else:
            events = self.file_system.s3.meta.events
            for operation, add_checksum in (CRC32_HOOKS if self.is_directory_bucket else MD5_HOOKS).items():
                events.register(f"provide-client-params.s3.{operation}", add_checksum, f"ttsstream-{operation}")
        super().write(name, content, attempts, **options)

    def classify(self, error: Exception) -> Failure:
        return BY_CODE.get(answer_of(error).code) or super().classify(error)

    def connect(self) -> tuple[Any, str]:
        file_system, root = super().connect()
        if re.search(r"[<>\s]", bucket := root.partition("/")[0]):  # such as the placeholder in our manifests
            raise SettingsError(f"No bucket can be called {bucket!r}. Give your own, on Kubernetes as BUCKET.")
        file_system.retries = 1  # its tries would wrap botocore's, and overrun our deadline
        return file_system, root

    def options(self) -> dict[str, Any]:
        from botocore.config import Config

        options, timeout = super().options(), self.storage.timeout_seconds
        config: dict[str, Any] = {"connect_timeout": timeout, "read_timeout": timeout}
        config |= {"max_pool_connections": self.connections, "retries": {"total_max_attempts": 1}}
        if CHECKSUMS in Config.OPTION_DEFAULTS and f"AWS_{CHECKSUMS.upper()}" not in os.environ:
            config[CHECKSUMS] = "when_required"  # Cloudflare R2 refuses botocore's CRC32 beside our MD5
        config |= options.get("config_kwargs", {})
        if self._region:
            options["client_kwargs"] = {**options.get("client_kwargs", {}), "region_name": self._region}
        return options | {"config_kwargs": config, "cache_regions": False, **UNCACHED}


def _trusted_by(file_system: Any) -> str | None:
    """Return the certificates that botocore would check the server against."""
    from botocore.httpsession import get_cert_path

    session = file_system.s3 and file_system.session  # connecting makes it
    named = (file_system.client_kwargs.get("verify"), session.get_config_variable("ca_bundle"))
    verify = next((each for each in named if each is not None), os.environ.get("REQUESTS_CA_BUNDLE", True))
    return os.fspath(get_cert_path(verify)) if verify else None


def _keep_version_4(signature_version: object, **_: object) -> object:
    """Keep botocore from signing links with version 2, which newer buckets and most other stores refuse."""
    return "s3v4-query" if signature_version in ("v4-query", "s3v4-query") else None


def _keep_regions_host(context: dict[str, Any], **_: object) -> None:
    """Keep botocore from naming the global host, which knows neither new buckets nor opt-in regions."""
    context["use_global_endpoint"] = False
