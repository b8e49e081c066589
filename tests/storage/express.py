"""A directory bucket of S3 Express One Zone, as a FaultProxy's `behind`. It does what such buckets do differently."""

import re
import time
import uuid
import zlib
from base64 import b64encode
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree

from tests.fault_proxy import answer_with

BUCKET = "speech--use1-az4--x-s3"
SESSION_SECONDS, PAGE_ENTRIES = 300, 3


class DirectoryBucket:
    """Keeps its objects in a folder. It checks sessions and checksums, but no signatures.

    Attributes:
        errors: The code of each refusal.
    """

    def __init__(self, folder):
        self.folder, self.errors = folder, []
        self._sessions, self._etags, self._uploads = {}, {}, {}

    def __call__(self, request, sent):
        address = urlsplit(request.path)
        query = dict(parse_qsl(address.query, keep_blank_values=True))
        key = unquote(address.path).removeprefix(f"/{BUCKET}").lstrip("/")
        if "session" in query:
            return self._create_session()
        token = request.headers.get("x-amz-s3session-token") or query.get("X-Amz-S3session-Token")
        if token not in self._sessions:
            return self._refuse(403, "AccessDenied")
        if time.monotonic() > self._sessions[token]:
            return self._refuse(400, "ExpiredToken")
        if "Content-MD5" in request.headers:
            return self._refuse(501, "NotImplemented")
        if request.headers.get("x-amz-checksum-crc32", _crc32(sent)) != _crc32(sent):
            return self._refuse(400, "BadDigest")
        if "uploads" in query or "uploadId" in query:
            return self._upload_in_parts(key, query, request, sent)
        return self._handle_object(key, request, sent) if key else self._list(query)

    def _create_session(self):
        token, expiry = uuid.uuid4().hex, datetime.now(timezone.utc) + timedelta(seconds=SESSION_SECONDS)
        self._sessions[token] = time.monotonic() + SESSION_SECONDS
        keys = _xml(AccessKeyId="session", SecretAccessKey="secret", SessionToken=token, Expiration=expiry.isoformat())
        return _answer(CreateSessionResult=_xml(Credentials=keys))

    def _handle_object(self, key, request, sent):
        file = self.folder / key
        if request.method == "PUT":
            if request.headers.get("If-None-Match") == "*" and file.exists():
                return self._refuse(412, "PreconditionFailed")
            return 200, {"ETag": self._store(key, sent)}, b""
        if request.method == "DELETE":
            file.unlink(missing_ok=True)
            return 204, {}, b""
        status, headers, body = answer_with(file, request)
        if status >= 400:
            return self._refuse(status, "NoSuchKey" if status == 404 else "InvalidRange")
        return status, headers | {"ETag": self._etag_of(key)}, body

    def _upload_in_parts(self, key, query, request, sent):
        if "uploads" in query:
            self._uploads[name := uuid.uuid4().hex] = request.headers.get("x-amz-checksum-algorithm"), {}
            return _answer(InitiateMultipartUploadResult=_xml(UploadId=name))
        algorithm, parts = self._uploads[query["uploadId"]]
        if request.method == "DELETE":
            return 204, {}, b""
        if request.method == "PUT":
            if ("x-amz-checksum-crc32" in request.headers) != (algorithm == "CRC32"):
                return self._refuse(400, "InvalidRequest")  # "Checksum Type mismatch occurred"
            parts[int(query["partNumber"])] = sent
            return 200, {"ETag": f'"{uuid.uuid4().hex}"'}, b""
        contents = [parts[number] for number in sorted(parts)]
        listed = [part.findtext("{*}ChecksumCRC32") for part in ElementTree.fromstring(sent)]
        if algorithm and listed != list(map(_crc32, contents)):
            return self._refuse(400, "InvalidRequest")  # "The complete request must include the checksum for each part"
        return _answer(CompleteMultipartUploadResult=_xml(ETag=self._store(key, b"".join(contents))))

    def _list(self, query):
        """List a folder in small pages, and in no order of names."""
        prefix, start = query.get("prefix", ""), int(query.get("continuation-token", 0))
        if not re.fullmatch("(.*/)?", prefix) or query.get("delimiter") != "/" or "start-after" in query:
            return self._refuse(400, "InvalidRequest")
        paths = sorted((self.folder / prefix).glob("*"), key=lambda path: zlib.crc32(path.name.encode()))
        entries, end = "", start + PAGE_ENTRIES
        for path in paths[start:end]:
            key = prefix + path.name
            if path.is_dir():
                entries += _xml(CommonPrefixes=_xml(Prefix=f"{key}/"))
            else:
                entries += _xml(Contents=_xml(Key=key, Size=path.stat().st_size, ETag=self._etag_of(key)))
        further = _xml(IsTruncated="true", NextContinuationToken=end) if end < len(paths) else ""
        return _answer(ListBucketResult=entries + further)

    def _store(self, key, content):
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / key).write_bytes(content)
        self._etags.pop(key, None)
        return self._etag_of(key)

    def _etag_of(self, key):
        return self._etags.setdefault(key, f'"{uuid.uuid4().hex}"')  # which is no MD5

    def _refuse(self, status, code):
        self.errors.append(code)
        return status, {}, _xml(Error=_xml(Code=code, Message=code)).encode()


def _crc32(content):
    return b64encode(zlib.crc32(content).to_bytes(4, "big")).decode()


def _xml(**elements):
    return "".join(f"<{name}>{content}</{name}>" for name, content in elements.items())


def _answer(**root):
    return 200, {}, _xml(**root).encode()
