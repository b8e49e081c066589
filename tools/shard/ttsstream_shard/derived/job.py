"""The job that derives columns: which finished work it may keep, how it runs its tasks, and the version it makes."""

import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ttsstream.cli.console import progress, size
from ttsstream.errors import DataError, SettingsError, counted, suggest
from ttsstream.format.columns import F0, PHONEMES, STATISTICS, Column, is_users_name
from ttsstream.format.measures import MEASURES
from ttsstream.writing import Reads, Recipe, Section, Tally, View, check_pitch_range, named_table
from ttsstream_shard.build.filters import check_bounds_keep_their_columns
from ttsstream_shard.build.job import WORK, Draft, Job, Part
from ttsstream_shard.build.results import Results, Task, TaskResult, read_sealed
from ttsstream_shard.build.scratch import scratch_folder
from ttsstream_shard.build.sidecars import DerivedColumns, list_made_columns, read_made_rows
from ttsstream_shard.corpus.frame_rates import FrameRates, check_frame_rate, declare_frame_rate
from ttsstream_shard.derived.functions import ColumnFunction, UserFunction, returns_dict
from ttsstream_shard.derived.kept_work import check_stored_rows, probe_few_rows, repeat_other_runs
from ttsstream_shard.derived.probes import check_probes_agree, find_differing_column
from ttsstream_shard.derived.tasks import CATALOG_FIELDS, Deriver, ShardRows, check_derivable, derive_shard, plan_tasks
from ttsstream_shard.workers import in_order, worker_pool

SAMPLES_FOR_RATE = 128  # that are read to check the frame rate of a packed column


class DerivationRecord(Section):
    """What is to be derived. It names no version, so its finished shards serve any that still has their samples."""

    recipe: Recipe
    columns: dict[str, tuple[str, ...]]  # by the functions' labels. Those of a dict are known once it was called
    update: bool  # the user's columns keep the values that they have
    drops: tuple[str, ...]
    frame_rates: FrameRates


class RunOptions(NamedTuple):
    """How one run goes about its job."""

    run: str  # a random name
    part: Part | None
    workers: int
    batch_size: int | None
    strict: bool
    keeps_work: bool  # finished work is used without comparing it


