"""Runs any job: it reuses the results of earlier runs, shares the tasks among parts, and ends by publishing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from ttsstream.cli.console import say
from ttsstream.errors import DataError, counted
from ttsstream.writing import LostRaceError, Store, check_can_append, read_head
from ttsstream_shard.build.job import Job, Part, PartRecord, list_work_files, read_part_records, record_part
from ttsstream_shard.build.publish import JobOutcome, publish
from ttsstream_shard.build.results import Results, Task
from ttsstream_shard.build.scratch import scratch_folder


class PartsMissingError(DataError):
    """Nothing can be published until parts end that may still be running."""


def run_and_finalize(
    run: Callable[[Part | None], JobOutcome], part: Part | None, finalize: Callable[[], JobOutcome] | None
) -> Iterator[JobOutcome]:
    """Yield the outcomes of what --part and --finalize ask for. With both, only the last part to finish publishes."""
    if not finalize:
        yield run(part)
    elif not part:
        yield finalize()
    else:
        outcome = run(part)
        yield outcome
        try:
            yield finalize()
        except PartsMissingError:
            yield outcome._replace(summary=["Another part will publish: the last to finish."])


def run_job(job: Job, part: Part | None = None) -> JobOutcome:
    """Do the job's unfinished tasks and publish it. A part does only its share, and publishes nothing."""
    if job.base or not job.store.is_local:  # the check would create a new folder, so there it waits for the commit
        check_can_append(job.store)  # now, and not after hours of work
    if part:
        return _run_part(job, part)
    return _publish_when_complete(job, _complete_tasks)


def finalize_jobs(store: Store, records: Sequence[PartRecord], restore: Callable[[PartRecord], Job]) -> JobOutcome:
    """Publish the jobs of these parts. `restore` makes a job from a part's record.

    A job whose parts are still missing is only a warning, if another job is published.
    """
    version, lines, faults = "", list[str](), list[DataError]()
    for record in {record.job: record for record in records}.values():
        try:
            version, summary = _finalize_job(store, record, restore)
            lines += summary
        except DataError as error:
            faults.append(error)
    failures = [fault for fault in faults if not isinstance(fault, PartsMissingError)]
    if failures:
        say(*lines)
        raise failures[0]
    if not lines:
        raise PartsMissingError(" ".join(map(str, faults)))
    return JobOutcome(version, lines + [f"  warning     {fault}" for fault in faults])


def _publish_when_complete(job: Job, complete: Callable[[Job, Results], None]) -> JobOutcome:
    """Have `complete` provide every task's result, and publish. After a lost race, the results so far are reused."""
    with scratch_folder() as scratch:
        while True:
            results = Results(scratch, job.tasks)
            complete(job, results)
            try:
                return publish(job, job.draft_version(results))
            except LostRaceError:
                if not job.plan_again:
                    raise
            say("Another writer has published a version meanwhile. Going on from that one")
            job = job.plan_again()


def _complete_tasks(job: Job, results: Results) -> None:
    """Fill `results` with the kept ones that still hold, and by running the other tasks."""
    work_files = list_work_files(job.store)
    if job.resumes:
        job.download_results(results)
    finished = set(job.check_results(results.select_present()))
    left = [task for task in results if task not in finished]
    stored = {file[0] for file in work_files} if job.resumes else set()
    for task in left:
        if job.result_file(task) in stored:
            say(f"Shard {task.number} is made again, because its input or its stored file has changed")
    if finished:
        say(f"Resuming: {len(finished):,} of {counted(len(results), 'shard')} already finished")
    elif any(file["topic"] == job.topic and file["job"] != job.id for file in work_files):
        say("The input or the settings have changed since an unfinished run, so its shards are not used")
    if left:
        with closing(job.run_tasks(left)) as made:
            for task, result in zip(left, made, strict=True):
                results.save(task, result)


def _run_part(job: Job, part: Part) -> JobOutcome:
    for record in read_part_records(job.store):
        # This run replaces an earlier one of the same part, and all of another division. Their results still count.
        is_replaced = record.part.of != part.of or (record.part == part and record.job != job.id)
        if is_replaced and record.claims & job.claims:
            job.store.remove(record.file)
    record_part(job, part, is_done=False)
    with scratch_folder() as scratch:
        results = Results(scratch, [task for task in job.tasks if part.has(task)])
        _complete_tasks(job, results)
        for task in results:
            result = results[task]
            if not len(result.rows):  # so its task has not stored it
                job.store.write(job.result_file(task), result.encode())
    record_part(job, part, is_done=True)
    line = f"Part {part} is done, with {counted(len(results), 'shard')}. When all parts are done, run --finalize."
    return JobOutcome(job.base or "", [line])


def _finalize_job(store: Store, record: PartRecord, restore: Callable[[PartRecord], Job]) -> JobOutcome:
    records = [other for other in read_part_records(store) if other.claims & record.claims]
    _check_parts_agree(records)
    count = record.part.of
    awaited = set(range(count)) - {other.part.number for other in records if other.is_done}

    def collect_results(job: Job, results: Results) -> None:
        job.download_results(results)
        present = results.select_present()
        finished: set[Task] = set(present if awaited else job.check_results(present))
        missing = awaited | {task.number % count for task in results if task not in finished}
        if missing:
            raise _missing_parts_error(job, [Part(number, count) for number in sorted(missing)], bool(awaited))

    return _publish_when_complete(restore(record), collect_results)


def _check_parts_agree(records: Sequence[PartRecord]) -> None:
    groups = defaultdict(list)
    for record in records:
        groups[record.job, record.part.of, record.base].append(str(record.part))
    if len(groups) > 1:
        raise DataError(
            f"The parts were run with different input, settings, functions or libraries: "
            f"{' differ from '.join(', '.join(parts) for parts in groups.values())}. Run them again, all alike."
        )


def _missing_parts_error(job: Job, parts: Sequence[Part], may_be_running: bool) -> DataError:
    message = (
        "These parts are missing, unfinished or outdated, so nothing was published: "
        f"{', '.join(map(str, parts))}. Run them."
    )
    if parts[0].number == 0:
        message += f" Part {parts[0]} is the same as {parts[0].of}/{parts[0].of}."
    # Once all parts have ended, none is left to publish, unless one has just done so and tidied up.
    if may_be_running or read_head(job.store).job == job.id:
        return PartsMissingError(message)
    return DataError(message)
