"""What it takes to repeat a run, beyond its settings and its data."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ttsstream.storage.failures import without_secrets

PACKAGES = ("ttsstream", "torch", "torch_npu", "numpy", "scipy", "numba", "fsspec", "s3fs")


def provenance() -> tuple[dict[str, Any], bytes]:
    """Return the command, the versions and the trainer's commit; and the uncommitted diff of its modules."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    commit, diff = os.environ.get("TTSSTREAM_GIT_COMMIT") or None, b""  # an image has no repository
    with suppress(OSError, subprocess.CalledProcessError):
        _git("ls-files", "--error-unmatch", "__init__.py")  # an install may lie inside somebody else's repository
        commit = _git("rev-parse", "HEAD").decode().strip()
        # Only the Python files in this folder and below: any other file of the repository may hold a secret.
        diff = _git("diff", "--no-ext-diff", "--no-color", "HEAD", "--", "*.py")
    command = ["ttsstream-train", *map(without_secrets, sys.argv[1:])]
    return {"command": command, "versions": versions, "git_commit": commit}, diff


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=Path(__file__).parent, capture_output=True, check=True).stdout
