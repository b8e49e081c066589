"""A repository on the Hugging Face Hub.

The Hub has two small quotas for each user: one for resolves, which turn a file's name into a link to a CDN, and one for
API calls. HfFileSystem resolves a file again for each range, makes API calls before each read, and sleeps through a 429
where nothing can stop it. So reads and listings are made here. HfFileSystem writes, and reads where libcurl cannot.
"""

import logging
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar
from urllib.parse import parse_qs, quote, unquote, urlsplit

from ttsstream.errors import import_extra
from ttsstream.storage.backends.backend import Details
from ttsstream.storage.backends.leases import Lease, Leases
from ttsstream.storage.backends.links import RefusedError, SignedUrl, proxy_for
from ttsstream.storage.backends.memo import Memo
from ttsstream.storage.backends.redirects import origin_of
from ttsstream.storage.backends.signed import (
    MOST_REDIRECTS,
    SIGNING_SECONDS,
    TOO_MANY_REDIRECTS,
    CannotSignError,
    Signed,
    follow_redirects,
)
from ttsstream.storage.backends.transfers import is_exiting
from ttsstream.storage.failures import Failure, UnconditionalError, answer_of
from ttsstream.storage.retries import Attempts
from ttsstream.storage.settings import Storage
from ttsstream.storage.threads import in_own_thread

Result = TypeVar("Result")
KINDS = ("datasets", "models", "spaces")  # a path that names none is a model's
OTHER_KINDS = ("buckets", "kernels")  # which are left to HfFileSystem
# Only the Hub's own revisions have slashes that are not escaped.
IN_REPOSITORY = re.compile(
    r"(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<file>.*))?", re.DOTALL
)
KEEP_SECONDS = 3600  # a repository's name, and a link that does not say when it expires
USED_SHARE = 0.98  # of a link's life, so that no request with it arrives too late
LARGEST_GIT_FILE = 10 * 2**20  # the Hub gives a size only with the link to a file that is kept out of Git


class HubPath(NamedTuple):
    """A file or a folder in a repository."""

    kind: str  # "dataset", "model" or "space"
    repository: str
    revision: str
    file: str

    @classmethod
    def parse(cls, path: str) -> "HubPath | None":
        """Split a path as HfFileSystem does, but without a request. Return None if it is in no repository."""
        first, _, rest = path.partition("/")
        kind, rest = (first, rest) if first in KINDS else ("models", path)
        if first in OTHER_KINDS or not (match := IN_REPOSITORY.fullmatch(rest)):
            return None
        revision, file = unquote(match["revision"] or "main"), match["file"] or ""
        return cls(kind.removesuffix("s"), match["repository"], revision, file.strip("/"))


