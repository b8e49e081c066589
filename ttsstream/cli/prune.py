"""`ttsstream prune`: delete old versions of a dataset, and the files that only they use."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ttsstream.cli.console import AsJson, SingleWriter, Url, show, show_json, size
from ttsstream.errors import MissingFileError, SettingsError, suggest

if TYPE_CHECKING:
    from ttsstream.format.manifest import Manifest
    from ttsstream.storage.store import Store

HASH = r"[0-9a-f]{16}(-r\d+)?"
# Only a file with such a name is ever deleted, whatever a manifest says.
TABLES = "index|catalog|speakers|speaker-emotions|given|side|sums"
OURS = re.compile(
    rf"(shards/|sides/[a-z0-9_]+(-\d+)?-)\d{{6,}}-{HASH}\.tar|({TABLES})-{HASH}\.parquet|lexicon-{HASH}\.gz"
)


def prune(
    url: Url,
    versions: Annotated[
        list[str] | None, Argument(metavar="[VERSION]...", help="Those to delete. Without any, all are listed.")
    ] = None,
    *,
    unused: Annotated[bool, Option("--unused", help="Also delete shards and tables that no version names.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be deleted.")] = False,
    single_writer: SingleWriter = False,
    as_json: AsJson = False,
) -> None:
    """Delete versions that no job uses any more, and the files that only they use.

    It refuses the latest, cannot know which versions jobs still need, and never deletes a file that is not named like
    ours. It needs the right to write under history/. --unused refuses while work/ holds an unfinished conversion; it
    can still take a shard that has no receipt yet, and that conversion then fails and says so.
    """
    from ttsstream.data.history import delete, read_head, update_copy
    from ttsstream.data.latest import published
    from ttsstream.format.manifest import version_path
    from ttsstream.storage.store import Storage, Store

    store = Store(url, Storage(single_writer=True) if single_writer else None)
    named = list(dict.fromkeys(versions or ()))
    changes = bool(named or unused) and not dry_run
    while True:
        head = update_copy(store) if changes else read_head(store)
        latest, left, doomed = _plan(store, head.version, named, unused)
        # The versions go first, so that none is ever left in part.
        if not changes or delete(store, head, [*map(version_path, named), *doomed]):
            break

    known = {latest, *published(store, range(head.writes))}
    report: dict[str, Any] = {"versions": named, "files": list(doomed), "bytes": sum(doomed.values())}
    report |= {"dry_run": dry_run, "latest": latest, "remaining": list(left)}
    report["not_in_history"] = [version for version in left if version not in known]
    if as_json:
        return show_json(report)
    verb = "Would delete" if dry_run else "Deleted"
    deleted = f"{verb} {len(named):,} versions and {len(doomed):,} files, {size(report['bytes'])}"
    lines = [f"{deleted}. These versions remain:" if named or unused else "The versions:"]
    for version, manifest in left.items():
        count, updates = manifest.utterances, manifest.provenance.get("updates")
        lines.append(
            f"  {version}  {count:,} utterances"
            + f", an update of {updates}" * bool(updates)
            + ", the latest" * (version == latest)
            + ", not in the history" * (version not in known)
        )
    return show(lines)


def _plan(
    store: "Store", latest: str | None, named: list[str], unused: bool
) -> tuple[str, dict[str, "Manifest"], dict[str, int]]:
    """Return the latest version, the manifests that stay, and the bytes of each file that goes."""
    from ttsstream.data.history import file_sizes
    from ttsstream.data.table import open_snapshot
    from ttsstream.format.manifest import VERSION_PATTERN, version_path

    manifests = {}
    for name in sorted(store.sizes("versions")):
        with suppress(MissingFileError):  # another prune has just deleted it
            if match := re.fullmatch(version_path(f"({VERSION_PATTERN})"), name):
                manifests[match[1]] = open_snapshot(store, match[1]).stored
    if not latest or latest not in manifests:  # manifest.json has it alone, or opening that says what is wrong
        manifest = open_snapshot(store).stored
        latest, manifests[manifest.version] = manifest.version, manifest
    for version in named:
        if version == latest:
            raise SettingsError(f"{version} is the latest version of {store.url}. Name only older ones.")
        if version not in manifests:
            raise SettingsError(f"{store.url} has no version {version!r}. {suggest(version, manifests)}")
    sizes = file_sizes(store)
    if unused and store.sizes("work"):
        raise SettingsError(
            f"A conversion to {store.url} is running or unfinished, and --unused would delete its shards. "
            "Finish it, or delete the folder work/ there to give it up."
        )
    left = {version: manifest for version, manifest in manifests.items() if version not in named}
    kept = {file.name for manifest in left.values() for file in manifest.files()}
    candidates = sizes.keys() if unused else {file.name for version in named for file in manifests[version].files()}
    doomed = filter(OURS.fullmatch, sorted((candidates - kept) & sizes.keys()))
    return latest, left, {name: sizes[name] for name in doomed}
