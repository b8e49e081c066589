"""Files and folders, on a disk or at an fsspec URL. Every look at a source and every read of one passes through here.

A passing failure is retried, and one that lasts raises a StorageError. Neither ever makes a file seem missing or short.
A store is asked for each folder once, and not for each file.
"""

import io
import os
import re
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from typing import BinaryIO, TypeVar

import fsspec
from braceexpand import braceexpand

from ttsstream.errors import DataError, DeniedError, MissingFileError, SettingsError
from ttsstream.writing import (
    MAX_FILE_BYTES,
    USER,
    VERSION_DETAILS,
    Attempts,
    Details,
    Failure,
    ForeignFile,
    ForeignStore,
    cause_of,
    classify,
    without_secrets,
)

Result = TypeVar("Result")
URL = re.compile(r"[A-Za-z][\w+:]*://")
STORE_AND_NAME = re.compile(rf"({URL.pattern}(?:{USER})?[^/]*)/?(.*)", re.DOTALL)
WILDCARD = re.compile(r"[*?\[]")
BRACE_PART = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\}|[{},]")
MAX_NAMES = 100_000
# What opening a source raises if it is not of the kind that was tried. A store that fails says nothing about the kind.
WRONG_KIND = (DataError, SettingsError, MissingFileError)
_stores: dict[str, ForeignStore] = {}  # by their URLs


def is_url(path: str) -> bool:
    return bool(URL.match(path))


def is_web(path: str) -> bool:
    """Tell whether a path is on a web server, which has files but no folders to list."""
    return path.startswith(("http://", "https://"))


