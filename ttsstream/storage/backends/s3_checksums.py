"""The checksums of uploads to S3. s3fs makes the requests of an upload in parts, so botocore's hooks add them there."""

import hashlib
import zlib
from base64 import b64encode
from collections.abc import Callable
from typing import Any

Hooks = dict[str, Callable[..., None]]  # by the operation whose parameters each one completes

_part_checksums: dict[tuple[str, int], str] = {}  # by the upload's id and the part's number


def encode_md5(content: bytes) -> str:
    return b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()


def encode_crc32(content: bytes) -> str:
    return b64encode(zlib.crc32(content).to_bytes(4, "big")).decode()


def _add_md5(params: dict[str, Any], **_: object) -> None:
    params["ContentMD5"] = encode_md5(params["Body"])


def _announce_crc32(params: dict[str, Any], **_: object) -> None:
    params["ChecksumAlgorithm"] = "CRC32"


def _add_crc32(params: dict[str, Any], **_: object) -> None:
    params["ChecksumCRC32"] = _part_checksums[params["UploadId"], params["PartNumber"]] = encode_crc32(params["Body"])


def _repeat_crc32s(params: dict[str, Any], **_: object) -> None:
    """Name each part's checksum again. Without that, S3 refuses to complete an upload that announced an algorithm."""
    for part in params["MultipartUpload"]["Parts"]:
        if checksum := _part_checksums.pop((params["UploadId"], part["PartNumber"]), None):
            part["ChecksumCRC32"] = checksum


MD5_HOOKS: Hooks = {"UploadPart": _add_md5}
CRC32_HOOKS: Hooks = {
    "CreateMultipartUpload": _announce_crc32,
    "UploadPart": _add_crc32,
    "CompleteMultipartUpload": _repeat_crc32s,
}
