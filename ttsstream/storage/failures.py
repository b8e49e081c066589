"""What a failed request means, whichever library raised it, and how to tell a user without telling a secret."""

import errno
import re
from collections.abc import Mapping
from enum import Enum, auto
from http import HTTPStatus
from typing import Any, NamedTuple

USER = r"(?:[^/\s:\[]+:(?!\d+/|:)\S*|[^/\s]*)@"  # of a URL, with any password, which may hold a slash
# In abfss://CONTAINER@ACCOUNT a container stands in the user's place, perhaps with a pattern's braces. A key is longer.
AZURE_CONTAINER = re.compile(r"(?:az|abfss?):/{1,2}[\w${},.-]{1,63}(?=[:@])")
SAS_TOKEN = re.compile(r"\?(?:[^?\s'\"]*&)?sig=[^\s'\"]*")  # any other ? in Azure's URLs is a wildcard
PASSING_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.EIO, errno.ENETUNREACH, errno.ESTALE}
# By name, because importing the clients would slow down every command on a local folder.
PASSING_TYPES = {
    *("ConnectionError", "TimeoutError"),  # Python's, asyncio's and botocore's
    *("ClientConnectionError", "ClientPayloadError", "HttpProcessingError"),  # aiohttp's
    *("FlexibleChecksumError", "HTTPClientError", "IncompleteReadError", "ResponseParserError"),  # botocore's
    *("ChecksumError", "ChunkedEncodingError", "Timeout"),  # gcsfs's, and those of requests under it
    *("ServiceRequestError", "ServiceResponseError"),  # Azure's
    "TransportError",  # httpx's, and that of Google's credentials
}


class Failure(Enum):
    PASSING = auto()  # worth another try
    DENIED = auto()
    MISSING = auto()
    PAST_THE_END = auto()  # of the file
    TAKEN = auto()  # a file that was to be created exists
    FINAL = auto()


BY_STATUS = {
    **dict.fromkeys((408, 409, 429, *range(500, 600)), Failure.PASSING),
    **dict.fromkeys((401, 403), Failure.DENIED),
    **dict.fromkeys((404, 410), Failure.MISSING),
    412: Failure.TAKEN,
    416: Failure.PAST_THE_END,
    501: Failure.FINAL,
}


class Answer(NamedTuple):
    """The server's side of a failed request."""

    status: int | None = None  # HTTP's, if the server answered
    code: str = ""  # the store's own name for the error
    wait: int = 0  # the seconds that a 429 asks for


class ExplainedError(Exception):
    """A failure whose fix is the same on every store. It is not retried, unless it is a ConnectionError too."""

    cause: str
    fix: str

    def __str__(self) -> str:
        return self.cause


class RangeIgnoredError(ExplainedError):
    cause = "the server ignores the Range header, and sends whole files"
    fix = "Serve the dataset with a server that takes ranges, such as nginx, or copy it to a folder."


class PrunedError(ExplainedError):
    cause = "this job's version has been pruned, and the dataset has another one now"
    fix = "Go on with that one, with load_state_dict(state, keep_version=False), or restore the old one from a copy."


class UnconditionalError(Exception):
    """The store cannot check that a file is absent and write it in one step."""


class TarsGoneError(ExplainedError, ConnectionError):
    cause = "no tar beside it can be read either, so the store is down, or the tars have changed or vanished"
    fix = "Check the store. If the tars have moved, name their new place in Storage.mirrors or TTSSTREAM_MIRRORS."


def classify(error: Exception) -> Failure:
    """Tell what any client's error means, from its types, its HTTP status or its errno."""
    types = {kind.__name__ for cause in (error, error.__cause__) for kind in type(cause).__mro__}
    if any(re.search("Credential|Profile|Token", name) for name in types):
        return Failure.DENIED
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Failure.FINAL
    if types & PASSING_TYPES:
        return Failure.PASSING
    if isinstance(error, FileExistsError):  # before the status, because Azure's is 409
        return Failure.TAKEN
    if status := answer_of(error).status:
        return BY_STATUS.get(status, Failure.FINAL)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Failure.MISSING
    return Failure.PASSING if isinstance(error, OSError) and error.errno in PASSING_ERRNOS else Failure.FINAL


def cause_of(error: Exception) -> str:
    status, code, wait = answer_of(error)
    message = getattr(error, "message", None)
    text = without_secrets(message if message and isinstance(message, str) else str(error))
    text = text.partition("\nRequestId:")[0]  # after which Azure repeats what was signed
    text = " ".join(text.split()).rstrip(".") or type(error).__name__
    if wait:
        text += f", and the server asks to wait {wait:,} s"
    return f"{text} ({f'HTTP {status} {code}'.strip()})" if status else text


def without_secrets(text: str) -> str:
    """Drop the user, the password and the query of each URL, and what signs a request."""
    text = SAS_TOKEN.sub("", text)
    text = re.sub(rf"((?:\baz|\babfss?|\w):/{{1,2}}){USER}", _drop_user, text)  # a Path keeps one slash
    text = re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", text)
    return re.sub(r"(?s)\bCredential=.*", "Credential=...", text)


def _drop_user(url_start: re.Match[str]) -> str:
    container = AZURE_CONTAINER.match(url_start[0])
    return f"{container[0]}@" if container else url_start[1]


def answer_of(error: Exception) -> Answer:
    for cause in (error, error.__cause__):
        if isinstance(response := getattr(cause, "response", None), dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return Answer(status, response.get("Error", {}).get("Code", ""))
        # aiohttp's and our own, Azure's, gcsfs's, and httpx's
        for holder, name in ((cause, "status"), (cause, "status_code"), (cause, "code"), (response, "status_code")):
            if isinstance(status := getattr(holder, name, None), int) and 100 <= status < 600:
                code = getattr(cause, "error_code", None) or ""
                headers = getattr(cause, "headers", None) or getattr(response, "headers", None) or {}
                wait = _seconds_to_wait(headers) if status == HTTPStatus.TOO_MANY_REQUESTS else 0
                return Answer(status, "".join(code), wait)  # Azure's code is an enum of strings
    return Answer()


def _seconds_to_wait(headers: Mapping[str, Any]) -> int:
    """Return the wait that `RateLimit` names for a quota that is used up, or else that of `Retry-After`, or 0."""
    values = {name.lower(): str(value) for name, value in headers.items()}
    if used_up := re.search(r";\s*r=0\s*;\s*t=(\d{1,9})", values.get("ratelimit", "")):
        return int(used_up[1]) + 1  # it may be rounded down
    seconds = re.fullmatch(r"\d{1,9}", values.get("retry-after", ""))
    return int(seconds[0]) if seconds else 0
