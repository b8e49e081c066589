"""`--in-place`: which tars a job reads, and what an update makes of those that the dataset knows."""

import os
import shlex
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ttsstream.cli.console import duration, progress, size
from ttsstream.errors import SettingsError, some
from ttsstream.format.manifest import Tables, TarRoot
from ttsstream.format.sample import checksum
from ttsstream.writing import MIRRORS_VARIABLE, PAD, PRUNABLE_NAME, REMOTE, Head, Snapshot, Store, without_secrets
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.places import read_range
from ttsstream_shard.corpus.rejections import Rejection, check_strict, listed
from ttsstream_shard.corpus.rows import Notes, note, storable
from ttsstream_shard.corpus.speakers import unnamed_folders
from ttsstream_shard.corpus.spec import Labels
from ttsstream_shard.corpus.stored import contents_of
from ttsstream_shard.formats.base import Context
from ttsstream_shard.formats.table import source_for
from ttsstream_shard.formats.tars import Tars, columns_of, reading_tar, size_and_stamp
from ttsstream_shard.gather import Corpus
from ttsstream_shard.pack.indexing import COMPRESSED, Reading, Tar, index_tar
from ttsstream_shard.pack.plan import Request, Start
from ttsstream_shard.pack.work import Work
from ttsstream_shard.rows import RowSpool
from ttsstream_shard.update import Changes, only_label, removed_by
from ttsstream_shard.versions.job import contents_in, summary_in
from ttsstream_shard.versions.settling import UnnamedFolders
from ttsstream_shard.workers import in_order

TRIED = 64  # samples, to find the commonest rate or to time a dry run
NO_TABLES: dict[str, Any] = {name: {} for name in ("speakers", "emotions", "languages", "corpora", "speaker_emotions")}


