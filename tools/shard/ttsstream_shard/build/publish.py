"""Makes a job's draft the latest version, and then tidies up work/. Readers see the whole version or none of it."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ttsstream.errors import MissingFileError
from ttsstream.format.manifest import REJECTED
from ttsstream.writing import Store, commit, update_copy
from ttsstream_shard.build.job import ROWS, WORK, Draft, Job, list_work_files, read_part_records
from ttsstream_shard.build.results import TaskResult, read_sealed

KILLED_WRITE = re.compile(r".*/\..*\.[0-9a-f]{32}\.tmp")  # what a write to a disk leaves if it is cut short


class JobOutcome(NamedTuple):
    """How a command has ended."""

    version: str  # the latest
    summary: list[str]


def publish(job: Job, draft: Draft) -> JobOutcome:
    """Commit the draft on top of the job's base. Raise LostRaceError if another writer has published first."""
    store = job.store
    if draft.manifest is None:
        own = [file[0] for file in list_work_files(store) if file["job"] == job.id]
        finish(store, _list_outdated_files(job) if job.tasks else own)
        line = f"Nothing has changed: {store.url} stays at version {job.base}"
        return JobOutcome(job.base or "", [line, *draft.summary])
    if draft.rejected is not None:  # stored now, so that any writer can put it in place if this one dies
        store.write(job.work_file(REJECTED), draft.rejected)
    if draft.removed:
        _delete_work_with(draft.removed, job)
    outdated = _list_outdated_files(job)  # now, since runs that begin after the commit have work of their own
    version = commit(store, job.base, job.id, draft.manifest, draft.files).version
    finish(store, outdated, job.id)
    return JobOutcome(version, [f"Published {store.url}, version {version}", *draft.summary])


def finish(store: Store, outdated: Iterable[str] = (), job: str | None = None) -> None:
    """Do what follows a job's commit. Without `job`, do it for the latest commit, whose writer may have died."""
    head = update_copy(store)
    own = [file[0] for file in list_work_files(store) if file["job"] == (job or head.job)]
    for name in own:
        if name.endswith(REJECTED):
            with suppress(MissingFileError):
                store.write(REJECTED, store.read(name))
    for name in sorted({*outdated, *own}, key=lambda name: (name.endswith(".record"), name)):  # parts' records last
        store.remove(name)
    with suppress(OSError):
        os.rmdir(store.url_of(WORK))  # only a disk has folders


def _list_outdated_files(job: Job) -> list[str]:
    """Return the work files of the job and its rivals, which --finalize would publish, and those of killed writes."""
    store = job.store
    rivals = {record.job for record in read_part_records(store) if record.claims & job.claims}
    outdated = [file[0] for file in list_work_files(store) if file["topic"] == job.topic or file["job"] in rivals]
    if ROWS in job.claims:
        for folder in ("", "shards", "sides", "versions", "history", WORK):
            outdated += [name.lstrip("/") for name in store.sizes(folder) if KILLED_WRITE.fullmatch(name)]
    return outdated


def _delete_work_with(removed: Sequence[int], job: Job) -> None:
    """Delete the results of unfinished derivations that hold a removed row's value. The others stay."""
    for file in list_work_files(job.store):
        if file["topic"] != job.topic and file[0].endswith(".result"):
            data = read_sealed(job.store, file[0])
            if not data or np.isin(TaskResult.decode(data).rows["idx"], removed).any():
                job.store.remove(file[0])
