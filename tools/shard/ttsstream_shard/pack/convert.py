"""A conversion from end to end: set the job up, make the shards that are not finished yet, and publish."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ttsstream.cli.console import say
from ttsstream.errors import DataError, MissingFileError, SettingsError
from ttsstream.format.columns import is_users_name
from ttsstream.writing import Head, Store, check_can_append, file_sizes, open_snapshot, read_head, update_copy
from ttsstream_shard.corpus.rejections import MAX_REJECTED, check_strict
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.formats.table import source_for
from ttsstream_shard.pack import report
from ttsstream_shard.pack.in_place import Indexing
from ttsstream_shard.pack.plan import Request, Start
from ttsstream_shard.pack.prepare import Resources
from ttsstream_shard.pack.scratch import scratch_folder
from ttsstream_shard.pack.work import Packing, Work
from ttsstream_shard.versions.job import (
    WORK,
    Job,
    Part,
    PartsMissingError,
    missing_parts,
    part_records,
    receipt_name,
    record_part,
    stored_receipt,
    summary_in,
)
from ttsstream_shard.versions.publish import finish, leftovers, publish
from ttsstream_shard.workers import worker_pool


@dataclass(frozen=True, kw_only=True)
class Conversion:
    request: Request
    store: Store
    workers: int
    strict: bool
    overwrite: bool
    max_rejected: float = MAX_REJECTED

    def run(self, part: Part | None, *, dry: bool) -> Iterator[str]:
        """Convert, and return the summary's lines."""
        store, clock = self.store, report.Clock(self.workers)
        head = read_head(store) if dry else update_copy(store)
        exists = head.version is not None and not (self.overwrite or self.request.update)
        if exists and not part and not store.sizes(WORK):
            raise self._refusal()
        with scratch_folder() as scratch:
            work = self._work(head, scratch)
            job, resources = work.job, work.resources
            if exists:  # by this very job, if it was killed while it tidied up, or a part is run twice
                if head.job != job.id:
                    raise self._refusal()
                return self._published_before(tidy_up=not (part or dry))
            check_strict(job.rejections, self.strict)
            if part:
                work.shards = dict(list(work.shards.items())[part.number :: part.of])
            if dry:
                return work.dry_run(self.workers, self.strict, self.max_rejected)
            if not store.is_local:  # on a disk the check makes --out, so there it waits for the commit
                check_can_append(store)  # now, and not after hours of uploading
            if part:
                self._begin_part(part, job, resources)
            receipts, clock.converted = self._receipts(work), work.converted
        if not part:
            outcome = publish(
                store,
                job,
                list(receipts.values()),
                resources.lexicon,
                strict=self.strict,
                max_rejected=self.max_rejected,
            )
            return report.summary(outcome, store, clock, receipts.values())
        for number, receipt in receipts.items():
            if summary_in(receipt).shard is None:
                store.write(receipt_name(job.id, number), receipt)
        record_part(store, part, job.model_copy(update={"done": True, "max_rejected": self.max_rejected}))
        return iter(
            [f"Part {part.number}/{part.of} is done, with {len(receipts):,} shards. When all are, run --finalize."]
        )

    def finalize(self) -> Iterator[str]:
        """Publish what the parts have written. It needs nothing but the store."""
        store, head, records = self.store, update_copy(self.store), part_records(self.store)
        if not records and (head.version is None or self.overwrite or self.request.update):
            raise PartsMissingError(f"No part is waiting at {store.url}: all parts are missing. Run --part I/N first.")
        if all(job.id == head.job and job.head.version != head.version for job in records.values()):
            return self._published_before(tidy_up=bool(records))
        groups: dict[tuple[str, int, str | None], list[str]] = {}
        for part, job in sorted(records.items()):
            groups.setdefault((job.id, part.of, job.head.version), []).append(f"{part.number}/{part.of}")
        if len(groups) > 1:
            raise DataError(
                f"The parts were run with different input, settings or libraries: "
                f"{' differ from '.join(', '.join(names) for names in groups.values())}. Run them again, all alike."
            )
        (first, job), sizes = min(records.items()), file_sizes(store)
        receipts = [stored_receipt(store, receipt_name(job.id, number), sizes) for number in job.shards]
        awaited = set(range(first.of)) - {part.number for part, record in records.items() if record.done}
        if missing := awaited | {place % first.of for place, receipt in enumerate(receipts) if receipt is None}:
            names = ", ".join(f"{n}/{first.of}" + f" (or {first.of}/{first.of})" * (n == 0) for n in sorted(missing))
            message = f"These parts are missing or unfinished, so nothing was published: {names}. Run them."
            raise missing_parts(store, job.id, message, all_ended=not awaited)
        self._check_same_lists(job)
        max_rejected = max(self.max_rejected, job.max_rejected)
        outcome = publish(store, job, list(filter(None, receipts)), None, strict=self.strict, max_rejected=max_rejected)
        return report.summary(outcome, store, None, filter(None, receipts))

    def _work(self, head: Head, scratch: Path) -> Work[Any]:
        start = Start.of(self.request, self.store, head, say)
        with suppress(DataError, MissingFileError):  # a damaged dataset can be overwritten too
            if self.overwrite and head.version:
                for name in filter(is_users_name, open_snapshot(self.store, head.version).stored.derived_columns):
                    say(f"warning: the new version will lack the derived column {name}; the old one keeps it")
        in_place = bool(start.base.stored.sources) if start.base else self.request.in_place
        if self.request.in_place and not in_place:
            raise SettingsError(
                f"{self.store.url} is packed, so it cannot point to tars. Leave --in-place out to copy their audio, "
                "or index them at another --out, and mix the datasets at load."
            )
        return (Indexing if in_place else Packing)(self.request, start, self.store, head, scratch, say)

    def _receipts(self, work: Work[Any]) -> dict[int, bytes]:
        """Return each shard's receipt, after making those that are missing or outdated. It empties `work.shards`."""
        store, job, shards, receipts = self.store, work.job, work.shards, dict.fromkeys(work.shards, b"")
        found, sizes = store.sizes(WORK), file_sizes(store)
        for number in [number for number in shards if receipt_name(job.id, number) in found]:
            receipt = stored_receipt(store, receipt_name(job.id, number), sizes)
            if receipt and summary_in(receipt).stamp == work.stamp(shards[number]):
                receipts[number] = receipt
                del shards[number]
            else:
                say(f"Shard {number} is made again, because its audio or its stored file has changed")
        if len(shards) < len(receipts):
            say(f"Resuming: {len(receipts) - len(shards):,} of {len(receipts):,} shards are finished")
        elif any(name.endswith(".receipt") and job.id not in name for name in found):
            say("The input or the settings have changed since an unfinished run, so its shards are not used")
        with worker_pool(self.workers) as pool, closing(work.make(pool, self.workers, self.strict)) as made:
            receipts.update(zip(list(shards), made, strict=True))
        shards.clear()  # publishing needs the memory
        return receipts

    def _begin_part(self, part: Part, job: Job, resources: Resources) -> None:
        records = part_records(self.store)
        for other in records:
            if other.of != part.of:  # the work was divided anew; its finished shards still count
                self.store.remove(other.file)
        if job.lexicon and resources.lexicon:
            self.store.write(job.lexicon.name, resources.lexicon)
        if part not in records or records[part].id != job.id:
            record_part(self.store, part, job)

    def _check_same_lists(self, job: Job) -> None:
        for path in filter(os.path.isfile, self.request.sources):
            hashes = [each["sha256"] for each in job.provenance["sources"] if each["list"] == os.path.basename(path)]
            if hashes and source_for(Spec(path=path)).fingerprint() not in hashes:
                raise DataError(f"{path} has changed since the parts were run. Run them again.")

    def _published_before(self, *, tidy_up: bool) -> Iterator[str]:
        if tidy_up:
            finish(self.store, leftovers(self.store))
        version = open_snapshot(self.store).manifest.version
        return iter([f"Published {self.store.url}, version {version}, earlier. Nothing is left to do."])

    def _refusal(self) -> SettingsError:
        return SettingsError(
            f"{self.store.url} already holds a dataset. Choose another --out, add --update to change its rows, "
            "or add --overwrite to publish a new version there."
        )
