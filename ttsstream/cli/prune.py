"""`ttsstream prune`: delete old versions of a dataset, and the files that only they use."""

import re
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ttsstream.cli.console import AsJson, Url, show, show_json, size
from ttsstream.errors import SettingsError, suggest

if TYPE_CHECKING:
    from ttsstream.format.manifest import Manifest

# Only a file with such a name is ever deleted, whatever a manifest says.
OURS = re.compile(r"shards/\d{6,}-[0-9a-f]{16}\.tar|(index|catalog)-[0-9a-f]{16}\.parquet|lexicon-[0-9a-f]{16}\.gz")


def prune(
    url: Url,
    versions: Annotated[
        list[str] | None, Argument(metavar="[VERSION]...", help="Those to delete. Without any, all are listed.")
    ] = None,
    *,
    unused: Annotated[bool, Option("--unused", help="Also delete shards and tables that no version names.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be deleted.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete versions that no job uses any more, and the files that only they use."""
    from ttsstream.datasets.packed import PackedDataset
    from ttsstream.format.manifest import VERSION_PATTERN, version_path
    from ttsstream.storage.store import Store

    store, named = Store(url), list(dict.fromkeys(versions or ()))
    latest = PackedDataset.open(store).manifest
    stored = [
        m[1] for name in store.sizes("versions") if (m := re.fullmatch(version_path(f"({VERSION_PATTERN})"), name))
    ]
    for version in named:
        if version == latest.version:
            raise SettingsError(f"{version} is the latest version of {url}. Name only older ones.")
        if version not in stored:
            raise SettingsError(f"{url} has no version {version!r}. {suggest(version, stored)}")
    if unused and store.sizes("work"):
        raise SettingsError(
            f"A conversion to {url} is running or unfinished, and --unused would delete its shards. "
            "Finish it, or delete the folder work/ there to give it up."
        )
    manifests = {version: PackedDataset.open(store, version).manifest for version in sorted(stored)} | {
        latest.version: latest
    }
    sizes = {name.lstrip("/"): count for folder in ("", "shards") for name, count in store.sizes(folder).items()}
    kept = {name for version, manifest in manifests.items() if version not in named for name in _files(manifest)}
    candidates = sizes.keys() if unused else {name for version in named for name in _files(manifests[version])}
    doomed = sorted(name for name in candidates - kept if OURS.fullmatch(name) and name in sizes)
    if not dry_run:
        for name in [*map(version_path, named), *doomed]:  # a version goes first, so none is ever left in part
            store.remove(name)

    report: dict[str, Any] = {"versions": named, "files": doomed, "bytes": sum(sizes[name] for name in doomed)}
    left = {version: manifest for version, manifest in manifests.items() if version not in named}
    report |= {"dry_run": dry_run, "latest": latest.version, "remaining": list(left)}
    if as_json:
        return show_json(report)
    verb = "Would delete" if dry_run else "Deleted"
    deleted = f"{verb} {len(named):,} versions and {len(doomed):,} files, {size(report['bytes'])}"
    lines = [f"{deleted}. These versions remain:" if named or unused else "The versions:"]
    for version, manifest in left.items():
        count, updates = sum(a.utterances for a in manifest.totals.splits.values()), manifest.provenance.get("updates")
        lines.append(
            f"  {version}  {count:,} utterances"
            + f", an update of {updates}" * bool(updates)
            + ", the latest" * (manifest is latest)
        )
    return show(lines)


def _files(manifest: "Manifest") -> list[str]:
    return [file.name for file in (*manifest.shards, manifest.index, manifest.catalog, manifest.lexicon) if file]
