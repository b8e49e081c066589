"""Signed HTTP. A store's own client signs and parses each request, which costs more than an utterance's features.

Here it signs once for each shard, and samples come straight from that link. Whenever a link is refused, the client
reads instead. So whatever the client can read is read, and its word on credentials and missing files stands.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from ttsstream.storage.backends.backend import Backend, Bytes, Route
from ttsstream.storage.backends.links import SignedUrl
from ttsstream.storage.backends.memo import Memo
from ttsstream.storage.backends.transfers import is_exiting
from ttsstream.storage.failures import Failure, RangeIgnoredError, answer_of, cause_of
from ttsstream.storage.retries import Attempts
from ttsstream.storage.settings import Storage

# The clouds' clients renew credentials five minutes or more before they expire. So those that signed a link outlive it.
RENEW_SECONDS = 240
VALID_SECONDS = 1200  # with room for a clock that is a quarter of an hour behind, which is what S3 allows
MOST_REDIRECTS = 5
TOO_MANY_REDIRECTS = f"the server redirects more than {MOST_REDIRECTS} times"
MOST_REFUSALS = 3  # in a row. The first may be of old credentials, and the second of the wrong region
SIGNING_SECONDS = 1  # that a thread waits for another's link, which is less than the end of a loop waits for it


class CannotSignError(Exception):
    """Says what about the store or its options no link can carry."""


class _UrlCache(Memo):
    """The signed URLs of a store, which are renewed together."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds, self.renew_at = seconds, time.monotonic() + seconds
        self.fallback_reason: str | None = None  # why none is used until then

    def __reduce__(self) -> tuple[Any, ...]:
        return _UrlCache, (self._seconds,)


class Signed(Backend, ABC):
    """A backend that reads samples from signed URLs. A subclass says how to `sign` one."""

    def __init__(self, url: str, storage: Storage) -> None:
        super().__init__(url, storage)
        self._refusals, self._has_worked = 0, False
        self._renew_links()

    @abstractmethod
    def sign(self, path: str, attempts: Attempts) -> SignedUrl:
        """Return a link that is good for VALID_SECONDS, or for as long as the credentials are."""

    def renew_seconds(self) -> float:
        """Return how long links are used. It is less than the credentials that sign them are sure to last."""
        return RENEW_SECONDS

    def learn_from(self, refusal: Exception) -> None:
        """Prepare for better links, after the client could read what a link could not."""

    def read_samples(self, name: str, start: int, end: int, attempts: Attempts) -> Bytes:
        if time.monotonic() > self._links.renew_at:
            self._renew_links()
        links = self._links
        if links.fallback_reason or is_exiting():
            return self.read(name, start, end, attempts)
        try:
            data = self.read_by_link(name, start, end, attempts)
        except Exception as error:
            if not self._may_be_the_links_fault(error):
                raise
            return self._read_instead(name, start, end, attempts, links, error)
        self._refusals, self._has_worked = 0, True
        return data

    def read_by_link(self, name: str, start: int, end: int, attempts: Attempts) -> memoryview:
        link = self._links.once(name, lambda: self.sign(self.path_of(name), attempts), SIGNING_SECONDS)
        return self._read_link(link, start, end, attempts)

    def route(self) -> Route:
        if fallback_reason := self._links.fallback_reason:
            return super().route()._replace(slow_because=fallback_reason)
        return Route("signed HTTP, since the store takes links")

    def _renew_links(self) -> None:
        self._links = _UrlCache(self.renew_seconds())

    def _read_link(self, link: SignedUrl, start: int, end: int, attempts: Attempts) -> memoryview:
        timeout = self.storage.timeout_seconds
        return follow_redirects(link, lambda each: each.read(start, end, timeout), end - start, attempts)

    def _may_be_the_links_fault(self, error: Exception) -> bool:
        failure = self.classify(error)
        is_busy = failure is Failure.PASSING and answer_of(error).status
        if is_busy or isinstance(error, CancelledError | RangeIgnoredError):
            return False
        return failure in (Failure.DENIED, Failure.FINAL) or not self._has_worked

    def _read_instead(
        self, name: str, start: int, end: int, attempts: Attempts, links: _UrlCache, refusal: Exception
    ) -> bytes:
        """Read through the client after a link was refused. Then renew the links, or give them up for a while."""
        try:
            data = self.read(name, start, end, attempts)
        except Exception as error:
            if self.classify(error) is Failure.DENIED:
                self._renew_links()  # the client reads its credentials again
            raise
        if (
            links is self._links and not links.fallback_reason
        ):  # of the threads that share a refusal, the first deals with it
            self._refusals += 1
            if isinstance(refusal, CannotSignError):
                links.fallback_reason = str(refusal)
            elif self._refusals >= MOST_REFUSALS:
                links.fallback_reason = f"signed links fail where it succeeds: {cause_of(refusal)}"
                logging.getLogger("ttsstream.storage").info(
                    f"Samples come through fsspec, because {links.fallback_reason}."
                )
            else:
                self.learn_from(refusal)
                self._renew_links()
        return data


def follow_redirects(
    link: SignedUrl, send: Callable[[SignedUrl], Future[memoryview | SignedUrl]], size: int, attempts: Attempts
) -> memoryview:
    """Send a request for about `size` bytes to the link, and to each further link that the server redirects to."""
    attempts.counts["requests"] += 1
    for _ in range(1 + MOST_REDIRECTS):
        answer = attempts.answer_to(partial(send, link), size)
        if not isinstance(answer, SignedUrl):
            return answer
        link = answer
    raise ValueError(TOO_MANY_REDIRECTS)
