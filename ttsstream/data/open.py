"""Opens URLs as a Mix of Snapshots."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ttsstream.data.history import latest_version
from ttsstream.data.migrate import complete_snapshot, upgrade_manifest
from ttsstream.data.mix import JOINER, Mix
from ttsstream.data.snapshot import Snapshot
from ttsstream.errors import DataError, MissingFileError, SettingsError, StorageError, counted
from ttsstream.format.foreign import TAR_NAME, how_to_take
from ttsstream.format.manifest import (
    LATEST,
    VERSION_PATTERN,
    Manifest,
    is_whole,
    parse_manifest,
    validate_manifest,
    version_path,
)
from ttsstream.storage.store import Storage, Store, service_of

Url = str | os.PathLike[str]
Urls = Url | Sequence[Url] | Mapping[str, Url]
Storages = Storage | Sequence[Storage] | None
MANIFEST_BYTES = 2**22, 2**29  # enough for nearly all, and for any that an earlier release wrote
MOST_DATASETS = 256


def open_dataset(urls: Urls, storage: Storages = None, version: str | None = None) -> Mix:
    """Open one URL, a list of them or a dict of them by name, at the given or the latest version."""
    names = list(urls) if isinstance(urls, Mapping) else []
    given: Any = list(urls.values()) if isinstance(urls, Mapping) else urls
    listed = given if isinstance(given, list | tuple) else [given]
    if not 0 < len(listed) <= MOST_DATASETS or not all(isinstance(url, str | os.PathLike) for url in listed):
        raise SettingsError(f"url is no folder or URL, nor a list or a dict of 1 to {MOST_DATASETS} of them. Give one.")
    if not all(isinstance(name, str) and re.fullmatch(r"[\w.-]+", name) for name in names):
        raise SettingsError(f"The datasets' names are {names!r:.200}. Give letters, digits, _, . and - only.")
    versions = [None] * len(listed) if version is None else str(version).split(JOINER)
    if len(versions) != len(listed):
        raise SettingsError(
            f"version is {version!r}, but you gave {counted(len(listed), 'dataset')}. "
            f"Give one version for each dataset, joined by {JOINER}."
        )
    return Mix(list(map(open_snapshot, _stores(listed, storage), versions)), names)


def reopen_dataset(mix: Mix, version: str) -> Mix:
    """Open the same datasets at another version, or raise MissingFileError."""
    versions = version.split(JOINER)
    if len(versions) != len(mix.members):
        raise MissingFileError(f"{version} is no version of {counted(len(mix.members), 'dataset')}.")
    return Mix([open_snapshot(member.store, own) for member, own in zip(mix.members, versions, strict=True)], mix.names)


def open_snapshot(store: Store, version: str | None = None) -> Snapshot:
    """Open the given or the latest version of the dataset in a store."""
    return complete_snapshot(Snapshot(store, read_manifest(store, version)))


def read_manifest(store: Store, version: str | None = None) -> Manifest:
    """Read the given or the latest version's manifest, and no other file of that version."""
    if version is not None and not re.fullmatch(VERSION_PATTERN, str(version)):
        raise SettingsError(f"version is {version!r}. Give the 16 characters that `ttsstream info` shows.")
    name = version_path(version) if version else LATEST
    try:
        data, url = _read_bytes(store, name), store.url_of(name)
    except MissingFileError:
        what = f"version {version} of a dataset" if version else "dataset"
        fix = _tars_at(store) or "Check the URL and the bucket, or make the dataset with ttsstream-shard."
        raise MissingFileError(f"There is no {what} at {store.url}: {name} is missing. {fix}") from None
    manifest = validate_manifest(upgrade_manifest(parse_manifest(data, url), url), url)
    if version is None and (latest := latest_version(store, manifest.version)) != manifest.version:
        return read_manifest(store, latest)
    if version not in (None, manifest.version):
        raise DataError(f"{store.url_of(name)} holds version {manifest.version}. Restore it from a copy.")
    return manifest


def _stores(urls: Sequence[Url], storage: Storages) -> list[Store]:
    """Return a store for each URL. Credentials go only to the store that they were given for."""
    storages: Any = storage if isinstance(storage, list | tuple) else [storage or Storage()] * len(urls)
    if len(storages) != len(urls) or not all(isinstance(each, Storage) for each in storages):
        raise SettingsError(
            f"storage is a {type(storage).__name__}. Give a Storage(...), or a list with one for each dataset."
        )
    services = {service_of(os.fspath(url)) for url in urls if "://" in os.fspath(url)} - {("file", "")}
    if isinstance(storage, Storage) and storage.options and len(services) > 1:
        raise SettingsError(
            "Storage.options are for one store, and the datasets lie in several. Give a list, with a Storage for each."
        )
    return list(map(Store, urls, storages))


def _tars_at(store: Store) -> str | None:
    """Say what to do if the URL names tars, or a folder of them."""
    if TAR_NAME.fullmatch(store.url):
        return how_to_take(store.url)
    with suppress(StorageError):
        if store.backend.can_publish and any(name.endswith(".tar") for name in store.sizes("")):
            return how_to_take(store.url_of("*.tar"))
    return None


def _read_bytes(store: Store, name: str) -> bytes:
    """Read a manifest's file in two steps, so that a huge file of that name is not read whole at once."""
    for limit in MANIFEST_BYTES:
        data = store.read_checked(name, 0, limit, lambda data: len(data) in MANIFEST_BYTES or is_whole(data))
        if len(data) < limit:
            return data
    raise DataError(
        f"{store.url_of(name)} is far too large for a manifest. Give the --out URL of a ttsstream-shard run."
    )
