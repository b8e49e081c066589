"""Reads bytes that can be checked, and tells an accident on the way from damage, and damage from an outage."""

import tarfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from ttsstream.format.manifest import LATEST, is_whole
from ttsstream.format.sample import checksum
from ttsstream.storage.backends.backend import Backend, Bytes
from ttsstream.storage.failures import Failure, PrunedError, RangeIgnoredError, TarsGoneError
from ttsstream.storage.retries import Attempts

Data = TypeVar("Data", bound=Bytes)
PARQUET_MAGIC = b"PAR1"
SAME_ANSWERS = 6
STREAK_SECONDS = 1
BadAnswer = int | None  # the checksum of bytes that are not sound, or None for a file that is missing


class Confirmations:
    """Counts a store's bad answers, and confirms one as what the store holds once it has come often enough.

    Pausing between the answers takes a second or two. That is spent once on a file, and not just after another
    confirmation: a loop that looks for a good sample among many bad ones would stand still.
    """

    def __init__(self, needed: int) -> None:
        self._needed = needed  # equal answers
        self._confirmed: dict[str, set[BadAnswer]] = {}
        self._streak_ends = 0.0

    def is_confirmed(self, name: str, answer: BadAnswer, answers: Counter[BadAnswer]) -> bool:
        """Add the answer to those of one read, and tell whether it stands."""
        answers[answer] += 1
        if answers[answer] < self._needed and answer not in self._confirmed.get(name, ()):
            return False
        self._confirmed.setdefault(name, set()).add(answer)
        self._streak_ends = time.monotonic() + STREAK_SECONDS
        return True

    def needs_pause(self, name: str, answers: Counter[BadAnswer]) -> bool:
        """Tell whether to wait before asking again. Answers that differ are always worth it."""
        return len(answers) > 1 or (name not in self._confirmed and time.monotonic() > self._streak_ends)

    def note_found(self, name: str) -> None:
        self._confirmed.get(name, set()).discard(None)


class CheckedRead:
    """One read, with the bad answers of its tries so far. A doubtful one raises a ConnectionError, to be retried.

    A store that is down can seem to have lost or damaged a file: think of an empty mount point, or a gateway's error
    page. So such an answer counts only while the same store gives a right one. For a file of ours, that is the start of
    the `canary`, a Parquet file beside it. For somebody's tar, it is the first header of that tar or of one of the
    `peers`, which are other tars in the same store. With neither, a missing file is believed at once.
    """

    def __init__(
        self, backend: Backend, confirmations: Confirmations, name: str, canary: str = "", peers: Sequence[str] = ()
    ) -> None:
        self._backend, self._confirmations, self._name = backend, confirmations, name
        self._canary, self._peers = canary, peers
        self._answers: Counter[BadAnswer] = Counter()
        self._canary_answers: Counter[BadAnswer] = Counter()

    def attempt(
        self,
        read: Callable[..., Data],
        start: int,
        end: int | None,
        is_sound: Callable[[Data], bool],
        attempts: Attempts,
    ) -> Data:
        """Call the backend's `read` or `read_samples` until the bytes are sound, or a bad answer is confirmed."""
        while True:
            try:
                data = self._once(read, self._name, start, end, attempts)
            except Exception as error:
                is_missing = self._backend.classify(error) is Failure.MISSING
                if not (self._canary or self._peers) or not is_missing or self._is_confirmed(None, attempts):
                    raise
            else:
                self._confirmations.note_found(self._name)
                if is_sound(data) or self._is_confirmed(checksum(data), attempts):
                    return data
            attempts.counts["retries"] += 1

    def check_store_is_up(self, attempts: Attempts) -> None:
        """Raise a ConnectionError unless the canary or a peer can be read."""
        if self._canary:
            self._check_canary(self._canary, attempts)
        if self._peers:
            self._check_peers(attempts)

    def _is_confirmed(self, answer: BadAnswer, attempts: Attempts) -> bool:
        """Tell whether a bad answer stands. Raise a ConnectionError where the next try should follow a pause."""
        self.check_store_is_up(attempts)
        if self._confirmations.is_confirmed(self._name, answer, self._answers):
            return True
        if self._confirmations.needs_pause(self._name, self._answers):
            raise ConnectionError(
                "it seems to be missing" if answer is None else "the bytes that came were damaged or cut short"
            )
        return False

    def _check_canary(self, canary: str, attempts: Attempts) -> None:
        start = self._start_of(canary, len(PARQUET_MAGIC), attempts)
        if start == PARQUET_MAGIC:
            return
        latest = self._start_of(LATEST, None, attempts) if start is None else None
        if not latest or not is_whole(latest) or canary.encode() in latest:
            raise ConnectionError(f"{canary} is gone too, so the store is down or the dataset was deleted")
        if self._confirmations.is_confirmed(canary, None, self._canary_answers):
            raise PrunedError
        raise ConnectionError("this job's version seems to have been pruned")

    def _check_peers(self, attempts: Attempts) -> None:
        for name in dict.fromkeys([self._name, *self._peers]):
            if _is_tar_header(self._start_of(name, tarfile.BLOCKSIZE, attempts)):
                return
        raise TarsGoneError

    def _start_of(self, name: str, size: int | None, attempts: Attempts) -> bytes | None:
        """Return None for a file that is missing, and no bytes if the server answers with some other page."""
        try:
            return self._once(self._backend.read, name, 0, size, attempts)
        except RangeIgnoredError:
            return b""
        except Exception as error:
            if self._backend.classify(error) is not Failure.MISSING:
                raise
            return None

    def _once(self, read: Callable[..., Data], name: str, start: int, end: int | None, attempts: Attempts) -> Data:
        data = cast(Data, b"")
        try:
            if end is None or end > start:  # no Range header can ask for nothing
                data = read(name, start, end, attempts)
        except Exception as error:
            if self._backend.classify(error) is not Failure.PAST_THE_END:
                raise
        if data and end is not None and len(data) > end - start:
            raise RangeIgnoredError
        attempts.counts["bytes"] += len(data)
        return data


def _is_tar_header(block: bytes | None) -> bool:
    try:
        tarfile.TarInfo.frombuf(block or b"", tarfile.ENCODING, "surrogateescape")  # which checks the header's sum
    except tarfile.HeaderError:
        return False
    return True
