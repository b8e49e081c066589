"""What a failed request means, whichever library raised it, and how to tell a user without telling a secret."""

import errno
import re
from enum import Enum, auto

PASSING_CODES = {"BadDigest", "IncompleteBody", "RequestTimeout", "SlowDown", "Throttling", "XAmzContentSHA256Mismatch"}
EXPIRED_CODES = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}  # S3 sends these with the status 400
PASSING_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.EIO, errno.ENETUNREACH, errno.ESTALE}
# By name, because importing botocore and aiohttp would slow down every command on a local folder.
PASSING_TYPES = {
    *("ConnectionError", "TimeoutError"),  # Python's, asyncio's and botocore's
    *("ClientConnectionError", "ClientPayloadError", "HttpProcessingError"),  # aiohttp's
    *("FlexibleChecksumError", "HTTPClientError", "IncompleteReadError", "ResponseParserError"),  # botocore's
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


class RangeIgnoredError(Exception):
    def __init__(self) -> None:
        super().__init__("the server ignores the Range header, and sends whole files")


def classify(error: Exception) -> Failure:
    status, code = _answer(error)
    types = {kind.__name__ for cause in (error, error.__cause__) for kind in type(cause).__mro__}
    if code in EXPIRED_CODES or any(re.search("Credential|Profile|Token", name) for name in types):
        return Failure.DENIED
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Failure.FINAL
    if code in PASSING_CODES or types & PASSING_TYPES:
        return Failure.PASSING
    if status:
        return BY_STATUS.get(status, Failure.FINAL)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Failure.MISSING
    if isinstance(error, FileExistsError):
        return Failure.TAKEN
    return Failure.PASSING if isinstance(error, OSError) and error.errno in PASSING_ERRNOS else Failure.FINAL


def cause_of(error: Exception) -> str:
    status, code = _answer(error)
    text = without_secrets(getattr(error, "message", None) or str(error)).rstrip(".") or type(error).__name__
    return f"{text} ({f'HTTP {status} {code}'.strip()})" if status else text


def cure_for(error: Exception, url: str) -> str:
    """Return what to do about a request to a server that failed for good."""
    failure, on_s3 = classify(error), url.startswith("s3")
    if isinstance(error, RangeIgnoredError):
        return "Serve the dataset with a server that takes ranges, such as nginx, or copy it to a folder."
    if failure is Failure.MISSING:
        return "Create the bucket first."
    if failure is Failure.DENIED and on_s3:
        return (
            "Check the credentials (AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_PROFILE) and their rights. "
            "Without s3:ListBucket, a missing file looks like this too."
        )
    if failure is Failure.DENIED:
        return "Check the credentials and their rights."
    return f"Check the {'endpoint (AWS_ENDPOINT_URL)' if on_s3 else 'URL'} and the network."


def without_secrets(text: str) -> str:
    """Drop the user, the password and the query of each URL, and what signs a request."""
    text = re.sub(r"(\w:/{1,2})(?:[^/\s:\[]+:(?!\d+/|:)\S*|[^/\s]*)@", r"\1", text)  # a Path keeps one slash
    text = re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", text)
    return re.sub(r"(?s)\bCredential=.*", "Credential=...", text)


def _answer(error: Exception) -> tuple[int | None, str]:
    """Return the HTTP status and S3's code, if the server answered."""
    for cause in (error, error.__cause__):
        if isinstance(response := getattr(cause, "response", None), dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code", "")
        if isinstance(status := getattr(cause, "status", None), int):
            return status, ""
    return None, ""