class Indexing(Work[Tar]):
    def __init__(
        self, request: Request, start: Start, store: Store, head: Head, scratch: Path, say: Callable[[str], None]
    ) -> None:
        base, corpus, changes = start.base, Corpus(RowSpool(scratch)), Changes()
        old = contents_of(base)[0] if base else None
        self._store, self._scratch, self._shares = store, scratch, start.shares
        sources = list(base.stored.sources if base else ())
        tars = _tars(start, sources, old, corpus, scratch, say)
        home = store.url_of("") if "://" in store.url else os.path.join(os.path.realpath(store.url), "")
        for tar in tars:
            if PRUNABLE_NAME.fullmatch((tar.url if "://" in tar.url else os.path.realpath(tar.url)).removeprefix(home)):
                raise SettingsError(
                    f"{tar.url} is named like a shard of --out, which prune would delete. Give another --out."
                )
        moved: list[tuple[int, int, str]] = []
        if base and old:
            corpus.listed = base.stored.totals.rows
            tars, moved = _updated(request, base, old, tars, sources, changes, corpus.notes, say)
        if not store.is_local and (local := [each.root for each in sources if not REMOTE.match(each.root)]):
            mirror = shlex.quote(f"{local[0]}=PLACE")
            say(f"warning: a remote dataset reads no local file unasked, so set {MIRRORS_VARIABLE}={mirror}")
        tried = (
            row
            for tar in tars[:: len(tars) // 4 or 1]
            for row in islice(Reading(tar, start.resources, {}).rows(), TRIED)
        )
        start.settle_rate((row[0].place.sample_rate for row in tried if not isinstance(row, Rejection)), say)
        first = len(base.stored.shards) if base else 0
        self.resources, self.shards = start.resources, dict(enumerate(tars, first))
        no_tables = Tables(**NO_TABLES, speaker_stride=0, symbols=start.resources.symbols or (PAD,))
        self.job = start.job(
            head,
            corpus,
            changes,
            ([tar.source, tar.name, tar.labels.spec.model_dump(exclude={"path"}), tar.labels.corpus] for tar in tars),
            recipe=start.resources.recipe,
            tables=base.manifest.tables if base else no_tables,
            given=None,
            shards=tuple(self.shards),
            sources=tuple(sources),
            moved=tuple(moved),
            has_named_corpora=all(tar.labels.identity.is_named for tar in tars),
            made_up_speakers=tuple(base.stored.made_up_speakers) if base else (),
        )

    def stamp(self, shard: Tar) -> str:
        return shard.stamp

    def make(self, pool: Executor, workers: int, strict: bool) -> Generator[bytes, None, None]:
        arguments, folders = (self.resources, self._shares, self._store, self._scratch), UnnamedFolders()
        tasks = (pool.submit(index_tar, self.job.id, number, tar, *arguments) for number, tar in self.shards.items())
        with progress("Indexing", len(self.shards), "tars") as advance:
            for receipt in in_order(tasks, 2 * workers - 2):
                summary = summary_in(receipt)
                folders.add(summary)  # now, and not only after all the other tars
                check_strict(summary.rejections, strict)
                contents = contents_in(receipt)
                self.converted += float((contents["own_samples"].to_numpy() / contents["sample_rate"].to_numpy()).sum())
                advance(1)
                yield receipt

    def dry_run(self, workers: int, strict: bool, max_rejected: float) -> Iterator[str]:
        total = sum(tar.size for tar in self.shards.values())
        lines = ["Dry run: nothing was written.", f"  tars        {len(self.shards):,}, {size(total)}"]
        for tar in islice(self.shards.values(), 1):
            reading, started = Reading(tar, self.resources, self._shares), time.perf_counter()
            results = list(islice(reading.samples(), TRIED))
            scale, rejections = total / max(reading.reached, 1), [r for r in results if isinstance(r, Rejection)]
            check_strict(rejections, strict)
            if len(reading.unnamed) > 1:
                raise unnamed_folders(reading.unnamed)
            seconds = (time.perf_counter() - started) * scale / min(workers, len(self.shards))
            lines += [f"  samples     about {len(results) * scale:,.0f}, by the first {len(results)}, of which:"]
            lines += [*listed(rejections), f"  time        about {duration(seconds)} with --workers {workers}"]
        return iter(lines)


def _tars(
    start: Start,
    sources: list[TarRoot],
    old: pa.Table | None,
    corpus: Corpus,
    scratch: Path,
    say: Callable[[str], None],
) -> list[Tar]:
    """Return each listed tar once. `sources` gets their roots, and `corpus` their provenance."""
    specs, tars = [source.spec for source in start.inputs.sources] + start.held_out, dict[str, Tar]()
    first, earlier = None, sources[-1] if sources else None
    for spec in specs:
        if earlier:  # an update goes on as the dataset began
            inherited: dict[str, Any] = {"text_field": earlier.text_field, "columns": ",".join(earlier.columns) or None}
            inherited |= {"phonemized": earlier.phonemized}
            spec = spec.model_copy(update={k: v for k, v in inherited.items() if getattr(spec, k) is None})
        kind = source_for(spec)
        if not isinstance(kind, Tars) or spec.cut or spec.features or spec.audio_cache:
            raise SettingsError(
                f"{spec.path}: --in-place takes whole clips from WebDataset shards, such as 'tars/*.tar', and holds "
                "out other shards or a fraction. Leave it out to copy the audio, and mix the datasets at load."
            )
        listing = kind.read(Context(scratch, part_of=first if spec.split != "train" else None))
        first, labels = first or listing, _continued(listing.labels, old)
        say(f"Reading {without_secrets(spec.path)}: {listing.reading}")
        name = storable(os.path.basename(without_secrets(spec.path)))
        corpus.sources.append({"list": name, "sha256": kind.fingerprint(), "split": spec.split})
        urls = list(map(_readable, kind.urls))
        root = "/".join(os.path.commonprefix([url.split("/")[:-1] for url in urls])) or "/"  # noqa: RUF071
        source = TarRoot(
            root=without_secrets(root),
            text_field=spec.text_field,
            columns=columns_of(spec),
            phonemized=bool(spec.phonemized),
        )
        if sources and set(source.columns) != set(sources[0].columns):
            raise SettingsError(
                f"{spec.path} would have the columns {some(source.columns) or 'none'}, and the other tars "
                f"{some(sources[0].columns) or 'none'}. Give all the same ones, with --columns."
            )
        sources += [source] * (source not in sources)
        with ThreadPoolExecutor(16) as pool:
            for url, facts in zip(urls, pool.map(_size_and_stamp, urls), strict=True):
                tars[url] = Tar(root, url.removeprefix(root).lstrip("/"), sources.index(source), *facts, labels)
    return list(tars.values())


def _readable(url: str) -> str:
    if not url.lower().endswith(".tar"):
        raise SettingsError(f"{url} {COMPRESSED}")
    url = url if "://" in url else os.path.abspath(os.path.expanduser(url))
    if ("://" in url and not REMOTE.match(url)) or storable(url) != url or ".." in url.split("/") or "\\" in url:
        raise SettingsError(f"A dataset cannot point to {url}. Give a plain path or URL, or leave --in-place out.")
    return url


def _size_and_stamp(url: str) -> tuple[int, str]:
    with reading_tar(url):
        return size_and_stamp(url)


def _continued(labels: Labels, old: pa.Table | None) -> Labels:
    """New rows of a corpus that has one speaker or one language get it, if they name none."""
    if not old:
        return labels
    only = {name: only_label(old, name).get(labels.corpus) for name in ("speaker", "language")}
    spec = labels.spec.model_copy(update={name: getattr(labels.spec, name) or own for name, own in only.items()})
    return Labels(spec, labels.corpus, part_of=labels)


def _updated(
    request: Request,
    base: Snapshot,
    old: pa.Table,
    tars: list[Tar],
    sources: list[TarRoot],
    changes: Changes,
    notes: Notes,
    say: Callable[[str], None],
) -> tuple[list[Tar], list[tuple[int, int, str]]]:
    """Return the tars to read and those that have moved, and put what goes into `changes`."""
    urls = [f"{sources[shard.source or 0].root.rstrip('/')}/{shard.name}" for shard in base.stored.shards]
    removed = {url: set(clips) for url, clips in base.stored.provenance.get("removed", {}).items()}
    if request.remove:
        changes.removals, changes.removed, _ = removed_by(Lines(request.remove), base, old, request.flags["corpus"], [])
        for entry in old.select(["shard", "audio"]).filter(np.isin(old["idx"], changes.removed)).to_pylist():
            removed.setdefault(urls[entry["shard"]], set()).add(entry["audio"])
    wanted, changed, moved = [], [], []
    for tar, number in _known(tars, urls, base):
        url = without_secrets(tar.url)
        if number is None or tar.size != base.stored.shards[number].bytes:
            wanted.append(replace(tar, removed=frozenset(removed.get(url, ()))))
            changed += [] if number is None else [number]
        elif url != urls[number]:
            source = sources[base.stored.shards[number].source or 0].model_copy(
                update={"root": sources[tar.source].root}
            )
            sources += [source] * (source not in sources)
            moved.append((number, sources.index(source), tar.name))
            removed[url] = removed.pop(urls[number], set())
        elif tar.labels.spec.split != "train":
            note(notes, f"tars listed for {tar.labels.spec.split} are known, and their rows keep their splits", url)
    changes.removed = sorted({*changes.removed, *old["idx"].filter(np.isin(old["shard"], changed)).to_pylist()})
    if remembered := {url: sorted(clips) for url, clips in sorted(removed.items()) if clips}:
        changes.provenance["removed"] = remembered
    say(f"{len(wanted) - len(changed):,} tars are new, {len(changed):,} changed, {len(moved):,} moved")
    return wanted, moved


def _known(tars: Sequence[Tar], urls: list[str], base: Snapshot) -> Iterator[tuple[Tar, int | None]]:
    """Yield each with its number in the dataset, whose tars lie at `urls`, but no copy of one that is listed too.

    A tar in a known place is not read. One of a known name and size elsewhere is known if two of its samples are.
    """
    by_url, by_name = {url: number for number, url in enumerate(urls)}, dict[tuple[str, int], list[int]]()
    for number, shard in enumerate(base.stored.shards):
        by_name.setdefault((os.path.basename(shard.name), shard.bytes), []).append(number)
    index, taken = base.index(), {by_url.get(without_secrets(tar.url)) for tar in tars} - {None}
    bounds = np.searchsorted(index["shard"], np.arange(len(urls) + 1))

    def holds(tar: Tar, number: int) -> bool:
        places = index[[bounds[number], bounds[number + 1] - 1]][["offset", "size", "checksum"]].tolist()
        return all(checksum(read_range(tar.url, at, at + count)) == digest for at, count, digest in places)

    for tar in tars:
        if (known := by_url.get(without_secrets(tar.url))) is None:
            known = next((n for n in by_name.get((os.path.basename(tar.name), tar.size), ()) if holds(tar, n)), None)
            if known in taken:
                continue
            taken |= {known} - {None}
        yield tar, known
