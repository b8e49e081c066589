"""Azure Blob Storage, through adlfs."""

import asyncio
from typing import Any

from ttsstream.errors import import_extra
from ttsstream.storage.backends.client import UNCACHED
from ttsstream.storage.backends.links import Link, proxy_for
from ttsstream.storage.backends.signed import VALID_SECONDS, Signed
from ttsstream.storage.retries import Attempts

SCOPE = "https://storage.azure.com/.default"


class Azure(Signed):
    variables = ("AZURE_",)

    def sign(self, path: str, attempts: Attempts) -> Link:
        """Only an account's key can sign. An identity sends its token, and a SAS token is part of each URL already."""
        file_system = self.file_system
        service = file_system.service_client
        url, headers = service.get_blob_client(*file_system.split_path(path)[:2]).url, {}
        if hasattr(service.credential, "account_key"):
            url = self.call(attempts, 0, "url", path, expires=VALID_SECONDS)
        elif hasattr(service.credential, "get_token"):
            token = attempts.answer_to(
                lambda: asyncio.run_coroutine_threadsafe(service.credential.get_token(SCOPE), file_system.loop), 0
            )
            headers = {"Authorization": f"Bearer {token.token}", "x-ms-version": service.api_version}
        return Link(url, headers, proxy_for(url))

    def options(self) -> dict[str, Any]:
        import_extra("adlfs", "az", "An az:// URL")
        timeout = self.storage.timeout_seconds
        return {"connection_timeout": timeout, "read_timeout": timeout} | super().options() | UNCACHED