def absolute(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def parent_of(folder: str) -> str:
    """Return a folder's parent. The top of a store is its own."""
    parent = os.path.dirname(folder)
    return folder if is_url(folder) and not is_url(parent) else parent


def store_url_of(path: str) -> str:
    """Return the URL of a path's bucket, container or host, or "/" for a local path."""
    match = STORE_AND_NAME.fullmatch(path)
    return match[1] if match else "/"


def is_file(path: str) -> bool:
    """Tell whether a file exists. Raise DeniedError if a store at a URL will not say."""
    return _details(path).get("type") == "file" if is_url(path) else stat.S_ISREG(_mode_of(path))


def is_folder(path: str) -> bool:
    if is_url(path):
        return not is_web(path) and bool(_listing(path.rstrip("/")))
    return stat.S_ISDIR(_mode_of(path))


def size_of(path: str) -> int:
    return int(_details(path).get("size") or 0) if is_url(path) else _on_disk(os.path.getsize, path)


def file_stamp(path: str | None) -> str:
    """Return what changes when the file does."""
    if path and is_url(path):
        return str([without_secrets(path), *map(_details(path).get, ("size", *VERSION_DETAILS))])
    try:
        status = _on_disk(os.stat, path or "")
    except (OSError, ValueError):
        return "missing"
    return f"{os.path.normpath(path or '')} {status.st_size} {status.st_mtime_ns}"


def details_of(path: str) -> Details:
    """Ask for one file that must exist, without listing its folder."""
    store, name = _store_and_name(path)
    return store.details(name)


def names_in(folder: str) -> tuple[list[str], list[str]]:
    """Return a folder's folders and files, sorted. Hidden ones are left out, such as macOS's ._NAME.wav."""
    if is_url(folder):
        entries = {} if is_web(folder) else _listing(folder.rstrip("/"))
        kinds = {name: each["type"] == "directory" for name, each in entries.items()}
    else:
        kinds = _on_disk(_scan, folder)
    names = sorted(name for name in kinds if not name.startswith("."))
    return [name for name in names if kinds[name]], [name for name in names if not kinds[name]]


def walk(root: str, *, forgiving: bool = False) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder, as "" or "a/b/", with its files. Links are followed, but never to a folder seen before."""
    real = absolute if is_url(root) else os.path.realpath
    waiting, seen = [""], set()
    while waiting:
        folder = waiting.pop()
        seen.add(real(f"{root}/{folder}"))
        try:
            folders, files = names_in(f"{root}/{folder}")
        except OSError as error:
            if forgiving:
                continue
            raise DataError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.") from None
        yield folder, files
        waiting += [f"{folder}{name}/" for name in reversed(folders) if real(f"{root}/{folder}{name}") not in seen]


def check_allowed(path: str) -> None:
    """Raise DeniedError for a local path that is closed to this user. It would pass for missing or damaged."""
    with suppress(OSError, ValueError):
        _on_disk(_open_if_allowed, path).close()


def read_file(path: str, most: int | None = None) -> bytes:
    """Return a file that was found, or its first `most` bytes."""
    if is_url(path):
        store, name = _store_and_name(path)
        size = (_details(path) or details_of(path))["size"]
        return store.read_whole(name, size) if most is None or size <= most else store.read_range(name, 0, most)

    def read(path: str) -> bytes:
        with _open_if_allowed(path) as file:
            return file.read(-1 if most is None else most)

    return _on_disk(read, path)


def read_range(path: str, start: int, end: int, stopped: Future[None] | None = None) -> bytes:
    """Return bytes that the file is known to have. The tries end once `stopped` is done."""
    store, name = _store_and_name(path)
    return store.read_range(name, start, end, Attempts(store.storage, stopped))


def open_file(path: str, block_bytes: int) -> BinaryIO:
    """Open a large file, of which each request brings at least `block_bytes`."""
    store, name = _store_and_name(path)
    return io.BufferedReader(ForeignFile(store, name, store.details(name)["size"]), block_bytes)


def open_list(path: str) -> BinaryIO:
    """Open a list. It is read several times, so one at a URL is fetched once and kept."""
    return io.BytesIO(_fetch_list(path)) if is_url(path) else _on_disk(_open, path)


def is_pattern(path: str) -> bool:
    if is_url(path):
        return bool(re.search(r"[*{]", path))
    return bool(re.search(r"[*?{]|\[.*\]", path)) and not os.path.lexists(path)


def expand_pattern(pattern: str) -> list[str]:
    """Return what a pattern with braces or wildcards stands for."""
    if _count_names(pattern) > MAX_NAMES:
        raise SettingsError(
            f"{without_secrets(pattern):.200} stands for more names than the limit of {MAX_NAMES:,}. "
            "Give the range that exists, or write * for it."
        )
    try:
        urls = list(braceexpand(pattern, escape=False))
        if any("*" in url or is_pattern(url) for url in urls):
            urls = [path for url in urls for path in sorted(_glob(url.removeprefix("file://")))]
    except SettingsError:
        raise
    except (ValueError, OSError, RecursionError) as error:
        cause = f"{without_secrets(pattern)}: {cause_of(error)}"
        raise SettingsError(f"{cause}. Write a pattern such as shard-{{000..012}}.tar.") from None
    if not urls:
        raise SettingsError(f"No file matches {without_secrets(pattern)}. Check the pattern.")
    return [url.removeprefix("file://") for url in urls]


def list_stores() -> dict[str, ForeignStore]:
    """Return the stores that this process has opened, for its workers.

    The workers then share the links to the Hub's files. They also get each store's witness, without which a worker
    that starts during an outage would take every file for missing.
    """
    return dict(_stores)


def adopt_stores(stores: dict[str, ForeignStore]) -> None:
    _stores.update(stores)


def forget_stores() -> None:
    """Let the next conversion in this process see what has changed."""
    _stores.clear()
    for remembered in (_listing_or_denial, _details_or_denial, _fetch_list):
        remembered.cache_clear()


def _store(root: str) -> ForeignStore:
    return _stores.get(root) or _stores.setdefault(root, ForeignStore(root))


def _store_and_name(path: str) -> tuple[ForeignStore, str]:
    """Return a path's store and its name there. There is a store for each bucket or host, and one for local files."""
    if match := STORE_AND_NAME.fullmatch(path):
        return _store(f"{match[1]}/"), match[2]
    return _store("/"), os.path.join(os.getcwd(), os.path.expanduser(path)).lstrip("/")


def _on_disk(request: Callable[[str], Result], path: str) -> Result:
    """Ask the file system directly, which is quicker, and retry the errors of one that is mounted over a network."""
    try:
        return request(path)
    except OSError as error:
        if isinstance(error, FileNotFoundError) or classify(error) is not Failure.PASSING:
            raise
    store, name = _store_and_name(path)
    return store.retry(name, partial(request, path))


def _mode_of(path: str) -> int:
    try:
        return _on_disk(os.stat, path).st_mode
    except (OSError, ValueError, MissingFileError):
        return 0


def _scan(folder: str) -> dict[str, bool]:
    with os.scandir(folder) as entries:
        return {entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir() for entry in entries}


def _open(path: str) -> BinaryIO:
    return open(path, "rb")


def _open_if_allowed(path: str) -> BinaryIO:
    try:
        return _open(path)
    except PermissionError as error:
        raise DeniedError(f"Cannot read {path}: {error.strerror}. Check its permissions, and its folders'.") from None


def _details(url: str) -> Details:
    """Return a file's details from its folder's listing if possible. Those of a missing file are empty."""
    folder, _, name = url.rpartition("/")
    if is_url(folder) and not is_web(url):
        with suppress(DeniedError):  # a bucket may serve files that it will not list
            return _listing(folder).get(name, {})
    return _unless_denied(_details_or_denial(url))


def _listing(folder: str) -> dict[str, Details]:
    return _unless_denied(_listing_or_denial(folder))


def _unless_denied(answer: Result | DeniedError) -> Result:
    if isinstance(answer, DeniedError):
        raise DeniedError(str(answer))
    return answer


@cache
def _details_or_denial(url: str) -> Details | DeniedError:
    try:
        return details_of(url)
    except MissingFileError:
        return {}
    except DeniedError as denial:
        return denial


@cache
def _listing_or_denial(folder: str) -> dict[str, Details] | DeniedError:
    store, name = _store_and_name(folder)
    try:
        return store.listing(name)
    except DeniedError as denial:
        details = _details_or_denial(folder)
        is_a_file = isinstance(details, dict) and details.get("type") == "file"
        return {} if is_a_file and not is_web(folder) else denial


@lru_cache(4)  # a Kaldi folder has as many
def _fetch_list(url: str) -> bytes:
    if size_of(url) > MAX_FILE_BYTES:
        raise DataError(f"{without_secrets(url)} is over the limit of 2 GiB for a list at a URL. Download it first.")
    return read_file(url)


def _count_names(pattern: str) -> float:
    """Return how many names the braces stand for. braceexpand would hold them all before it yields the first."""
    groups = [[1.0]]  # for each open brace, the count of each alternative so far
    for part in BRACE_PART.finditer(pattern):
        if part[1]:
            first, last = (ord(end) if end.isalpha() else int(end[:99]) for end in part.group(1, 2))
            groups[-1][-1] *= 1 + abs(last - first) // (int((part[3] or "1")[:99]) or 1)
        elif part[0] == "{":
            groups.append([1.0])
        elif len(groups) > 1 and part[0] == ",":
            groups[-1].append(1.0)
        elif len(groups) > 1:
            count = sum(groups.pop())
            groups[-1][-1] *= count
    return groups[0][0]


def _glob(pattern: str) -> set[str]:
    """Return the paths that match. At a URL, fsspec's own glob would pass over a folder whose listing fails."""
    if match := STORE_AND_NAME.fullmatch(pattern):
        return set(_matches(match[1], match[2].rstrip("/").split("/")))

    def raise_if_passing(error: OSError) -> None:
        if classify(error) is Failure.PASSING:
            raise error

    return set(_on_disk(partial(fsspec.filesystem("file").glob, on_error=raise_if_passing), pattern))


def _matches(folder: str, parts: list[str]) -> Iterator[str]:
    """Yield what lies under a folder at a URL, and fits these parts of a pattern."""
    part, *rest = parts
    if rest and not WILDCARD.search(part):
        yield from _matches(f"{folder}/{part}", rest)
        return
    if part == "**" and rest:
        yield from _matches(folder, rest)
    for name, details in _listing(folder).items():
        if not fnmatchcase(name, part):
            continue
        if not rest:
            yield f"{folder}/{name}"
        if details["type"] == "directory" and (rest or part == "**"):
            yield from _matches(f"{folder}/{name}", parts if part == "**" else rest)
