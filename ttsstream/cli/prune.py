"""`ttsstream prune`: delete old versions of a dataset, and the files that only they use."""

from typing import Annotated

from typer import Argument, Option

from ttsstream.cli.console import AsJson, SingleWriter, show_report, size
from ttsstream.errors import SettingsError, counted

DELETING = "What to delete"


def prune(
    url: Annotated[
        str, Argument(metavar="URL", help="The dataset to prune. Give a folder, or a URL such as s3://bucket/name.")
    ],
    versions: Annotated[
        list[str] | None,
        Argument(
            metavar="[VERSION]...",
            help="The versions to delete. Without a version, --keep or --unused, the command only lists the "
            "versions, from the oldest to the newest.",
        ),
    ] = None,
    *,
    keep: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            rich_help_panel=DELETING,
            help="Keep the newest N versions, and delete the others. This also deletes every file of the dataset "
            "that the kept versions do not use.",
        ),
    ] = None,
    unused: Annotated[
        bool,
        Option(
            "--unused",
            rich_help_panel=DELETING,
            help="Delete the shards and tables that belong to no version, such as those of a failed run. "
            "--keep does that too, so you need this option only without --keep.",
        ),
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", rich_help_panel=DELETING, help="Show what would be deleted, and delete nothing.")
    ] = False,
    single_writer: SingleWriter = False,
    as_json: AsJson = False,
) -> None:
    """Delete old versions of a dataset to free their space.

    Examples:
        # List the versions.
        ttsstream prune data/multi
        # Delete all versions but the latest.
        ttsstream prune data/multi --keep 1

    The command cannot know which versions your training jobs still read, so check that first. It refuses to delete the
    latest version. It keeps every file that a remaining version uses, and every file whose name is not of a kind that
    ttsstream writes. It needs permission to write to the dataset's history/ folder.

    An unfinished conversion keeps its state in the dataset's work/ folder. While there is one, --unused stops with an
    error, and --keep leaves the files that belong to no version. Even so, do not prune while a conversion is running.
    A shard that the conversion has only just stored could be deleted, and the conversion would then fail and say why.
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
    lines = ["Versions, from the oldest to the newest:"]
    if versions or keep or unused:
        verb = "Would delete" if dry_run else "Deleted"
        amount = f"{counted(len(pruning.versions), 'version')} and {counted(len(pruning.files), 'file')}, {size(freed)}"
        remaining = "This version remains" if len(pruning.remaining) == 1 else "These versions remain"
        lines = [f"{verb} {amount}. {remaining}:"]
    for version, manifest in pruning.remaining.items():
        facts = [counted(manifest.utterances, "utterance")]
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
