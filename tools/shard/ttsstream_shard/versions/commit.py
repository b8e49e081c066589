"""Makes a manifest the latest version, whatever other writers and prunes do. docs/format.md has the protocol."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from ttsstream.errors import MissingFileError, StorageError
from ttsstream.format.manifest import (
    File,
    Manifest,
    decode_manifest,
    encode_manifest,
    is_whole,
    version_path,
)
from ttsstream.format.tables import is_intact
from ttsstream.writing import (
    Head,
    Store,
    append,
    being_deleted,
    check_can_append,
    delete,
    file_sizes,
    published,
    read_head,
)

NO_JOB = "0" * 16


class _Refusal(StorageError):
    """The store works, but this version cannot be published."""


def commit(store: Store, base: str | None, job: str, manifest: Manifest, contents: Mapping[str, bytes]) -> Manifest:
    """Publish on top of the version `base`, and return the manifest as it is stored. It leaves manifest.json alone.

    `contents` has those of the manifest's files that are not in the store yet, by name.
    """
    check_can_append(store)
    drafts: dict[str, int] = {}  # the manifests written for an entry that another took, with its number
    try:
        while not (stored := _attempt(store, base, job, manifest, contents, drafts)):
            pass
    except _Refusal as refusal:
        _withdraw(store, drafts)
        raise StorageError(str(refusal)) from None
    _withdraw(store, {version: number for version, number in drafts.items() if version != stored.version})
    return stored


def _attempt(
    store: Store, base: str | None, job: str, wanted: Manifest, contents: Mapping[str, bytes], drafts: dict[str, int]
) -> Manifest | None:
    """Return None if the history has gone on, so that it must be read again."""
    head = read_head(store)
    manifest, data = _encoded(wanted)
    if head.version != manifest.version:
        if head.version != base:
            raise _Refusal(
                f"Another writer has published a version at {store.url} since this run began, so this one published "
                "nothing. Run it again, with --update or --overwrite, to build on that version or to replace it."
            )
        if head.version and not head.job:  # or manifest.json would go on outranking the history
            append(store, head, head.version, NO_JOB)
            return None
        manifest, data = _avoiding(being_deleted(store), manifest, data, head)
    _place_files(store, dict(zip(manifest.files(), wanted.files(), strict=True)), contents)
    if _write_manifest(store, manifest.version, data):
        drafts.setdefault(manifest.version, head.writes)
    return manifest if head.version == manifest.version or append(store, head, manifest.version, job) else None


def _avoiding(names: set[str], manifest: Manifest, data: bytes, head: Head) -> tuple[Manifest, bytes]:
    """Rename what a prune may delete at any time. No prune can come before this entry and know its number."""

    def renamed(file: File) -> File:
        if file.name not in names:
            return file
        return file.model_copy(update={"name": re.sub(r"(-r\d+)?(?=\.)", f"-r{head.writes}", file.name, count=1)})

    if not names.intersection([version_path(manifest.version), *(file.name for file in manifest.files())]):
        return manifest, data
    provenance = manifest.provenance | {"entry": head.writes}  # which renames the manifest itself
    return _encoded(manifest.with_files(renamed).model_copy(update={"provenance": provenance}))


def _place_files(store: Store, originals: Mapping[File, File], contents: Mapping[str, bytes]) -> None:
    sizes = file_sizes(store)
    for file, original in originals.items():
        if original.name in contents:
            store.write(file.name, contents[original.name])
        elif sizes.get(file.name) != file.bytes:
            data = b""
            with suppress(MissingFileError):
                if file != original:
                    data = store.read_checked(original.name, 0, None, partial(is_intact, file))
            if not is_intact(file, data):
                raise _Refusal(
                    f"{store.url_of(original.name)} is missing or cut short. Restore it, or run the command again."
                )
            store.write(file.name, data)


def _write_manifest(store: Store, version: str, data: bytes) -> bool:
    """Tell whether it is new. A sound one is not written again, which could bring it back after a prune."""
    try:
        found = store.read_checked(version_path(version), 0, None, is_whole)
    except MissingFileError:
        found = None
    if found != data:
        store.write(version_path(version), data)
    return found is None


def _withdraw(store: Store, drafts: Mapping[str, int]) -> None:
    """Delete these manifests, unless a second run of the same job has published them."""
    with suppress(StorageError):  # they do no harm, and the outcome matters more
        while drafts:
            head = read_head(store)
            kept = {head.version, *published(store, range(min(drafts.values()), head.writes))}
            if delete(store, head, [version_path(version) for version in drafts if version not in kept]):
                return


def _encoded(manifest: Manifest) -> tuple[Manifest, bytes]:
    data = encode_manifest(manifest)
    return decode_manifest(data, "The new version"), data
