"""Files and folders, on a disk or at an fsspec URL. A store is asked for each folder once, and not for each file."""

import io
import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, BinaryIO

import fsspec
from braceexpand import braceexpand

from ttsstream.errors import DataError, SettingsError, StorageError
from ttsstream.format.audio import MAX_FILE_BYTES
from ttsstream.storage.failures import cause_of, without_secrets
from ttsstream.storage.store import Store

URL = re.compile(r"[A-Za-z][\w+:]*://")


def is_url(path: str) -> bool:
    return bool(URL.match(path))


def is_web(path: str) -> bool:
    """A web server has files, but no folders to list."""
    return path.startswith(("http://", "https://"))


def absolute(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def parent_of(folder: str) -> str:
    """The top of a store is its own parent."""
    parent = os.path.dirname(folder)
    return folder if is_url(folder) and not is_url(parent) else parent


def is_file(path: str) -> bool:
    return _details(path).get("type") == "file" if is_url(path) else os.path.isfile(path)


def is_folder(path: str) -> bool:
    return bool(_listing(path.rstrip("/"))) if is_url(path) else os.path.isdir(path)


def size_of(path: str) -> int:
    return int(_details(path).get("size") or 0) if is_url(path) else os.path.getsize(path)


def file_stamp(path: str | None) -> str:
    """Return what changes when the file does."""
    if path and is_url(path):
        return str([without_secrets(path), *map(_details(path).get, ("size", "ETag", "etag", "mtime", "LastModified"))])
    try:
        status = os.stat(path or "")
    except (OSError, ValueError):
        return "missing"
    return f"{os.path.normpath(path or '')} {status.st_size} {status.st_mtime_ns}"


def names_in(folder: str) -> tuple[list[str], list[str]]:
    """Return a folder's folders and files, sorted. Hidden ones are left out, such as macOS's ._NAME.wav."""
    if is_url(folder):
        kinds = {name: each["type"] == "directory" for name, each in _listing(folder.rstrip("/")).items()}
    else:
        with os.scandir(folder) as entries:
            kinds = {entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir() for entry in entries}
    names = sorted(name for name in kinds if not name.startswith("."))
    return [name for name in names if kinds[name]], [name for name in names if not kinds[name]]


def walk(root: str, *, forgiving: bool = False) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder, as "" or "a/b/", with its files. Links are followed, but never to a folder seen before."""
    waiting, seen, real = [""], set(), absolute if is_url(root) else os.path.realpath
    while waiting:
        seen.add(real(f"{root}/{(folder := waiting.pop())}"))
        try:
            folders, files = names_in(f"{root}/{folder}")
        except OSError as error:
            if forgiving:
                continue
            raise DataError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.") from None
        yield folder, files
        waiting += [f"{folder}{name}/" for name in reversed(folders) if real(f"{root}/{folder}{name}") not in seen]


def read_url(url: str, most: int | None = None) -> bytes:
    folder, _, name = url.rpartition("/")
    return _store(folder).read(name, 0 if most else None, most)


def open_list(path: str) -> BinaryIO:
    """A list is read several times, so one at a URL is fetched once and kept."""
    return io.BytesIO(_fetched(path)) if is_url(path) else open(path, "rb")


def is_pattern(path: str) -> bool:
    if is_url(path):
        return bool(re.search(r"\*|\{.*\}", path))
    return bool(re.search(r"[*?]|\{.*\}|\[.*\]", path)) and not os.path.lexists(path)


def expanded(pattern: str, what: str = "file") -> list[str]:
    """Return what a pattern with braces or wildcards stands for."""
    try:
        urls = list(braceexpand(pattern, escape=False))
        if any("*" in url or is_pattern(url) for url in urls):
            places = [fsspec.core.url_to_fs(url) for url in urls]
            places[0][0].invalidate_cache()
            urls = [system.unstrip_protocol(path) for system, glob in places for path in sorted(system.glob(glob))]
    except Exception as error:  # each store has errors of its own
        raise SettingsError(f"{pattern}: {cause_of(error)}. Write a pattern such as shard-{{000..012}}.tar.") from None
    if not urls:
        raise SettingsError(f"No {what} matches {pattern}. Check the pattern.")
    return [url.removeprefix("file://") for url in urls]


def forget_stores() -> None:
    """Let the next conversion in this process see what has changed."""
    for remembered in (_listing, _on_the_web, _fetched, _store):
        remembered.cache_clear()


@lru_cache(64)
def _store(folder: str) -> Store:
    return Store(folder)


def _details(url: str) -> dict[str, Any]:
    folder, _, name = url.rpartition("/")
    return _on_the_web(url) if is_web(url) else _listing(folder).get(name, {})


@cache
def _listing(folder: str) -> dict[str, dict[str, Any]]:
    """It is empty where there is nothing, or nothing that we may see: reading then gives the cause."""
    try:
        system, path = fsspec.core.url_to_fs(folder)
        system.invalidate_cache(path)
        entries = {each["name"].strip("/"): each for each in ([] if is_web(folder) else system.ls(path, detail=True))}
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except Exception as error:  # each store has errors of its own
        raise StorageError(f"Cannot list {without_secrets(folder)}: {cause_of(error)}. Check the URL.") from None
    return {name.rpartition("/")[2]: each for name, each in entries.items() if name != path.strip("/")}


@cache
def _on_the_web(url: str) -> dict[str, Any]:
    try:
        return dict(fsspec.core.url_to_fs(url)[0].info(url))
    except OSError:
        return {}


@lru_cache(4)  # a Kaldi folder has as many
def _fetched(url: str) -> bytes:
    if size_of(url) > MAX_FILE_BYTES:
        raise DataError(f"{without_secrets(url)} is over the limit of 2 GiB for a list at a URL. Download it first.")
    return read_url(url)
