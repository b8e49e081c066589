"""The job that indexes somebody's tars in place: which tars it reads, and what an update makes of the known ones."""

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ttsstream.cli.console import duration, progress, say, size
from ttsstream.errors import SettingsError, counted, some
from ttsstream.format.fields import FieldMap
from ttsstream.format.manifest import Tables, TarRoot
from ttsstream.format.records import LABELS
from ttsstream.format.sample import checksum
from ttsstream.format.tables import AUDIO_HASH
from ttsstream.writing import MIRRORS_VARIABLE, PAD, PRUNABLE_NAME, REMOTE, Snapshot, Store, without_secrets
from ttsstream_shard.build.checked_tars import has_content, hash_tar_state, read_checked_tars
from ttsstream_shard.build.conversion import PlannedConversion
from ttsstream_shard.build.correct_in_place import correct_rows, plan_corrections
from ttsstream_shard.build.corrected_texts import take_corrections
from ttsstream_shard.build.index_tar import COMPRESSED, Tar, TarReader, index_tar
from ttsstream_shard.build.record import TarFacts
from ttsstream_shard.build.resolve_tars import UnnamedFolders
from ttsstream_shard.build.results import Task, TaskResult
from ttsstream_shard.build.settings import ConversionSettings
from ttsstream_shard.corpus.containers import TAR, container_named
from ttsstream_shard.corpus.filesystem import read_range, store_url_of
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.rejections import Rejection, check_strict, listed
from ttsstream_shard.corpus.rows import Notes, storable
from ttsstream_shard.corpus.speakers import unnamed_folders
from ttsstream_shard.corpus.spec import Labels, Listing, Spec
from ttsstream_shard.formats.base import SourceContext
from ttsstream_shard.formats.registry import sources_for
from ttsstream_shard.formats.tars import Tars, read_size_and_stamp
from ttsstream_shard.gather import ClipList, Corpus, describe_source
from ttsstream_shard.removals import Removals, forget_removals
from ttsstream_shard.rows import RowSpool, iterate_rows, split_by_shard
from ttsstream_shard.update import Changes, Update
from ttsstream_shard.workers import in_order

SAMPLES_TRIED = 64  # of a tar, to find the commonest rate or to time a dry run
THREADS = 16
KNOWN_FIELDS = ("idx", "key", "namesake", "audio", "text", "split", *LABELS, "checksum", AUDIO_HASH)  # for `Tar.known`


