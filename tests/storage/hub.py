"""A Hugging Face Hub on loopback, with the real one's quotas, redirects and expiring links."""

import hashlib
import json
import math
import re
import time
from base64 import b64decode
from collections import Counter
from contextlib import contextmanager
from email.utils import formatdate
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

from tests.fault_proxy import FaultProxy, answer_with

TOKEN, REPOSITORY, FORMER_NAME = "hf_madeup", "datasets/tests/speech", "datasets/tests/former"
COMMIT = "0" * 40
LARGE_FILES = (".tar", ".parquet", ".wav", ".flac", ".mp3")  # a new repository keeps these out of Git
PATH = re.compile(r"(/api|/api/resolve-cache)?/(datasets/[^/]+/[^/]+)(?:/([^/]+))?(?:/([^/]+))?/?(.*)")


class Hub:
    """One private repository, which was renamed. The `server` redirects to the `cdn` for large files.

    Its time follows the monotonic clock, so a test that moves that clock also ends windows and links.

    Attributes:
        counts: The requests for each quota, the ones that were "throttled", and the "refused links".
        quotas: The requests that a window allows. These are a free account's.
        revoked: The signatures that the CDN refuses although they have not expired.
    """

    url = f"hf://{REPOSITORY}"

    def __init__(self, folder):
        self.folder, self.revision = folder, "main"
        self.server, self.cdn = FaultProxy(self._answer), FaultProxy(self._deliver)
        self.quotas, self.window_seconds = {"resolvers": 5000, "api": 1000}, 300
        self.link_seconds, self.page_entries = 3600, 1000
        self.counts, self.revoked = Counter(), set()
        self._links = []  # each one's file and expiry
        self._clock_offset = time.time() - time.monotonic()
        self.start_window()

    def now(self):
        return time.monotonic() + self._clock_offset

    def set_clock_ahead(self, seconds):
        self._clock_offset += seconds

    def start_window(self):
        self._window_start, self._used = time.monotonic(), Counter()

    def use_up(self, quota):
        """Start a window in which another job has taken all of this quota."""
        self.start_window()
        self._used[0, quota] = self.quotas[quota]

    def _answer(self, request, sent):
        path = urlsplit(request.path).path
        quota = "resolvers" if "/resolve/" in path or "/resolve-cache/" in path else "api"
        window, elapsed = divmod(time.monotonic() - self._window_start, self.window_seconds)
        self._used[window, quota] += 1
        left = self.quotas[quota] - self._used[window, quota]
        self.counts[quota if left >= 0 else "throttled"] += 1
        status, headers, body = self._route(request, sent) if left >= 0 else _json({"error": "Slow down."}, 429)
        limit = f'"{quota}";r={max(left, 0)};t={math.floor(self.window_seconds - elapsed)}'
        return status, headers | {"RateLimit": limit, "Date": formatdate(self.now(), usegmt=True)}, body

    def _route(self, request, sent):
        match = PATH.fullmatch(urlsplit(request.path).path)
        is_allowed = request.headers.get("authorization") == f"Bearer {TOKEN}"
        if not is_allowed or not match or match[2] not in (REPOSITORY, FORMER_NAME):
            return _json({}, 401, "RepoNotFound")
        prefix, repository, action, revision, name = match.groups()
        if repository == FORMER_NAME:
            return 307, {"Location": request.path.replace(FORMER_NAME, REPOSITORY, 1)}, b""
        if prefix == "/api/resolve-cache":
            return answer_with(self.folder / unquote(f"{revision}/{name}"), request)
        if revision and unquote(revision) != self.revision:
            return _json({}, 404, "RevisionNotFound")
        return getattr(self, f"_{(action or 'revision').replace('-', '_')}")(unquote(name), request, sent)

    def _revision(self, name, request, sent):
        return _json({"id": REPOSITORY.partition("/")[2], "sha": COMMIT})

    def _resolve(self, name, request, sent):
        file = self.folder / name
        if not file.is_file():
            return _json({}, 404, "EntryNotFound")
        if not name.endswith(LARGE_FILES):
            return 307, {"Location": f"/api/resolve-cache/{REPOSITORY}/{COMMIT}/{quote(name)}?etag=0"}, b""
        expiry = math.floor(self.now() + self.link_seconds)
        self._links.append((file, expiry))
        link = f"{self.cdn.endpoint}/{quote(name)}?Expires={expiry}&sig=sesame{len(self._links) - 1}"
        return 302, {"Location": link, "X-Linked-Size": str(file.stat().st_size)}, b""

    def _deliver(self, request, sent):
        signature = signature_of(request)
        file, expiry = self._links[int(signature.removeprefix("sesame"))]
        if signature in self.revoked or self.now() > expiry:
            self.counts["refused links"] += 1
            return 403, {}, b"<Error><Code>AccessDenied</Code></Error>"
        return answer_with(file, request)

    def _tree(self, name, request, sent):
        if not (self.folder / name).is_dir():
            return _json({}, 404, "EntryNotFound")
        address, paths = urlsplit(request.path), sorted((self.folder / name).iterdir())
        start = int(parse_qs(address.query).get("cursor", [0])[0])
        end = start + self.page_entries
        status, headers, body = _json([self._entry(path) for path in paths[start:end]])
        if end < len(paths):
            headers["Link"] = f'<{self.server.endpoint}{address.path}?cursor={end}>; rel="next"'
        return status, headers, body

    def _paths_info(self, name, request, sent):
        paths = [self.folder / each for each in parse_qs(sent.decode())["paths"]]
        return _json([self._entry(path) for path in paths if path.exists()])

    def _preupload(self, name, request, sent):
        files = json.loads(sent)["files"]
        return _json(
            {"files": [{"path": each["path"], "uploadMode": "regular", "shouldIgnore": False} for each in files]}
        )

    def _commit(self, name, request, sent):
        for change in map(json.loads, sent.splitlines()[1:]):
            path = self.folder / change["value"]["path"]
            if change["key"] == "file":
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b64decode(change["value"]["content"]))
            elif path.exists():
                path.unlink()
            else:
                return _json({}, 404, "EntryNotFound")
        return _json({"commitUrl": f"{self.server.endpoint}/{REPOSITORY}/commit/0", "commitOid": COMMIT})

    def _entry(self, path):
        kind, content = ("file", path.read_bytes()) if path.is_file() else ("directory", b"")
        name = str(path.relative_to(self.folder))
        return {"type": kind, "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}


@contextmanager
def running_hub(folder, monkeypatch):
    """Yield a Hub with an empty repository, at which this process and its children are pointed."""
    (folder / "hub").mkdir()
    hub = Hub(folder / "hub")
    with hub.server, hub.cdn:
        _point_at(hub.server.endpoint, monkeypatch, folder / "home")
        yield hub


def signature_of(request):
    return parse_qs(urlsplit(request.path).query)["sig"][0]


def _point_at(endpoint, monkeypatch, home):
    """huggingface_hub reads its variables once, and may be imported already."""
    pytest.importorskip("huggingface_hub", "2")  # the lowest keeps copies of the constants that are replaced below
    from huggingface_hub import constants

    variables = {"HF_ENDPOINT": endpoint, "HF_TOKEN": TOKEN, "HF_HOME": str(home)}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"):
        monkeypatch.setenv(name, "1")
        monkeypatch.setattr(constants, name, True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)


def _json(document, status=200, error=None):
    headers = {"Content-Type": "application/json"} | ({"X-Error-Code": error} if error else {})
    return status, headers, json.dumps(document).encode()
