"""`ttsstream prune`: delete old versions of a dataset, and the files that only they use."""

from typing import Annotated

from typer import Argument, Option

from ttsstream.cli.console import AsJson, SingleWriter, Url, show_report, size
from ttsstream.errors import SettingsError


def prune(
    url: Url,
    versions: Annotated[
        list[str] | None,
        Argument(metavar="[VERSION]...", help="The versions to delete. Without any, all are listed, the oldest first."),
    ] = None,
    *,
    keep: Annotated[
        int | None,
        Option(
            min=1, metavar="N", help="Keep the newest N versions, and delete every file of ours that they do not use."
        ),
    ] = None,
    unused: Annotated[bool, Option("--unused", help="Also delete shards and tables that no version names.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be deleted.")] = False,
    single_writer: SingleWriter = False,
    as_json: AsJson = False,
) -> None:
    """Delete versions that no job uses any more, and the files that only they use.

    It refuses the latest, cannot know which versions jobs still need, and never deletes a file that is not named like
    ours. It needs the right to write under history/.

    While work/ holds an unfinished conversion, --unused refuses, and --keep leaves the files that no version names.
    Both can still take a shard that a conversion has only just stored, which then fails and says so.
    """
    from ttsstream.data import commit
    from ttsstream.storage.store import Storage, Store

    if versions and keep:
        raise SettingsError("--keep chooses the versions to delete. Give it, or name versions, but not both.")
    store = Store(url, Storage(single_writer=True) if single_writer else None)
    pruning = commit.prune(store, versions or (), keep=keep, unused=unused, dry_run=dry_run)
    freed = sum(pruning.files.values())
    report = {
        "versions": pruning.versions,
        "files": list(pruning.files),
        "bytes": freed,
        "dry_run": dry_run,
        "latest": pruning.latest,
        "remaining": list(pruning.remaining),
        "not_in_history": pruning.not_in_history,
    }
    lines = ["The versions:"]
    if versions or keep or unused:
        verb = "Would delete" if dry_run else "Deleted"
        amount = f"{len(pruning.versions):,} versions and {len(pruning.files):,} files, {size(freed)}"
        lines = [f"{verb} {amount}. These versions remain:"]
    for version, manifest in pruning.remaining.items():
        facts = [f"{manifest.utterances:,} utterances"]
        if earlier := manifest.provenance.get("updates"):
            facts.append(f"an update of {earlier}")
        if version == pruning.latest:
            facts.append("the latest")
        if version in pruning.not_in_history:
            facts.append("not in the history")
        lines.append(f"  {version}  {', '.join(facts)}")
    if pruning.spares_unfinished_work:
        lines.append("The files of an unfinished job stay. Finish it, or delete the folder work/, and prune again.")
    show_report(report, lines, as_json)