class IndexJob(PlannedConversion):
    """Has a task for each tar that is new or has changed, and tasks for the corrected rows of the other tars.

    Its rows are known only once the tasks have run.
    """

    def __init__(self, settings: ConversionSettings) -> None:
        base, corpus = settings.base, Corpus(RowSpool(settings.scratch))
        sources = list(base.stored.sources) if base else []
        tars = _list_tars(settings, sources, corpus)
        _check_not_prunable(tars, settings.store)
        if base:
            corpus.listed = base.stored.totals.rows
            update = TarUpdate(base, corpus.notes, sources, settings.scratch)
            tars = update.select_tars(tars, corpus, settings)
            corrected = plan_corrections(update)
            changes, checked_tars = update.changes, update.checked_tars
            self._removals = Removals([] if settings.request.restore else changes.removals)
        else:
            self._removals = settings.overwritten_removals()
            changes, checked_tars = Changes(removals=list(self._removals.record)), []
            corrected = []
        _warn_of_local_tars(sources, settings.store)
        settings.choose_sample_rate(self._read_sample_rates(tars, settings))

        first = len(base.stored.shards) if base else 0
        self._tars = dict(enumerate(tars, first))
        self._corrected = dict(enumerate(corrected, first + len(tars)))
        inputs = [
            [tar.source, tar.name, tar.entries.digest, tar.labels.corpus, tar.labels.spec.model_dump(exclude={"path"})]
            for tar in tars
        ]
        no_ids: dict[str, Any] = {table: {} for table in (*LABELS.values(), "speaker_emotions")}
        no_tables = Tables(**no_ids, speaker_stride=0, symbols=settings.resources.symbols or (PAD,))
        super().__init__(
            settings,
            corpus,
            changes,
            [*self._tars, *self._corrected],
            ascii(inputs),
            recipe=settings.resources.recipe,
            tables=base.manifest.tables if base else no_tables,
            sources=tuple(sources),
            has_named_corpora=all(tar.labels.identity.is_named for tar in tars),
            made_up_speakers=(),
            checked_tars=tuple(checked_tars),
        )

    def stamp_of(self, task: Task) -> str:
        return self._tars[task.number].stamp if task.number in self._tars else ""

    def convert(self, tasks: Sequence[Task], pool: Executor) -> Generator[TaskResult, None, None]:
        if indexing := [task for task in tasks if task.number in self._tars]:
            yield from self._index_tars(indexing, pool)
        if correcting := [task for task in tasks if task.number in self._corrected]:
            yield from self._correct_rows(correcting, pool)

    def _correct_rows(self, tasks: Sequence[Task], pool: Executor) -> Generator[TaskResult, None, None]:
        def submit(task: Task) -> Future[TaskResult]:
            places = self.store, self.result_file(task), self.settings.scratch
            return pool.submit(
                correct_rows, self._corrected[task.number], self.settings.resources, task.number, *places
            )

        with progress("Correcting", sum(len(self._corrected[task.number]) for task in tasks), "rows") as advance:
            for result in in_order(map(submit, tasks), 2 * self.request.workers - 2):
                advance(len(result.rows))
                yield result

    def _index_tars(self, tasks: Sequence[Task], pool: Executor) -> Generator[TaskResult, None, None]:
        settings, folders = self.settings, UnnamedFolders()
        submitted = (
            pool.submit(
                index_tar, self._reader_for(task), task.number, self.store, self.result_file(task), settings.scratch
            )
            for task in tasks
        )
        with progress("Indexing", len(tasks), "tars") as advance:
            for result in in_order(submitted, 2 * self.request.workers - 2):
                # These two stop the run now, and not only after all the other tars.
                folders.add(TarFacts.model_validate(result.facts["tar"]))
                check_strict([Rejection(*each) for each in result.facts["findings"]["rejections"]], self.request.strict)
                seconds = result.rows["own_samples"].to_numpy() / result.rows["sample_rate"].to_numpy()
                settings.clock.converted += float(seconds.sum())
                advance(1)
                yield result

    def dry_run(self, tasks: Sequence[Task]) -> list[str]:
        tasks = [task for task in tasks if task.number in self._tars]
        total, workers = sum(self._tars[task.number].size for task in tasks), self.request.workers
        lines = ["Dry run: nothing was written.", f"  tars        {len(tasks):,}, {size(total)}"]
        if self.record.changes.corrected:
            lines.append(f"  corrected   {counted(len(self.record.changes.corrected), 'row')}")
        if not tasks:
            return lines
        reader, started = self._reader_for(tasks[0]), time.perf_counter()
        outcomes = list(islice(reader.samples(), SAMPLES_TRIED))
        rejections = [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
        check_strict(rejections, self.request.strict)
        if len(reader.unnamed) > 1:
            raise unnamed_folders(reader.unnamed)
        scale = total / max(reader.bytes_read, 1)
        seconds = (time.perf_counter() - started) * scale / min(workers, len(tasks))
        return [
            *lines,
            f"  samples     about {len(outcomes) * scale:,.0f}, estimated from the first {len(outcomes)}. Among those:",
            *listed(rejections),
            f"  time        about {duration(seconds)} with --workers {workers}",
        ]

    def _reader_for(self, task: Task) -> TarReader:
        return TarReader(self._tars[task.number], self.settings.resources, self.settings.shares, self._removals)

    def _read_sample_rates(self, tars: list[Tar], settings: ConversionSettings) -> Iterator[int]:
        """Yield those of the first clips of a few tars."""
        for tar in tars[:: max(1, len(tars) // 4)]:
            for clip in islice(TarReader(tar, settings.resources, {}, self._removals).clips(), SAMPLES_TRIED):
                if not isinstance(clip, Rejection):
                    yield clip.recording.sample_rate


class TarUpdate(Update):
    """Compares listed tars with those of a dataset that was indexed in place.

    Attributes:
        checked_tars: The states of the listed tars that were found unchanged.
    """

    def __init__(self, base: Snapshot, notes: Notes, sources: list[TarRoot], scratch: Path) -> None:
        """`sources` has the dataset's and the listed ones. It also gets those of the tars that have moved."""
        super().__init__(base, notes, scratch)
        self._sources, self._shards = sources, base.stored.shards
        self.checked_tars: list[str] = []
        places = {name: self.stored.read_numbers(name) for name in ("shard", "offset")}
        positions = pa.table({**places, "position": np.arange(len(self.stored))})
        self._positions_of = [own["position"].to_numpy() for own in split_by_shard(positions, len(self._shards))]

    def select_tars(self, tars: list[Tar], corpus: Corpus, settings: ConversionSettings) -> list[Tar]:
        """Return the tars to read, and put everything else that the request asks for into `changes`."""
        request = settings.request
        if request.remove:
            self.remove(request.remove, request.flags["corpus"])
        take_corrections(self, corpus, settings)
        pairs = list(self._identify_tars(tars))
        known = [(tar, number) for tar, number in pairs if number is not None]
        self._move_removals(known)
        outdated = self._find_changed_tars(known, read_checked_tars(settings.store))
        if request.restore:
            outdated |= self._restore_tars(pairs)

        wanted = []
        for tar, number in pairs:
            if number is None:
                wanted.append(replace(tar, labels=self._continue_labels(tar.labels, tar.labels.corpus)))
                continue
            self._move_to_listed_split(tar, number)
            if number in outdated:
                wanted.append(self._index_again(tar, number))
            elif tar.public_url != self.tar_urls[number]:
                self._point_to(tar, number)
        self.move_named_clips(corpus.clip_lists)
        for clip_list in corpus.clip_lists:
            clip_list.check_all_found()
        new, moved = len(pairs) - len(known), len(self.changes.moved_tars)
        say(f"{counted(new, 'tar is', 'tars are')} new, {len(outdated):,} changed, {moved:,} moved")
        return wanted

    def _identify_tars(self, tars: list[Tar]) -> Iterator[tuple[Tar, int | None]]:
        """Yield each tar with its number in the dataset or None, but no copy of a known tar that is listed too.

        A tar is known by its place, or else by its name and its first and last indexed sample.
        """
        by_url = {url: number for number, url in enumerate(self.tar_urls)}
        by_name = defaultdict(list)
        for number, shard in enumerate(self._shards):
            by_name[os.path.basename(shard.name)].append(number)
        taken = {by_url[tar.public_url] for tar in tars if tar.public_url in by_url}
        for tar in tars:
            if tar.public_url in by_url:
                yield tar, by_url[tar.public_url]
                continue
            candidates = by_name[os.path.basename(tar.name)]
            match = next((number for number in candidates if self._has_samples_of(tar, number)), None)
            if match is None:
                yield tar, None
            elif match not in taken:
                taken.add(match)
                yield tar, match

    def _has_samples_of(self, tar: Tar, number: int) -> bool:
        positions = self._positions_of[number]
        first_and_last = self.stored.take(np.append(positions[:1], positions[-1:]), "offset", "size", "checksum")
        for start, count, digest in iterate_rows(first_and_last):
            if start + count > tar.size or checksum(read_range(tar.url, start, start + count)) != digest:
                return False
        return True

    def _find_changed_tars(self, known: list[tuple[Tar, int]], checked: set[str]) -> set[int]:
        def is_unchanged(pair: tuple[Tar, int]) -> bool:
            tar, shard = pair[0], self._shards[pair[1]]
            if (tar.size, tar.entries.digest) != (shard.bytes, shard.listing):
                return False
            return has_content(tar.url, tar.size, tar.stamp, shard.sha256, checked)

        changed = set()
        with ThreadPoolExecutor(THREADS) as pool, progress("Comparing", len(known), "tars") as advance:
            for (tar, number), is_same in zip(known, pool.map(is_unchanged, known), strict=True):
                advance(1)
                if is_same:
                    self.checked_tars.append(hash_tar_state(tar.stamp, self._shards[number].sha256))
                else:
                    changed.add(number)
        return changed

    def _move_removals(self, known: list[tuple[Tar, int]]) -> None:
        """Let the record of removed rows follow the tars that have moved."""
        new_urls = {self.tar_urls[number]: tar.public_url for tar, number in known}
        removals = self.changes.removals
        self.changes.removals = [each._replace(scope=new_urls.get(each.scope, each.scope)) for each in removals]

    def _restore_tars(self, pairs: list[tuple[Tar, int | None]]) -> set[int]:
        """Forget the removals from the listed tars, and return the known tars that must be read again for that.

        Those are all the listed ones, since a removed speaker or removed audio keeps clips of any tar out.
        """
        if not self.changes.removals:
            return set()
        self.changes.restores = True
        urls = {tar.public_url for tar, _ in pairs}
        self.changes.removals = forget_removals(self.changes.removals, lambda removal: removal.scope in urls)
        return {number for _, number in pairs if number is not None}

    def _move_to_listed_split(self, tar: Tar, number: int) -> None:
        wanted = tar.labels.spec.split
        if wanted != "train":
            rows = iterate_rows(self.stored.take(self._positions_of[number], "idx", "split"))
            self.changes.new_splits |= {idx: wanted for idx, split in rows if split != wanted}

    def _index_again(self, tar: Tar, number: int) -> Tar:
        """Return a changed tar with its known rows. Its new rows join their corpus, and their split if it is one."""
        rows = self.stored.take(self._positions_of[number], *KNOWN_FIELDS)
        self.changes.outdated += rows["idx"].to_pylist()
        labels, splits = tar.labels, rows["split"].unique().to_pylist()
        labels = self._continue_labels(labels, labels.spec.corpus or rows["corpus"][0].as_py())
        if labels.spec.split == "train" and len(splits) == 1:
            labels.spec = labels.spec.model_copy(update={"split": splits[0]})
        known = rows.filter(np.isin(rows["idx"], self.changes.removed, invert=True))
        return replace(tar, labels=labels, known=known, corrections=self.corrections.select(known["idx"].to_pylist()))

    def _point_to(self, tar: Tar, number: int) -> None:
        """Let a shard name its tar's new place. Its samples are read as before."""
        old = self._sources[self._shards[number].source or 0]
        source = old.model_copy(update={"root": self._sources[tar.source].root})
        self.changes.moved_tars[number] = (_number_source(source, self._sources), tar.name)

    def _continue_labels(self, labels: Labels, corpus: str) -> Labels:
        """Return the labels for new rows of a corpus. If it has one speaker or one language, that is their default."""
        defaults = {name: getattr(labels.spec, name) or only.get(corpus) for name, only in self.only_labels.items()}
        if labels.names_language:
            defaults["language"] = labels.language
        continued = Labels(labels.spec.model_copy(update=defaults), corpus, part_of=labels)
        continued.corpus = corpus
        return continued


def _list_tars(settings: ConversionSettings, sources: list[TarRoot], corpus: Corpus) -> list[Tar]:
    """Return each listed tar once. `sources` gets their roots, and `corpus` their provenance and any clip lists."""
    tars: dict[str, Tar] = {}
    earlier = sources[-1] if sources else None
    first: Listing | None = None
    for spec in [*(source.spec for source in settings.inputs.sources), *settings.held_out]:
        is_held_out = spec in settings.held_out
        spec = _continue_reading(spec, earlier, settings.speaker_pattern) if earlier else spec
        pattern = sources_for(spec, in_place=True)[0]
        if earlier and is_held_out and not isinstance(pattern, Tars):
            corpus.clip_lists.append(ClipList(Lines(spec.path, spec.encoding), spec.split))
            continue
        if not isinstance(pattern, Tars) or spec.cut or spec.features or spec.audio_cache:
            raise SettingsError(
                f"{spec.path}: --in-place takes WebDataset shards or NeMo's tars, such as 'tars/*.tar', and holds "
                "out other shards or a fraction. Leave it out to copy the audio, and mix the datasets at load."
            )
        listing = pattern.read(SourceContext(settings.scratch, part_of=first if spec.split != "train" else None))
        first = first or listing
        say(f"Reading {without_secrets(spec.path)}: {listing.reading}")
        corpus.sources.append(describe_source(spec, pattern.fingerprint()))
        urls = list(map(_check_tar_url, pattern.urls))
        roots = _find_roots(urls)
        numbers = {root: _number_source(_describe_root(root, spec, sources), sources) for root in roots.values()}
        with ThreadPoolExecutor(THREADS) as pool:
            states = pool.map(read_size_and_stamp, urls)
            for url, entries, (count, stamp) in zip(urls, map(pattern.entries_of, pattern.urls), states, strict=True):
                if url in tars and tars[url].entries.digest != entries.digest:
                    raise SettingsError(
                        f"Two manifests describe {without_secrets(url)}, and in place a tar can have only one. Join "
                        "them, with a field `split` in each entry, or leave --in-place out."
                    )
                root = roots[store_url_of(url)]
                name, source = url.removeprefix(root).lstrip("/"), numbers[root]
                tars[url] = Tar(root, name, source, sources[source], count, stamp, listing.labels, entries)
    return list(tars.values())


def _find_roots(urls: list[str]) -> dict[str, str]:
    """Return the deepest folder that holds all tars of a store, by the store's URL. Braces may name several stores."""
    folders = defaultdict(list)
    for url in urls:
        folders[store_url_of(url)].append(url.split("/")[:-1])
    return {store: "/".join(os.path.commonprefix(own)) or "/" for store, own in folders.items()}  # noqa: RUF071


def _continue_reading(spec: Spec, earlier: TarRoot, speaker_pattern: str | None) -> Spec:
    """Return the spec of an update, which reads its tars as the dataset has, unless flags say otherwise."""
    stored = earlier.model_dump(include={"text_field", "phonemized", "decimal_mark"})
    stored |= {"columns": ",".join(earlier.columns) or None, "speaker": speaker_pattern}
    return spec.model_copy(update={key: value for key, value in stored.items() if getattr(spec, key) is None})


def _describe_root(root: str, spec: Spec, others: list[TarRoot]) -> TarRoot:
    own = FieldMap.parse(spec.columns).own
    if arrays := [column for column in own if column.endswith(":npy")]:
        raise SettingsError(f"--columns {arrays[0]}: in place, add arrays with --derive. Or leave --in-place out.")
    if others and set(own) != set(theirs := FieldMap.parse(",".join(others[0].columns)).own):
        raise SettingsError(
            f"{without_secrets(spec.path)} would have the columns {some(own) or 'none'}, and the other tars "
            f"{some(theirs) or 'none'}. Give all the same ones, with --columns."
        )
    columns = tuple(map(str.strip, spec.columns.split(","))) if spec.columns else ()
    flags = spec.model_dump(include={"text_field", "decimal_mark"})
    return TarRoot(root=without_secrets(root), columns=columns, phonemized=bool(spec.phonemized), rules=2, **flags)


def _number_source(source: TarRoot, sources: list[TarRoot]) -> int:
    """Return a source's position in the list, to which it is added if it is new."""
    if source not in sources:
        sources.append(source)
    return sources.index(source)


def _check_tar_url(url: str) -> str:
    """Return the absolute path or the URL of a tar that a dataset can point to."""
    if container_named(url) == TAR and not url.lower().endswith(".tar"):
        raise SettingsError(f"{without_secrets(url)} {COMPRESSED}")
    if "://" not in url:
        url = os.path.abspath(os.path.expanduser(url))
    is_plain = storable(url) == url and ".." not in url.split("/") and "\\" not in url
    if not is_plain or ("://" in url and not REMOTE.match(url)):
        raise SettingsError(f"A dataset cannot point to {url}. Give a plain path or URL, or leave --in-place out.")
    return url


def _check_not_prunable(tars: list[Tar], store: Store) -> None:
    home = store.url_of("") if "://" in store.url else os.path.join(os.path.realpath(store.url), "")
    for tar in tars:
        url = tar.url if "://" in tar.url else os.path.realpath(tar.url)
        if PRUNABLE_NAME.fullmatch(url.removeprefix(home)):
            raise SettingsError(
                f"{tar.url} is named like a shard of --out, which prune would delete. Give another --out."
            )


def _warn_of_local_tars(sources: list[TarRoot], store: Store) -> None:
    local = [source.root for source in sources if not REMOTE.match(source.root)]
    if local and not store.is_local:
        mirror = shlex.quote(f"{local[0]}=PLACE")
        say(f"warning: a remote dataset reads no local file unasked, so set {MIRRORS_VARIABLE}={mirror}")
