"""What all exports share: the audio files, a list for each split, and the recipe that converts them again."""

import gzip
import json
import re
import shlex
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO, TypeVar

import numpy as np
import soundfile
import yaml
from numpy.typing import NDArray

from ttsstream.cli.console import progress
from ttsstream.errors import SettingsError, StorageError, counted
from ttsstream.format.manifest import Resampling
from ttsstream.format.sample import Sample
from ttsstream.writing import (
    CORPUS_FILTERS,
    SYMBOL_PRESETS,
    Recipe,
    Snapshot,
    View,
    as_stored,
    at_recipes_rate,
    changed,
    differences,
    flat,
    idx_passing_stored_filters,
    load_clip,
    log_mel,
    pitch_of,
)
from ttsstream_shard.corpus.extras import carry_columns, column_flag, conform_value
from ttsstream_shard.corpus.records import export_field_of
from ttsstream_shard.corpus.stored import Entry, contents_of, entries_of
from ttsstream_shard.workers import in_order

THREADS = 8
Made = TypeVar("Made")


class Export:
    """The rows of a dataset that its stored filters keep, on their way into the folder `out`.

    A null in `given` lifts a filter. A format may change `settings`, `statistics` and `resamples` before it writes.
    """

    def __init__(self, dataset: Snapshot, out: Path, *, mels: bool, given: Mapping[str, Any]) -> None:
        dataset.require_audio("An export")
        self.out, self.mels, self.columns = out, mels, carry_columns(dataset.stored)
        self.column_flags = [column_flag(name, column) for name, column in self.columns.items()]
        contents, self._clips = contents_of(dataset, with_derived=True)
        self.contents = contents.filter(np.isin(contents["idx"], idx_passing_stored_filters(dataset, given)))
        self._left_out = len(contents) - len(self.contents)
        self.frontend = View(dataset).frontend("none")
        self.speaker_ids = self._ids_in_use() if self._left_out else self.frontend.speaker_ids
        self.resamples = False  # the audio files have the recipe's rate, and not each its clip's own
        self.sources: list[dict[str, Any]] = []
        self.settings: dict[str, Any] = {}
        self.statistics = self.frontend.statistics
        if self._left_out:
            self.statistics = {name: figures for name, figures in self.statistics.items() if name in self._voices}
        self._dataset, self._recipe = dataset, dataset.manifest.recipe

    def run(self, write: Callable[["Export"], None]) -> Iterator[str]:
        """Export with a format's `write`, and return the summary's lines."""
        out = self.out
        try:
            if out.exists() and any(out.iterdir()):
                raise SettingsError(f"--out {out} is not empty. Give a new folder, so that no file is replaced.")
            write(self)
            self._write_recipe()
            self._write_sources()  # which marks the end
        except (OSError, RuntimeError) as error:  # RuntimeError is libsndfile's and torch's
            raise StorageError(
                f"Cannot write to {out}: {error}. Check the free space, and export to a new folder."
            ) from None
        utterances = counted(len(self.contents), "utterance")
        yield f"Wrote {utterances} of version {self._dataset.manifest.version} to {out}"
        yield from (f"  {each['path']}" for each in self.sources)
        if self._left_out:
            yield f"The dataset's filters left out {self._left_out:,} more. --set select.KEY=null lifts a filter."
        yield f"To convert them again: ttsstream-shard {shlex.quote(str(out / 'sources.yaml'))} --out URL"

    def map_rows(self, make: Callable[[Entry, Sample], Made]) -> Generator[tuple[Made, dict[str, Any]], None, None]:
        """Yield what `make` returns for each row, in several threads, with the keys of `Spec` that fit the row."""

        def task(row: Entry) -> tuple[Made, dict[str, Any]]:
            sample = self._clips.sample(row["record"])
            sample.columns = {name: conform_value(sample.columns[name], self.columns[name]) for name in self.columns}
            spec = {name: row[name] for name in ("corpus", "language", "split")}
            if not self._dataset.has_text:
                spec["no_text"] = True
            return make(row, sample), spec | {"phonemized": bool(sample.details["phonemized"])}

        with ThreadPoolExecutor(THREADS) as pool, progress("Writing", len(self.contents), "utterances") as advance:
            for result in in_order((pool.submit(task, row) for row in entries_of(self.contents)), 4 * THREADS):
                yield result
                advance(1)

    def add_source(self, name: str, spec: dict[str, Any], columns: Sequence[str] = ()) -> None:
        """Enter a file in sources.yaml. `columns` are those that its lines have before the user's own."""
        source = {"path": name} | spec
        if columns or self.columns:
            source["columns"] = ",".join([*columns, *self.column_flags])
        self.sources.append(source)

    def write_lists(
        self, extension: str, make_line: Callable[[Entry, Sample], str], columns: Sequence[str] = (), **keys: str
    ) -> None:
        """Write the audio, the user's arrays, and a list for each split, corpus and language.

        `make_line` gets the row with its new `audio` path, and the sample with a path in place of each array.
        `columns` and the further `keys` of `Spec` read the lists again.
        """
        name_parts = [name for name in ("corpus", "language") if len(self.contents[name].unique()) > 1] + ["split"]

        def write_row(row: Entry, sample: Sample) -> str:
            audio = f"wavs/{row['key']}.wav"
            self._write_audio(audio, sample)
            for name, column in self.columns.items():
                if column.kind == "array":
                    np.save(self.path(path := f"arrays/{name}/{row['key']}.npy"), sample.columns[name])
                    sample.columns[name] = path
            return make_line(row | {"audio": audio}, sample)

        with ExitStack() as stack:
            lists: dict[tuple[Any, ...], TextIO] = {}
            for line, spec in stack.enter_context(closing(self.map_rows(write_row))):
                group = tuple(spec.values())
                if group not in lists:
                    name = re.sub(r"[^\w-]", "_", "-".join(spec[part][:50] for part in name_parts)) + f".{extension}"
                    if self.path(name).exists():
                        name = f"{len(lists)}-{name}"
                    lists[group] = stack.enter_context(self.path(name).open("w", encoding="utf-8", newline="\n"))
                    self.add_source(name, spec | keys, columns)
                lists[group].write(line + "\n")

    def mel(self, sample: Sample) -> NDArray[np.float32]:
        return log_mel(load_clip(sample, self._recipe), self._recipe.audio.sample_rate, self._recipe.mel)

    def hertz(self, sample: Sample) -> NDArray[np.float32]:
        """Return a sample's stored f0, or track it."""
        pitch = sample.pitch if sample.pitch.size else pitch_of(load_clip(sample, self._recipe), self._recipe)
        return np.asarray(pitch[0])

    def path(self, name: str) -> Path:
        """Return the place of a file to write, in a folder that exists."""
        (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        return self.out / name

    def _write_audio(self, name: str, sample: Sample) -> None:
        samples, rate = sample.audio, sample.details["sample_rate"]
        if self.resamples and rate != self._recipe.audio.sample_rate:
            settings = self._recipe.audio.model_copy(update={"trim_db": None})
            resampled = at_recipes_rate(samples, rate, settings)
            samples, rate = as_stored(resampled, settings.sample_rate, settings, at_own_rate=False)[:2]
        soundfile.write(self.path(name), samples, rate, "PCM_16")

    def _write_sources(self) -> None:
        document: dict[str, Any] = {"config": "recipe.yaml", "lineage": self._lineage()}
        if self.columns:
            document["stored_columns"] = {
                name: column.model_dump(mode="json", exclude_defaults=True) for name, column in self.columns.items()
            }
        _write_yaml(self.out / "sources.yaml", document | {"sources": self.sources})

    def _lineage(self) -> dict[str, Any]:
        """Return what a conversion of the export must know of the dataset, and cannot see in its files."""
        lineage, settings = self._dataset.lineage, self._recipe.audio
        speakers = set(self.contents["speaker"].unique().to_pylist())
        changes: dict[str, Any] = {"made_up_speakers": tuple(sorted(speakers.intersection(lineage.made_up_speakers)))}
        if self.resamples and View(self._dataset).resamples:
            own = Resampling(sample_rate=settings.sample_rate, resampler=settings.resampler)
            changes["resampled"] = (*(lineage.resampled or ()), own)
        return lineage.model_copy(update=changes).model_dump(mode="json")

    @cached_property
    def _voices(self) -> set[str]:
        """The voices of the exported rows. No file should name a speaker whom a filter leaves out."""
        pairs = self.contents.group_by(["speaker", "emotion"]).aggregate([]).to_pylist()
        return {self.frontend.speaker_table.voice(**pair) for pair in pairs}

    def _ids_in_use(self) -> dict[str, int]:
        """Return the ids of the exported rows' speakers."""
        renames = self.frontend.recipe.speakers.map or {}
        names = {renames.get(voice, voice) for voice in self._voices}
        return {name: number for name, number in self.frontend.speaker_ids.items() if name in names}

    def _write_recipe(self) -> None:
        """Write the recipe with the files that it names, and with any table that a new conversion would change."""
        manifest, frontend, files = self._dataset.manifest, self.frontend, dict[str, tuple[str, Any]]()
        updated = "updates" in manifest.provenance
        settings: dict[str, Any] = dict.fromkeys(["audio.trim_db", *CORPUS_FILTERS])  # both have been applied
        if self._left_out and (renames := self._recipe.speakers.map):
            settings["speakers.map"] = {old: new for old, new in renames.items() if old in self._voices} or None
        if lexicon := self._dataset.lexicon:
            words = [line.partition(" ")[::2] for line in gzip.decompress(lexicon).decode().splitlines()]
            files["text.dictionary"] = "dictionary", "".join(f"{word}  {phones}\n" for word, phones in words if phones)
            files["text.heteronyms"] = "heteronyms", "".join(f"{word}\n" for word, phones in words if not phones)
        if updated or self._recipe.text.symbols not in SYMBOL_PRESETS:
            files["text.symbols"] = "symbols.json", manifest.tables.symbols
        if updated or len(self.contents) < manifest.totals.rows:  # a rejected row may have had an id of its own
            settings |= {"speakers.ids": self.speaker_ids, "speakers.accent_ids": frontend.accent_ids}
        if updated or manifest.statistics.given:
            files["speakers.stats"] = "speaker_stats.json", {k: v.model_dump() for k, v in self.statistics.items()}
        for key, (name, content) in files.items():
            self.path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
            settings[key] = name
        recipe = changed(self._recipe, settings | self.settings, "the export")
        values = json.loads(json.dumps(flat(recipe)))
        _write_yaml(self.path("recipe.yaml"), {key: values[key] for key in differences(recipe, Recipe())})


def name_own_fields(sample: Sample) -> dict[str, Any]:
    """Return the user's columns of an exported sample as fields of a record, none of which is a format's own."""
    return {export_field_of(name): value for name, value in sample.columns.items()}


def _write_yaml(path: Path, document: dict[str, Any]) -> None:
    path.write_text(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), encoding="utf-8")
