"""`ttsstream verify`: every byte of a dataset against its manifest and its index."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from ttsstream.cli.console import AsJson, Urls, Version, progress, show_report, size, urls_in
from ttsstream.errors import DataError, MissingFileError, counted

if TYPE_CHECKING:
    from ttsstream.data.snapshot import Snapshot
    from ttsstream.format.records import Index
    from ttsstream.storage.verify import ShardReport


def verify(
    urls: Urls,
    *,
    workers: Annotated[int, Option(min=1, max=256, metavar="N", help="Read N shards at the same time, up to 256.")] = 8,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Read a whole dataset, and report every damaged file or sample.

    Examples:
        # Check a dataset after you have copied it.
        ttsstream verify data/multi
        # Read more shards at a time, and print the result as JSON.
        ttsstream verify data/multi --workers 32 --json

    Each shard must have the size and the SHA-256 that the manifest records. Each sample must have the checksum and the
    length that the index records, and its audio must decode. The command also checks the catalog, the lexicon if there
    is one, and the version's own manifest.

    Data that arrives damaged is read again, so the report names only damage in the store itself. The exit code is 1 if
    anything is damaged.
    """
    from ttsstream.data.open import open_dataset
    from ttsstream.storage.store import Storage

    reports = list(map(_report, open_dataset(urls_in(urls), Storage(connections=workers), version).members))
    ok = all(report["ok"] for report in reports)
    whole = reports[0] if len(reports) == 1 else {"ok": ok, "datasets": reports}
    show_report(whole, (line for report in reports for line in _lines(report)), as_json)
    if not ok:
        raise Exit(1)


def _report(source: "Snapshot") -> dict[str, Any]:
    """Check one dataset, and return what `--json` prints."""
    from ttsstream.data.mix import Mix

    manifest, index, sidecars = source.manifest, source.index(), dict[str, "Index"]()
    other_files = dict(_check_other_files(source, index, sidecars))
    findings = _check_shards(source, [index, *sidecars.values()])
    bad = [(idx, name, cause) for name, found in findings for idx, cause in found.bad_samples.items()]
    problems = [*other_files.items(), *((name, found.problem) for name, found in findings if found.problem)]
    return {
        "url": source.store.url,
        "version": manifest.version,
        "ok": not problems and not bad,
        "shards": len(source.shards),
        "sidecar_shards": len(source.shards) - len(manifest.shards),  # how many of those hold derived columns
        "samples": len(index),
        "bytes": sum(shard.bytes for shard in source.shards),
        "bad_files": [{"name": name, "cause": cause} for name, cause in problems],
        "bad_samples": [
            entry | {"shard": name, "cause": cause}
            for entry, (_, name, cause) in zip(Mix([source]).names_of([idx for idx, _, _ in bad]), bad, strict=True)
        ],
    }


def _check_shards(source: "Snapshot", indexes: list["Index"]) -> list[tuple[str, "ShardReport"]]:
    """Read all shards, and return what was found in each, with its name, or its URL if it is not ours."""
    import numpy as np

    from ttsstream.storage.threads import Threads
    from ttsstream.storage.verify import ShardCheck

    parts = [part for index in indexes for part in np.split(index, np.flatnonzero(np.diff(index["shard"])) + 1)]
    records, jobs = {int(part["shard"][0]): part for part in parts}, []
    connections = source.store.backend.connections
    with progress("Verifying", sum(map(len, indexes)), "samples") as advance, Threads(connections) as threads:
        for number, (file, shard) in enumerate(zip(source.files, source.shards, strict=True)):
            check = ShardCheck(file, shard, records.get(number, indexes[0][:0]), source.decode, threads.stopped)
            jobs.append((shard.name if shard.source is None else file.url, threads.submit(check.run, advance)))
        return [(name, job.result()) for name, job in jobs]


def _check_other_files(source: "Snapshot", index: "Index", sidecars: dict[str, "Index"]) -> Iterator[tuple[str, str]]:
    """Yield each bad file's name and what is wrong with it. `sidecars` gets the records of those that are sound."""
    import numpy as np

    from ttsstream.data.open import read_manifest
    from ttsstream.format.manifest import version_path

    manifest = source.manifest

    def check_catalog() -> None:
        if not np.array_equal(np.sort(source.catalog("idx", "key")["idx"].to_numpy()), np.sort(index["idx"])):
            raise DataError("it does not list the same utterances as the index")

    def check_column(name: str) -> None:
        fields = source.column_index(name)
        if manifest.columns[name].shards:
            sidecars[name] = source.sidecar_records(name, fields)

    checks: dict[str, Callable[[], object]] = {
        manifest.catalog.name: check_catalog,
        version_path(manifest.version): lambda: read_manifest(source.store, manifest.version),  # a resume needs it
    }
    if manifest.lexicon:
        checks[manifest.lexicon.name] = lambda: source.lexicon
    for name, column in manifest.columns.items():
        if column.index:
            checks[column.index.name] = partial(check_column, name)
    for name, check in checks.items():
        if _find_fault(check):
            source.store.wait_until_up(manifest.index.name)  # a store that is down can seem to have lost any file
            if fault := _find_fault(check):
                yield name, fault.removeprefix(source.store.url_of(name)).lstrip(": ")


def _find_fault(check: Callable[[], object]) -> str | None:
    try:
        check()
    except MissingFileError:
        return "it is missing"
    except DataError as error:
        return str(error)
    return None


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield from ("bad file    {name}: {cause}".format_map(entry) for entry in report["bad_files"])
    yield from ("bad sample  {key} (from {audio}) in {shard}: {cause}".format_map(e) for e in report["bad_samples"])
    shards = counted(report["shards"] - report["sidecar_shards"], "shard")
    if report["sidecar_shards"]:
        shards += f" and {counted(report['sidecar_shards'], 'sidecar shard')}"
    amount = f"{shards}, {counted(report['samples'], 'sample')}, {size(report['bytes'])}"
    yield f"{report['url']}, version {report['version']}: {amount}"
    if report["ok"]:
        yield "Nothing is damaged."
    else:
        yield (
            f"Bad files: {len(report['bad_files']):,}. Bad samples: {len(report['bad_samples']):,}. Restore the files "
            "from a copy, convert the corpus again, or leave the samples out with select.exclude_keys."
        )
