"""A repository on the Hugging Face Hub, through huggingface_hub."""

import logging
import re
from functools import partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

from ttsstream.errors import import_extra
from ttsstream.storage.backends.links import SignedUrl, proxy_for
from ttsstream.storage.backends.signed import CannotSignError, Signed
from ttsstream.storage.failures import Failure, UnconditionalError, answer_of
from ttsstream.storage.retries import Attempts


class Hub(Signed):
    variables, may_hang = ("HF_",), True
    fixes: ClassVar = {
        Failure.MISSING: "Create the repository first.",
        Failure.DENIED: "Check the repository's name, and the token (HF_TOKEN, or `hf auth login`) and its rights.",
    }

    def sign(self, path: str, attempts: Attempts) -> SignedUrl:
        """Return the signed URL that the Hub redirects to. Asking once for each shard spares its rate limit."""
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers

        hub = self.file_system
        file = self.call(attempts, 0, "resolve_path", path)
        if not hasattr(file, "repo_id"):
            raise CannotSignError("the URL names a bucket of the Hub, and no repository")
        url = hf_hub_url(
            file.repo_id, file.path_in_repo, repo_type=file.repo_type, revision=file.revision, endpoint=hub.endpoint
        )
        link = SignedUrl(url, build_hf_headers(token=hub.token), proxy_for(url))
        target = attempts.answer_to(partial(link.redirect, self.storage.timeout_seconds), 0)
        return (
            SignedUrl(target, {}, proxy_for(target)) if target and urlsplit(target)[:2] != urlsplit(url)[:2] else link
        )

    def read(self, name: str, start: int, end: int | None, attempts: Attempts, **options: Any) -> bytes:
        if not name.endswith(".tar"):  # a shard never changes, and each fresh look would list its whole folder
            self.forget(name, attempts)
        return super().read(name, start, end, attempts, cache_type="none")  # or it reads 5 MB further

    def forget(self, name: str, attempts: Attempts) -> None:
        self.call(attempts, 0, "invalidate_cache", self.path_of(name))  # this may ask the Hub, and so hang

    def create(self, name: str, content: bytes, attempts: Attempts) -> None:
        raise UnconditionalError

    def classify(self, error: Exception) -> Failure:
        is_crossed_commit = answer_of(error).status == 412  # the converter's workers commit side by side
        return Failure.PASSING if is_crossed_commit else super().classify(error)

    def options(self) -> dict[str, Any]:
        import_extra("huggingface_hub", "hf", "An hf:// URL")
        for name in ("httpx", "httpx2", "httpcore.http11", "httpcore2.http11", "urllib3.connectionpool"):
            logging.getLogger(name).addFilter(_hide_signatures)
        return super().options() | {"skip_instance_cache": True}


def _hide_signatures(record: logging.LogRecord) -> bool:
    """Cut the queries off the URLs that the Hub's HTTP library logs when it is redirected."""
    record.msg, record.args = re.sub(r"(/[^?\s]*)\?[^\s'\"]*", r"\1", record.getMessage()), ()
    return True