class Hub(Signed):
    variables, may_hang = ("HF_",), True
    fixes: ClassVar = {
        Failure.MISSING: "Create the repository first.",
        Failure.DENIED: "Check the repository's name, and the token (HF_TOKEN, or `hf auth login`) and its rights.",
    }
    quota_fix = (
        "Your quota on the Hub is used up, and all your jobs share it. Set HF_TOKEN if you have not, or copy the "
        "files with `hf download` and read the copy."
    )

    def __init__(self, url: str, storage: Storage) -> None:
        super().__init__(url, storage)
        self._leases, self._listings = Leases(), Memo()

    def sign(self, path: str, attempts: Attempts, refused: str | None = None) -> SignedUrl:
        """Return the link that the Hub redirects to. It is kept until it expires, or is the `refused` URL."""
        lease = self._leases.get(path, lambda: self._resolve(path, attempts)[0], SIGNING_SECONDS, refused)
        return self._link_to(lease.value)

    def read_by_link(self, name: str, start: int, end: int, attempts: Attempts) -> memoryview:
        """Read from the file's link. If it is refused, renew only that link, since each new one takes a resolve."""
        link = self.sign(self.path_of(name), attempts)
        try:
            return self._read_link(link, start, end, attempts)
        except RefusedError as refusal:
            if self.classify(refusal) in (Failure.PASSING, Failure.PAST_THE_END):
                raise
        link = self.sign(self.path_of(name), attempts, refused=link.url)
        return self._read_link(link, start, end, attempts)

    def read(self, name: str, start: int, end: int | None, attempts: Attempts, **options: Any) -> bytes:
        """Read the file as it is now. A kept link would still give the content that it was made for."""
        if not self._links.fallback_reason and not is_exiting():
            try:
                return self._download(name, start, end, attempts)
            except Exception as error:
                if not self._may_be_the_links_fault(error):
                    raise
        if not name.endswith(".tar"):  # a shard never changes, and each fresh look would list its whole folder
            self.forget(name, attempts)
        return super().read(name, start, end, attempts, cache_type="none")  # or it reads 5 MB further

    def listing(self, folder: str, attempts: Attempts) -> dict[str, Details]:
        if not (place := HubPath.parse(self.path_of(folder))):
            return super().listing(folder, attempts)
        entries = self._listings.made[str(place)] = self._list(place, attempts)
        return entries

    def details(self, name: str, attempts: Attempts) -> Details:
        """Describe a file by its folder's latest listing, since one API call lists a thousand files."""
        place = HubPath.parse(self.path_of(name))
        if not place or not place.file:
            return super().details(name, attempts)
        parent, _, file = place.file.rpartition("/")
        folder = place._replace(file=parent)
        list_folder, patience = partial(self._list, folder, attempts), self.storage.timeout_seconds
        entries = self._listings.once(str(folder), list_folder, patience, is_good=lambda entries: file in entries)
        if file not in entries:
            raise FileNotFoundError(name)
        return entries[file]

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

    def _may_be_the_links_fault(self, error: Exception) -> bool:
        """Ask HfFileSystem only until a link has worked, and never about a missing file. It takes from both quotas."""
        if self._has_worked or self.classify(error) in (Failure.MISSING, Failure.PAST_THE_END):
            return isinstance(error, CannotSignError)
        return super()._may_be_the_links_fault(error)

    def _download(self, name: str, start: int, end: int | None, attempts: Attempts) -> bytes:
        lease, size = self._resolve(self.path_of(name), attempts)
        link, timeout = self._link_to(lease.value), self.storage.timeout_seconds
        size = size if end is None else end - start
        return bytes(follow_redirects(link, lambda each: each.download(start, end, timeout), size, attempts))

    def _resolve(self, path: str, attempts: Attempts) -> tuple[Lease, int]:
        """Ask the Hub for a file's link. Return it with the most bytes that the file may have."""
        from huggingface_hub import hf_hub_url

        if not (place := HubPath.parse(path)):
            raise CannotSignError("the URL names no repository of the Hub")
        repository, endpoint = self._current_name(place, attempts), self.file_system.endpoint
        url = hf_hub_url(repository, place.file, repo_type=place.kind, revision=place.revision, endpoint=endpoint)
        for _ in range(1 + MOST_REDIRECTS):
            asked_at = time.monotonic()
            target, headers = attempts.answer_to(partial(self._link_to(url).redirect, self.storage.timeout_seconds), 0)
            url = target or url
            is_renamed = target and origin_of(url) == origin_of(endpoint) and "/resolve/" in urlsplit(url).path
            if not is_renamed:
                size = int(headers.get("x-linked-size", LARGEST_GIT_FILE))
                return Lease(url, asked_at + _seconds_to_keep(url, headers)), size
        raise ValueError(TOO_MANY_REDIRECTS)

    def _current_name(self, place: HubPath, attempts: Attempts) -> str:
        """Return what the repository is called now. Under a former name, each request would take two of a quota."""
        from huggingface_hub import HfApi

        def ask() -> Lease:
            api = HfApi(endpoint=self.file_system.endpoint, token=self.file_system.token)
            found = self._ask(attempts, api.repo_info, place.repository, repo_type=place.kind, expand=["sha"])
            return Lease(found.id, time.monotonic() + KEEP_SECONDS)

        return self._leases.get(f"name of {place.kind} {place.repository}", ask, self.storage.timeout_seconds).value

    def _link_to(self, url: str) -> SignedUrl:
        """Return the link for a URL. Only the Hub's own scheme, host and port get the token."""
        from huggingface_hub.utils import build_hf_headers

        hub = self.file_system
        headers = build_hf_headers(token=hub.token) if origin_of(url) == origin_of(hub.endpoint) else {}
        return SignedUrl(url, headers, proxy_for(url))

    def _list(self, folder: HubPath, attempts: Attempts) -> dict[str, Details]:
        try:
            return self._read_pages(folder, attempts)
        except Exception as error:
            if self.classify(error) in (Failure.MISSING, Failure.DENIED):
                self._listings = Memo()  # whoever checks now that the store is up must not get an old answer
            raise

    def _read_pages(self, folder: HubPath, attempts: Attempts) -> dict[str, Details]:
        """Return a folder's entries, from all pages of its listing."""
        from huggingface_hub.utils import get_session, hf_raise_for_status

        repository = f"{self.file_system.endpoint}/api/{folder.kind}s/{self._current_name(folder, attempts)}"
        url = f"{repository}/tree/{quote(folder.revision, safe='')}/{quote(folder.file, safe='')}".rstrip("/")
        entries, query = dict[str, Details](), ""
        while True:
            page = self._ask(attempts, get_session().get, url + query, headers=self._link_to(url).headers)
            hf_raise_for_status(page)
            for entry in page.json():
                details = {"type": entry["type"], "size": entry.get("size", 0), "etag": entry["oid"]}
                entries[entry["path"].rpartition("/")[2]] = details
            if "next" not in page.links:
                return entries
            query = f"?{urlsplit(page.links['next']['url']).query}"  # whichever host it names, the token stays here

    def _ask(self, attempts: Attempts, request: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Make one API call through huggingface_hub, in a thread, so that a stop need not wait for it."""
        call = partial(request, *arguments, timeout=self.storage.timeout_seconds, **options)
        return attempts.answer_to(partial(in_own_thread, call), 0)


def _seconds_to_keep(link: str, headers: Mapping[str, str]) -> float:
    """Return how long a new link may be used. It expires by the Hub's clock, which may differ from ours."""
    now, life = time.time(), 0.0
    with suppress(KeyError, ValueError):
        now = parsedate_to_datetime(headers["date"]).timestamp()
    with suppress(KeyError, ValueError):
        life = int(parse_qs(urlsplit(link).query)["Expires"][0]) - now
    return USED_SHARE * life - 1 if life > 0 else KEEP_SECONDS  # the date is in whole seconds


def _hide_signatures(record: logging.LogRecord) -> bool:
    """Cut the queries off the URLs that the Hub's HTTP library logs when it is redirected."""
    record.msg, record.args = re.sub(r"(/[^?\s]*)\?[^\s'\"]*", r"\1", record.getMessage()), ()
    return True
