"""What the two jobs that write rows share: their record, the erasing of removed rows, and drafting the version."""

import base64
import hashlib
from abc import abstractmethod
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Executor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import soundfile

from ttsstream.cli.console import progress
from ttsstream.format.speakers import split_off
from ttsstream.writing import Store, open_snapshot
from ttsstream_shard.build import report
from ttsstream_shard.build.checked_tars import hash_tar_state, write_checked_tars
from ttsstream_shard.build.filters import try_filters
from ttsstream_shard.build.job import ROWS, Draft, Job
from ttsstream_shard.build.record import LOCAL_FIELDS, ConversionRecord, Findings
from ttsstream_shard.build.resolve_tars import resolve_tars
from ttsstream_shard.build.results import Results, Task, TaskResult
from ttsstream_shard.build.rewrite import plan_rewrites, rewrite_shard
from ttsstream_shard.build.settings import ConversionSettings, Request
from ttsstream_shard.build.undone_corrections import check_corrections_stay
from ttsstream_shard.build.unpublished import Unpublished
from ttsstream_shard.build.version import VersionBuilder
from ttsstream_shard.corpus.rejections import check_share, check_strict, encode_rejections, listed, without_quotes
from ttsstream_shard.gather import Corpus
from ttsstream_shard.update import Changes
from ttsstream_shard.workers import in_order, worker_pool

LIBRARIES = ("ttsstream", "numpy", "scipy", "numba", "soxr", "pyarrow")


class Conversion(Job):
    """A job that writes rows, as far as its record tells. That is all that --finalize has."""

    def __init__(self, store: Store, id: str, base: str | None, record: ConversionRecord, request: Request) -> None:
        super().__init__(store, id, frozenset({ROWS}), base, [*record.tasks, *record.rewrites])
        self.record, self.request = record, request
        self.clock: report.Clock | None = None

    def describe(self) -> dict[str, Any]:
        return self.record.model_dump()

    def draft_version(self, results: Results) -> Draft:
        record = self.record
        base = open_snapshot(self.store, record.updates) if record.updates else None
        if record.sources:
            record = resolve_tars(record, base, results.select(record.tasks))
        builder = VersionBuilder(record, base, results)
        findings = builder.findings
        check_strict(findings.rejections, self.request.strict)
        if base or builder.new_shards:  # else no row at all is usable, which has its own message
            check_share(findings.rejections, record.listed, max(record.max_rejected, self.request.max_rejected))
        manifest = builder.build_manifest() if not base or builder.changes_base() else None
        if record.sources:
            indexed = results.select(record.tasks).values()
            states = [hash_tar_state(result.stamp, result.shard.sha256) for result in indexed if result.shard]
            write_checked_tars(self.store, [*record.checked_tars, *states])
        if manifest is None:
            rejected = listed(findings.rejections) if findings.rejections else []  # since no rejected.jsonl is stored
            return Draft(manifest=None, summary=[*rejected, *report.describe_notes(findings.notes)])
        rejections = without_quotes(findings.rejections) if manifest.removals else findings.rejections
        stored, speaker_files = split_off(manifest)
        files = builder.files | speaker_files
        speakers = builder.speakers_with_rows
        summary = list(report.describe_version(manifest, speakers, record.changes, findings, self.store, self.clock))
        if base:
            summary += report.describe_new_texts(builder.reworded_by_sources)
            summary += try_filters(base, stored, files)
        elif self.base:  # the version that is overwritten
            check_corrections_stay(Unpublished(self.store, stored, files), self.base)
        return Draft(
            manifest=stored,
            files=files,
            rejected=encode_rejections(rejections),
            removed=record.changes.removed,
            summary=summary,
        )


class PlannedConversion(Conversion):
    """A conversion that has its sources, and so can run its tasks. PackJob and IndexJob are the two kinds."""

    def __init__(
        self,
        settings: ConversionSettings,
        corpus: Corpus,
        changes: Changes,
        shards: Iterable[int],
        inputs: str,
        **fields: Any,
    ) -> None:
        """`shards` numbers the tasks, `inputs` is a hash of what they read, and `fields` are the kind's own record."""
        self.settings, base = settings, settings.base
        tasks = [Task(number, f"{number:06d}") for number in shards]
        rewrites = plan_rewrites(base, changes.removed) if base and changes.erases else []
        self._rewrites = {Task(number, f"rewrite-{number:06d}"): each for number, each in enumerate(rewrites)}
        lexicon = settings.resources.lexicon
        record = ConversionRecord(
            has_text=settings.resources.has_text,
            has_audio=settings.resources.has_audio,
            has_durations=settings.resources.has_durations,
            columns=dict(settings.resources.columns),
            lexicon=base64.b64encode(lexicon).decode() if lexicon else None,
            corpus_ids=settings.inherited_corpus_ids(),
            resampled=settings.inherited_resampling(),
            provenance=_describe_provenance(settings, corpus),
            rows=corpus.listed,
            updates=base.version if base else None,
            changes=changes,
            tasks=tuple(tasks),
            rewrites=tuple(self._rewrites),
            findings=Findings(rejections=corpus.rejections, notes=corpus.notes),
            max_rejected=settings.request.max_rejected,
            **fields,
        )
        identity = hashlib.sha256(ascii([record.model_dump(exclude=LOCAL_FIELDS), inputs]).encode()).hexdigest()
        super().__init__(settings.store, identity[:16], settings.head.version, record, settings.request)
        self.clock = settings.clock

    @abstractmethod
    def stamp_of(self, task: Task) -> str:
        """Return what changes with any file that a task's rows are made from."""

    @abstractmethod
    def convert(self, tasks: Sequence[Task], pool: Executor) -> Generator[TaskResult, None, None]:
        """Yield the results of tasks that pack or index, in order."""

    @abstractmethod
    def dry_run(self, tasks: Sequence[Task]) -> list[str]:
        """Check and time a little of these tasks' work, and return the summary."""

    def check_results(self, kept: Results) -> list[Task]:
        return [task for task in kept if task in self._rewrites or kept[task].stamp == self.stamp_of(task)]

    def run_tasks(self, tasks: Sequence[Task]) -> Generator[TaskResult, None, None]:
        rewrites = [task for task in tasks if task in self._rewrites]
        with worker_pool(self.request.workers) as pool:
            if len(rewrites) < len(tasks):
                yield from self.convert([task for task in tasks if task not in self._rewrites], pool)
            if rewrites:
                yield from self._rewrite(rewrites, pool, self.settings.scratch)

    def _rewrite(self, tasks: Sequence[Task], pool: Executor, scratch: Path) -> Generator[TaskResult, None, None]:
        submitted = (
            pool.submit(rewrite_shard, self._rewrites[task], self.store, self.result_file(task), scratch)
            for task in tasks
        )
        with progress("Erasing removed rows", len(tasks), "shards") as advance:
            for result in in_order(submitted, self.request.workers):
                advance(1)
                yield result


def _describe_provenance(settings: ConversionSettings, corpus: Corpus) -> dict[str, object]:
    libraries = {name: version(name) for name in LIBRARIES} | {"libsndfile": soundfile.__libsndfile_version__}
    provenance: dict[str, object] = {"sources": corpus.sources, "libraries": libraries}
    if settings.stored_shares:
        provenance["held_out"] = settings.stored_shares
    if settings.speaker_pattern:
        provenance["speaker"] = settings.speaker_pattern
    if settings.base:
        provenance["updates"] = settings.base.version
    return provenance