class DeriveJob(Job):
    """Has a task for each shard that lacks a value. Whatever others publish meanwhile, it goes on top of that.

    At --finalize it has no `functions`.
    """

    def __init__(
        self,
        id: str,
        record: DerivationRecord,
        view: View,
        functions: Sequence[ColumnFunction],
        options: RunOptions,
        plan_again: Callable[[], "DeriveJob"],
    ) -> None:
        self._record = record
        self._view = view
        self._functions = functions
        self._options = options
        self.plan_again = plan_again
        self.resumes = all(function.resumes for function in functions)
        self._dataset = view.mix.members[0]
        self._index = view.index(view.everything)
        self._user_functions = [function for function in functions if isinstance(function, UserFunction)]
        self._has_weights = any(function.has_weights for function in functions)
        self._compared: set[str] = set()  # the columns that `_check_rare_columns` has seen

        # A function that returns a dict shows its columns only when it is called.
        if not any(map(returns_dict, record.columns)):
            self._check_rate_names([*self._dataset.stored.user_columns, *record.columns])
        if self._user_functions and (options.part or record.update):  # these must know the columns to plan their tasks
            self._record = record.model_copy(update={"columns": self._find_columns_of_dicts()})
        self._rows = self._plan_tasks()

        # The claims name the job's files. All its runs must agree on those, so a dict's columns are added afterwards.
        claims = frozenset({*record.columns, *record.drops}) or frozenset({"the frame rates"})
        super().__init__(self._dataset.store, id, claims, self._dataset.version, list(self._rows))
        for names in self._record.columns.values():
            self.claims |= set(names)

    def _plan_tasks(self) -> dict[Task, ShardRows]:
        """Return each task's rows. Our own columns are only ever filled in, and the user's in an update."""
        filled = {}
        for label, names in self._record.columns.items():
            filled[label] = names if self._record.update or label in (F0, PHONEMES) else ()
        if MEASURES in filled:  # a record has each measure by itself, and a row has all or none
            filled[MEASURES] = tuple(self._dataset.stored.measures)[:1]
        return plan_tasks(self._index, filled)

    def describe(self) -> dict[str, Any]:
        return self._record.model_dump()

    # Calling the functions on a few rows.

    @cached_property
    def _deriver(self) -> Deriver:
        """What calls the functions, here and in the workers. Making it may measure statistics, so it is made late."""
        view, labels = self._view, self._record.columns
        for function in self._functions:
            function.survey(self._dataset)
        if self._needs_audio:
            view.check_resampling()
        if F0 in labels:
            check_pitch_range(view.recipe)
        return Deriver(
            view=view,
            frontend=view.frontend("those in use" if self._user_functions and self._dataset.has_audio else "none"),
            functions=self._functions,
            update=self._record.update,
            batch_size=self._options.batch_size,
            symbols=named_table(view.recipe.text.symbols) if PHONEMES in labels else None,
            phonemized=() if self._needs_audio else self._dataset.phonemized,
            run=self._options.run,
        )

    @property
    def _needs_audio(self) -> bool:
        return STATISTICS in self._record.columns or any(function.needs_audio for function in self._functions)

    def _find_columns_of_dicts(self) -> dict[str, tuple[str, ...]]:
        """Return the record's columns, with those that each function of several columns gives for a few rows."""
        columns = dict(self._record.columns)
        for function in self._user_functions:
            if returns_dict(function.label):
                probes = probe_few_rows(self._deriver, function, self._index)
                names = {name for probe, _ in probes for name in probe.sketches[0]}
                for name in names:
                    check_derivable(name, self._dataset)
                earlier = [name for name, column in self._dataset.columns.items() if column.made_by == function.label]
                columns[function.label] = tuple(sorted(names or earlier))
        return columns

    # Finished work.

    def check_results(self, kept: Results) -> list[Task]:
        """Return the tasks whose results hold. Raise if any work that stays is of other weights or other code."""
        valid = self._select_valid(kept)
        if self._options.keeps_work or not self._rows:
            return list(valid)
        self._check_runs(valid, "the finished shards of an earlier run")
        self._check_other_parts()
        for function in self._list_busy_functions():
            names = list(filter(is_users_name, self._record.columns[function.label]))
            if self._record.update and names:
                check_stored_rows(self._deriver, function, names, self._index)
        for result in valid.values():
            self._check_rare_columns(result)
        return list(valid)

    def _list_busy_functions(self) -> list[ColumnFunction]:
        """Return the functions that have rows to compute. In an update, the others are never called."""
        labels = {label for rows in self._rows.values() for label, wanted in rows.wanted.items() if wanted.any()}
        return [function for function in self._functions if function.label in labels]

    def _select_valid(self, results: Results) -> Results:
        """Leave out the results that were made from derived columns which have been replaced since."""
        return results.select(task for task in results if self._rows[task].is_done_by(results[task]))

    def _check_runs(self, results: Results, whose: str) -> None:
        """Raise DataError if the functions now give other values than in a run that made some of these results."""
        if self._has_weights and results:
            for earlier, now in repeat_other_runs(self._deriver, results, self._rows).values():
                check_probes_agree(earlier, now, whose)

    def _check_other_parts(self) -> None:
        """In a part, raise DataError if the shards that other parts have finished so far are of other weights."""
        if not self._options.keeps_work:
            with scratch_folder() as scratch:
                self._check_runs(self._download_other_parts(scratch), "another part")

    def _download_other_parts(self, folder: Path) -> Results:
        """Return the valid results of other parts, if this is a part and has functions to compare with them."""
        part = self._options.part
        if not (part and self._has_weights):
            return Results(folder, [])
        results = Results(folder, [task for task in self.tasks if not part.has(task)])
        self.download_results(results)
        return self._select_valid(results.select_present())

    def _check_rare_columns(self, result: TaskResult) -> None:
        """In an update, compare the stored columns that a dict has added to, although its first rows lacked them."""
        if not self._record.update or self._options.keeps_work:
            return
        functions = {function.label: function for function in self._user_functions}
        for name, (column, _) in result.facts["columns"].items():
            label = column["made_by"]
            if label in functions and name not in self._record.columns[label] and name not in self._compared:
                check_stored_rows(self._deriver, functions[label], [name], self._index)
                self._compared.add(name)

    def discard_work(self) -> None:
        """Delete the results of this run's tasks, and those of other parts that have other weights."""
        outdated_runs = set()
        with scratch_folder() as scratch:
            if others := self._download_other_parts(scratch):
                for run, (earlier, now) in repeat_other_runs(self._deriver, others, self._rows).items():
                    if find_differing_column(earlier, now):
                        outdated_runs.add(run)
        part, stored = self._options.part, self.store.sizes(WORK)
        for task in self.tasks:
            if self.result_file(task) not in stored:
                continue
            if not part or part.has(task) or (outdated_runs and self._read_run_of(task) in outdated_runs):
                self.store.remove(self.result_file(task))

    def _read_run_of(self, task: Task) -> str | None:
        """Read which run has made a task's result. Its own part may have restarted too, and replaced it by now."""
        data = read_sealed(self.store, self.result_file(task))
        return TaskResult.decode(data).facts["run"] if data else None

    # The tasks.

    def run_tasks(self, tasks: Sequence[Task]) -> Generator[TaskResult, None, None]:
        deriver, workers = self._deriver, min(self._options.workers, len(tasks))
        if workers > 1:
            _check_picklable(self._functions)
        catalog = None if self._needs_audio else self._dataset.catalog(*CATALOG_FIELDS)
        listed_idx = catalog["idx"].to_numpy() if catalog else np.empty(0)
        total = sum(len(self._rows[task].records) for task in tasks)
        with (
            scratch_folder() as scratch,
            progress("Deriving", total, "utterances") as advance,
            worker_pool(workers, deriver) as pool,
        ):

            def submit(task: Task) -> Future[TaskResult]:
                rows = self._rows[task]
                entries = catalog.take(np.searchsorted(listed_idx, rows.records["idx"])) if catalog else None
                return pool.submit(derive_shard, rows, entries, self.result_file(task), scratch)

            for number, result in enumerate(in_order(map(submit, tasks), 2 * workers - 2)):
                if number == 0:  # so that a wrong rate or other weights show now, and not after hours
                    self._check_first_rates(result)
                    self._check_other_parts()
                self._check_rare_columns(result)
                advance(len(result.rows))
                yield result
        self._check_other_parts()  # of any two parts, the one that ends later sees all of the other's results

    # The version.

    def draft_version(self, results: Results) -> Draft:
        record, base = self._record, self._dataset
        names = {name for result in results.values() for name in list_made_columns(result)}
        names.update(label for label in record.columns if not returns_dict(label))
        if self._rows and not names and not record.update:
            raise DataError(f"No utterance got a value from {next(iter(record.columns))}, so nothing was published.")
        derived = self._join_results(results, sorted(names))
        summary = [line for name in sorted(names) for line in self._describe_column(name, derived)]
        summary += [line for function in self._list_busy_functions() for line in function.remarks()]
        columns = {name: column for name, column in base.columns.items() if not column.is_derived} | derived.by_name
        columns |= self._declare_frame_rates(columns, derived, sorted(names))
        summary += [f"  dropped     {name}" for name in record.drops]
        summary += [f"  {name:<10}  {_describe_rate(rate)}" for name, rate in record.frame_rates.items()]
        if columns == base.columns:
            return Draft(manifest=None, summary=summary)
        provenance = {name: value for name, value in base.stored.provenance.items() if name != "entry"}
        changes = {
            "columns": columns,
            "phonemized": base.phonemized,
            "provenance": provenance | {"updates": base.version},
        }
        manifest = base.stored.model_copy(update=changes)
        check_bounds_keep_their_columns(base.stored, manifest)
        return Draft(manifest=manifest, files=derived.files, summary=summary)

    def _join_results(self, results: Results, names: Sequence[str]) -> DerivedColumns:
        """Return the new version's derived columns, of which the results replace or fill in these."""
        record, base = self._record, self._dataset
        derived = DerivedColumns(base, record.recipe, base.rates, self._view.lexicon)
        replaced = [] if record.update else list(filter(is_users_name, names))
        for name in (*record.drops, *replaced):
            derived.by_name.pop(name, None)
        derived.add_results(results.values(), {})
        if STATISTICS in names:
            tally = Tally()
            for result in results.values():
                tally.add_table(result.sums)
            derived.add_statistics(tally.table(), base.stored.utterances)
        return derived

    def _describe_column(self, provisional: str, derived: DerivedColumns) -> Iterator[str]:
        """Yield the summary's lines on a column. Raise if it is empty, or under --strict has gaps."""
        base, name = self._dataset, derived.name_for(provisional)
        column, old = derived.by_name.get(name), base.stored.derived_columns.get(name)
        if column is None:
            raise DataError(
                f"No utterance got a value for {provisional}, so nothing was published. Ready-made arrays go by the "
                f"keys, such as {base.catalog('key')['key'][0].as_py()}."
            )
        line = f"  {name:<10}  {counted(column.utterances, 'utterance')}"
        yield f"{line}, {size(sum(shard.bytes for shard in column.shards))}" if column.shards else line
        if self._record.update and old and old.made_by != column.made_by:
            yield f"  warning     the other rows of {name} were made by {old.made_by}"
        if lacking := base.stored.utterances - column.utterances:
            gap = f"{counted(lacking, 'utterance')} got no value for {name}"
            if self._options.strict:
                raise DataError(f"{gap}, so --strict published nothing.")
            yield f"  warning     {gap}; `TTSDataset.catalog` shows which"

    # Frame rates.

    def _declare_frame_rates(
        self, columns: dict[str, Column], derived: DerivedColumns, made: Sequence[str]
    ) -> dict[str, Column]:
        """Return the columns that get a rate, or new values at their old rate. Refuse one that the rows contradict."""
        self._check_rate_names([name for name, column in columns.items() if column.is_users])
        declared = {name: columns[name] for name in made if is_users_name(name)}
        declared |= {
            name: declare_frame_rate(name, columns[name], rate) for name, rate in self._record.frame_rates.items()
        }
        for name, column in declared.items():
            if column.frame_rate:
                rows = derived.read_index(name) if column.is_derived else self._read_packed_shapes(name)
                self._check_rate(name, column.frame_rate, rows)
        return declared

    def _check_rate_names(self, known: Sequence[str]) -> None:
        """Refuse a frame rate for a column that is not among the user's `known` ones."""
        for name in self._record.frame_rates:
            if name not in known or not is_users_name(name):
                fix = suggest(name, known) if known else "It has no column of your own."
                raise SettingsError(f"{self._dataset.url} has no column {name!r} to give a frame rate. {fix}")

    def _check_first_rates(self, result: TaskResult) -> None:
        for name in list_made_columns(result):
            if rate := self._record.frame_rates.get(name):
                self._check_rate(name, rate, read_made_rows(result, name))

    def _check_rate(self, name: str, rate: float, rows: pa.Table) -> None:
        """Check a rate against `rows` of a column's index, which have the `idx` and the shapes."""
        idx = rows["idx"].to_numpy()
        axes = [rows[field].to_numpy() for field in rows.column_names if field.startswith("axis_")]
        seconds = self._dataset.spread(self._index["idx"], self._index["samples"], idx) / self._view.rate
        check_frame_rate(
            name, rate, axes, seconds, lambda row: self._view.mix.look_up([int(idx[row])], "key")[0]["key"]
        )

    def _read_packed_shapes(self, name: str) -> pa.Table:
        """Return the `idx` and the shapes of a packed array, from samples of all lengths."""
        index = self._view.index(Reads())
        by_length = np.argsort(index["samples"], kind="stable")
        records = index[by_length[np.unique(np.linspace(0, len(index) - 1, SAMPLES_FOR_RATE).astype(int))]]
        axes = np.array([sample.columns[name].shape for sample in self._view.samples(records)]).T
        fields = {f"axis_{axis}": sizes.copy() for axis, sizes in enumerate(axes)}
        return pa.table({"idx": records["idx"].copy()} | fields)


def _describe_rate(rate: float | None) -> str:
    return "no time axis" if rate is None else f"{rate:g} frames a second"


def _check_picklable(functions: Sequence[ColumnFunction]) -> None:
    try:
        pickle.dumps(functions)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise SettingsError(
            f"The function cannot be sent to workers ({error}). Define it at the top of a module, or use one worker."
        ) from None
