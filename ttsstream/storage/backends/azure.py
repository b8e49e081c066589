"""Azure Blob Storage, through adlfs."""

import asyncio
import inspect
import os
import re
import weakref
from concurrent.futures import Future, wait
from typing import Any

from ttsstream.errors import SettingsError, import_extra
from ttsstream.storage.backends.backend import UNCACHED
from ttsstream.storage.backends.links import SignedUrl, proxy_for
from ttsstream.storage.backends.signed import VALID_SECONDS, Signed
from ttsstream.storage.failures import SAS_TOKEN, without_secrets
from ttsstream.storage.retries import Attempts

SCOPE = "https://storage.azure.com/.default"
AZURE_SCHEMES = ("az", "abfs", "abfss")
ACCOUNT = re.compile(r"\w+://(?:[^/]*@)?(\w+)\.(?:dfs|blob)\.core\.windows\.net(?:/|$)")
CLOSING_SECONDS = 0.2  # the loop's own thread may be the one that collects a client


class Azure(Signed):
    variables = ("AZURE_",)

    def sign(self, path: str, attempts: Attempts) -> SignedUrl:
        """Return the blob's URL, signed with the account's key or with an identity's token. A SAS URL needs neither."""
        file_system = self.file_system
        service = file_system.service_client
        url, headers = service.get_blob_client(*file_system.split_path(path)[:2]).url, {}
        if hasattr(service.credential, "account_key"):
            url = self.call(attempts, 0, "url", path, expires=VALID_SECONDS)
        elif hasattr(service.credential, "get_token"):

            def ask() -> Future[Any]:  # once for all links, since Azure's command line takes a process each time
                return asyncio.run_coroutine_threadsafe(service.credential.get_token(SCOPE), file_system.loop)

            token = self._links.once("", lambda: attempts.answer_to(ask, 0), self.storage.timeout_seconds)
            headers = {"Authorization": f"Bearer {token.token}", "x-ms-version": service.api_version}
        return SignedUrl(url, headers, proxy_for(url))

    def connect(self) -> tuple[Any, str]:
        """Connect without adlfs's own finalizers, which keep every client alive and hang a forked child at its exit."""
        refuse_sas_token(self.url)
        file_system, root = super().connect()
        for reference in weakref.getweakrefs(file_system):
            if isinstance(finalizer := getattr(reference, "__callback__", None), weakref.finalize):
                finalizer.detach()
        if service := getattr(file_system, "service_client", None):
            own_identity = None if "credential" in self.storage.options else file_system.credential
            weakref.finalize(file_system, _close, os.getpid(), file_system.loop, service, own_identity)
        self._check_account(file_system)
        return file_system, root

    def options(self) -> dict[str, Any]:
        import_extra("adlfs", "az", "An az:// URL")
        timeout = self.storage.timeout_seconds
        return {"connection_timeout": timeout, "read_timeout": timeout} | super().options() | UNCACHED

    def _check_account(self, file_system: Any) -> None:
        """Refuse a connection string for another account than the URL's. adlfs would use it without a word."""
        named = ACCOUNT.match(self.url)
        connected = file_system.connection_string and file_system.service_client.account_name
        if named and connected and named[1].lower() != connected.lower():
            raise SettingsError(
                f"{without_secrets(self.url)} names the account {named[1]}, but the connection string is for "
                f"{connected}. Change or unset AZURE_STORAGE_CONNECTION_STRING, or the one in Storage.options."
            )


def refuse_sas_token(url: str) -> None:
    """Refuse a URL of Azure's with a SAS token, which adlfs would take for a part of the file's name."""
    if url.partition("://")[0] in AZURE_SCHEMES and SAS_TOKEN.search(url):
        raise SettingsError(
            f"{without_secrets(url)} is followed by a SAS token. Take it out of the URL, and put it into "
            "AZURE_STORAGE_SAS_TOKEN."
        )


def _close(process: int, loop: asyncio.AbstractEventLoop, *clients: Any) -> None:
    closers = [client.close for client in clients if inspect.iscoroutinefunction(getattr(client, "close", None))]
    if process == os.getpid():
        wait([asyncio.run_coroutine_threadsafe(close(), loop) for close in closers], timeout=CLOSING_SECONDS)
