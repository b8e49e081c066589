"""`ttsstream verify`: every byte of a dataset against its manifest and its index."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from ttsstream.cli.console import AsJson, Url, Version, progress, show, show_json, size
from ttsstream.errors import DataError, MissingFileError

if TYPE_CHECKING:
    from ttsstream.datasets.packed import PackedDataset
    from ttsstream.format.columns import Index
    from ttsstream.storage.verify import Findings


def verify(
    url: Url,
    *,
    workers: Annotated[int, Option(min=1, max=256, metavar="N", help="Shards that are read at a time.")] = 8,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Read every shard, check it against the manifest and the index, and name each bad sample."""
    from ttsstream.datasets.packed import PackedDataset
    from ttsstream.storage.store import Storage, Store

    source = PackedDataset.open(Store(url, Storage(connections=workers)), version)
    manifest, index = source.manifest, source.index()
    other_files = dict(_check_other_files(source, index))
    findings = dict(zip((shard.name for shard in manifest.shards), _check_shards(source, index), strict=True))
    bad = {idx: (name, cause) for name, found in findings.items() for idx, cause in found.bad_samples.items()}
    problems = other_files | {name: found.problem for name, found in findings.items() if found.problem}
    report = {
        "url": source.store.url,
        "version": manifest.version,
        "ok": not problems and not bad,
        "shards": len(manifest.shards),
        "samples": len(index),
        "bytes": sum(shard.bytes for shard in manifest.shards),
        "bad_files": [{"name": name, "cause": cause} for name, cause in problems.items()],
        "bad_samples": [
            entry | {"shard": name, "cause": cause}
            for entry, (name, cause) in zip(source.names_of(list(bad)), bad.values(), strict=True)
        ],
    }
    if as_json:
        show_json(report)
    else:
        show(_lines(report))
    if not report["ok"]:
        raise Exit(1)


def _check_shards(source: "PackedDataset", index: "Index") -> list["Findings"]:
    import numpy as np

    from ttsstream.storage.threads import Threads
    from ttsstream.storage.verify import verify_shard

    store, manifest = source.store, source.manifest
    by_shard = np.split(index, np.searchsorted(index["shard"], np.arange(1, len(manifest.shards))))
    with progress("Verifying", len(index), "samples") as advance, Threads(store.backend.connections) as threads:
        jobs = [
            threads.submit(verify_shard, source.shards, manifest, number, records, threads.stopped, advance)
            for number, records in enumerate(by_shard)
        ]
        return [job.result() for job in jobs]


def _check_other_files(source: "PackedDataset", index: "Index") -> Iterator[tuple[str, str]]:
    """Yield each bad file's name and what is wrong with it."""
    import numpy as np

    from ttsstream.datasets.packed import PackedDataset
    from ttsstream.format.manifest import version_path

    manifest = source.manifest

    def check_catalog() -> None:
        if not np.array_equal(np.sort(source.catalog("idx", "key")["idx"].to_numpy()), np.sort(index["idx"])):
            raise DataError("it does not list the same utterances as the index")

    checks: dict[str, Callable[[], object]] = {
        manifest.catalog.name: check_catalog,
        version_path(manifest.version): lambda: PackedDataset.open(source.store, manifest.version),  # a resume needs it
    }
    if manifest.lexicon:
        checks[manifest.lexicon.name] = source.lexicon
    for name, check in checks.items():
        try:
            check()
        except MissingFileError:
            yield name, "it is missing"
        except DataError as error:
            yield name, str(error).removeprefix(source.store.url_of(name)).lstrip(": ")


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield from ("bad file    {name}: {cause}".format_map(entry) for entry in report["bad_files"])
    yield from ("bad sample  {key} (from {audio}) in {shard}: {cause}".format_map(e) for e in report["bad_samples"])
    yield "{url}, version {version}: {shards:,} shards, {samples:,} samples, ".format_map(report) + size(
        report["bytes"]
    )
    if report["ok"]:
        yield "All are sound."
    else:
        yield (
            f"Bad files: {len(report['bad_files']):,}. Bad samples: {len(report['bad_samples']):,}. Restore the files "
            "from a copy, convert the corpus again, or leave the samples out with select.exclude_keys."
        )
