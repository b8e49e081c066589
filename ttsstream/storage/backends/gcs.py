"""Google Cloud Storage, through gcsfs."""

import os
from typing import Any
from urllib.parse import urlencode

from ttsstream.errors import import_extra
from ttsstream.storage.backends.backend import UNCACHED
from ttsstream.storage.backends.links import SignedUrl, proxy_for
from ttsstream.storage.backends.signed import CannotSignError, Signed
from ttsstream.storage.failures import Failure
from ttsstream.storage.retries import Attempts

GRPC_VARIABLE = "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"


class GCS(Signed):
    variables = ("GOOGLE_", "STORAGE_EMULATOR_HOST", GRPC_VARIABLE)

    def sign(self, path: str, attempts: Attempts) -> SignedUrl:
        """Return the object's URL with the access token. A signature would take a private key, which few jobs have."""
        file_system, headers = self.file_system, dict[str, str]()
        if others := file_system.session_kwargs.keys() - {"trust_env", "timeout"}:
            raise CannotSignError(f"Storage.options has {min(others)}")
        url = file_system.url(path)
        if payer := file_system.requester_pays:
            url += "&" + urlencode({"userProject": payer if isinstance(payer, str) else file_system.project})
        file_system.credentials.apply(headers)
        return SignedUrl(url, headers, proxy_for(url) if file_system.session_kwargs.get("trust_env") else None)

    def classify(self, error: Exception) -> Failure:
        is_403 = type(error) is OSError and str(error).startswith("Forbidden")  # gcsfs leaves no other trace of it
        return Failure.DENIED if is_403 else super().classify(error)

    def connect(self) -> tuple[Any, str]:
        # fsspec's choice of class opens a gRPC channel, which does not survive a fork. Only zonal buckets need it.
        gcsfs = import_extra("gcsfs" if GRPC_VARIABLE in os.environ else "gcsfs.core", "gs", "A gs:// URL")
        options = self.options()
        options["session_kwargs"] = {"trust_env": True, **(options.get("session_kwargs") or {})}  # for the proxy
        return gcsfs.GCSFileSystem(**options | UNCACHED), self.url.partition("://")[2]
