"""Writes a dataset's utterances as files, in the form that another program reads."""

import gzip
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soundfile
import yaml
from numpy.typing import NDArray

from ttsstream.cli.console import progress
from ttsstream.datasets.packed import PackedDataset
from ttsstream.dsp.contours import energy
from ttsstream.dsp.mel import log_mel
from ttsstream.dsp.waveform import to_float
from ttsstream.errors import DataError, SettingsError, StorageError
from ttsstream.format.sample import Sample
from ttsstream.frontend.frontend import Frontend
from ttsstream.recipe.load import SYMBOL_PRESETS, changed, differences, flat
from ttsstream.recipe.model import Recipe
from ttsstream.transforms.level import levelled
from ttsstream_shard.corpus.columns import FIVE_COLUMNS
from ttsstream_shard.formats.packed import StoredClips, contents_of, entries_of, place_of
from ttsstream_shard.workers import in_order

THREADS = 8
Entry = dict[str, Any]


def unpack(source: PackedDataset, out: Path, form: str, *, mels: bool) -> Iterator[str]:
    contents, manifest = contents_of(source), source.manifest
    for column in ("text", "speaker", "emotion") if form != "nemo" else ():
        if len(keys := contents["key"].filter(pc.match_substring(contents[column], "|"))):
            raise DataError(f"The {column} of {keys[0]} holds a |, which such a list cannot. Export with --as nemo.")
    several = [name for name in ("corpus", "language") if len(contents[name].unique()) > 1]
    frontend = source.frontend(manifest.recipe)
    writer = _Writer(StoredClips(source.store, manifest.recipe), out, form, mels, frontend)
    sources: list[dict[str, Any]] = []
    try:
        if out.exists() and any(out.iterdir()):
            raise SettingsError(f"--out {out} is not empty. Give a new folder, so that no file is replaced.")
        out.mkdir(parents=True, exist_ok=True)
        with (
            ExitStack() as stack,
            ThreadPoolExecutor(THREADS) as pool,
            progress("Writing", len(contents), "utterances") as advance,
        ):
            lists: dict[tuple[Any, ...], TextIO] = {}
            tasks = (pool.submit(writer.write, entry) for entry in entries_of(contents))
            for about, line in in_order(tasks, 4 * THREADS):
                if (group := tuple(about.values())) not in lists:
                    stem = re.sub(r"[^\w-]", "_", "-".join(about[name][:50] for name in (*several, "split")))
                    name = f"{stem}.{'json' if form == 'nemo' else 'txt'}"
                    name = f"{len(lists)}-{name}" if (out / name).exists() else name
                    lists[group] = stack.enter_context((out / name).open("w", encoding="utf-8", newline="\n"))
                    sources.append({"path": name} | {key: value for key, value in about.items() if value is not None})
                lists[group].write(line + "\n")
                advance(1)
        _write_recipe(source, frontend, contents, out, form)
        _write_yaml(out / "sources.yaml", {"config": "recipe.yaml", "sources": sources})  # last: it marks the end
    except (OSError, RuntimeError) as error:  # RuntimeError is libsndfile's and torch's
        raise StorageError(
            f"Cannot write to {out}: {error}. Check the free space, and export to a new folder."
        ) from None
    yield f"Wrote {len(contents):,} utterances of version {manifest.version} to {out}"
    yield from (f"  {each['path']}" for each in sources)
    yield f"To convert them again: ttsstream-shard {out / 'sources.yaml'} --out URL"


@dataclass(frozen=True)
class _Writer:
    clips: StoredClips
    out: Path
    form: str
    mels: bool
    frontend: Frontend

    def write(self, entry: Entry) -> tuple[dict[str, Any], str]:
        """Write an utterance's files, and return what its list must have in common, and its line."""
        sample, key, recipe = self.clips.sample(place_of(entry)), entry["key"], self.clips.recipe
        row = {name: " ".join(entry[name].splitlines()) for name in ("text", "speaker", "emotion")}
        row |= {"audio": f"wavs/{key}.wav", "seconds": f"{entry['seconds']:.6f}"}
        soundfile.write(self._path(row["audio"]), sample.audio, recipe.audio.sample_rate, "PCM_16")
        extras = self._extras(key, sample)
        about = {name: entry[name] for name in ("corpus", "language", "split")}
        about["phonemized"] = bool(sample.details["phonemized"])
        if self.form == "nemo":
            self._nemo_features(key, sample)
            record = {"audio_filepath": row["audio"], "text": entry["text"], "duration": round(entry["seconds"], 6)}
            record |= {name: entry[name] for name in ("speaker", "emotion", "language")}
            record |= {column.partition(":")[0]: value for column, value in extras.items()}
            about |= {"features": "features", "columns": ",".join(extras) or None}
            return about, json.dumps(record, ensure_ascii=False).translate({0x2028: "\\u2028", 0x2029: "\\u2029"})
        columns = FIVE_COLUMNS
        if self.form == "fastpitch":
            voice = self.frontend.speaker_table.voice(entry["speaker"], entry["emotion"])
            row |= self._fastpitch_files(key, sample) | {"speaker": str(self.frontend.speaker_table.id_of(voice))}
            columns = ("audio", "pitch", "text", *["speaker"] * any(self.frontend.speaker_ids.values()))
        if any(re.search("[|\r\n]", value) for value in extras.values()):
            raise DataError(f"A column of {key} holds a | or a line break, which a list cannot. Export with --as nemo.")
        about["columns"] = ",".join([*columns, *extras])
        return about, "|".join([*(row[name] for name in columns), *extras.values()])

    def _extras(self, key: str, sample: Sample) -> dict[str, str]:
        extras = {f"{name}:text": str(value) for name, value in sample.details.get("extras", {}).items()}
        for name, array in sample.arrays.items():
            if not re.fullmatch(r"\w+", name):
                raise DataError(f"The sample {key} has an array named {name!r}, which is no name. Restore the dataset.")
            extras[f"{name}:npy"] = f"arrays/{name}/{key}.npy"
            np.save(self._path(extras[f"{name}:npy"]), array)
        return extras

    def _fastpitch_files(self, key: str, sample: Sample) -> dict[str, str]:
        torch = import_module("torch")  # late: conversion does without it, and each worker would pay for it
        torch.save(torch.tensor(sample.pitch[:1]), self._path(f"pitch/{key}.pt"))
        if self.mels:
            torch.save(torch.tensor(self._mel(sample)), self._path(f"mels/{key}.pt"))
        return {"pitch": f"pitch/{key}.pt"} | ({"audio": f"mels/{key}.pt"} if self.mels else {})

    def _nemo_features(self, key: str, sample: Sample) -> None:
        features = {"pitch": sample.pitch[0], "voiced_mask": sample.pitch[0] > 0}
        for name, values in (features | {"energy": energy(self._mel(sample), "norm")}).items():
            np.save(self._path(f"features/{name}/wavs/{key}.npy"), values)

    def _mel(self, sample: Sample) -> NDArray[np.float32]:
        recipe = self.clips.recipe
        return log_mel(levelled(to_float(sample.audio), recipe.audio), recipe.audio.sample_rate, recipe.mel)

    def _path(self, name: str) -> Path:
        (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        return self.out / name


def _write_recipe(source: PackedDataset, frontend: Frontend, contents: pa.Table, out: Path, form: str) -> None:
    """Write the recipe with the files that it names, and with whatever tables a new conversion would make otherwise."""
    manifest, files = source.manifest, dict[str, tuple[str, Any]]()
    recipe, updated = manifest.recipe, "updates" in manifest.provenance
    settings: dict[str, Any] = {"audio.trim_db": None, "select.keys": None, "select.exclude_keys": None}
    if lexicon := source.lexicon():
        entries = [line.partition(" ")[::2] for line in gzip.decompress(lexicon).decode().splitlines()]
        files["text.dictionary"] = "dictionary", "".join(f"{word}  {phones}\n" for word, phones in entries if phones)
        files["text.heteronyms"] = "heteronyms", "".join(f"{word}\n" for word, phones in entries if not phones)
    if updated or recipe.text.symbols not in SYMBOL_PRESETS:
        files["text.symbols"] = "symbols.json", manifest.tables.symbols
    if updated or len(contents) < manifest.totals.rows:  # a rejected row may have had an id of its own
        settings |= {"speakers.ids": frontend.speaker_ids, "speakers.accent_ids": frontend.accent_ids}
    statistics = frontend.statistics
    if form == "fastpitch":  # its lists know speakers only by number, and no emotions
        (out / "speaker_ids.json").write_text(json.dumps(frontend.speaker_ids, indent=1))
        statistics = {
            str(number): frontend.speaker_table.statistics_of(name) for name, number in frontend.speaker_ids.items()
        }
        statistics["default"] = next(iter(statistics.values()))
        settings |= {"speakers.numbered": True, "speakers.combine_emotion": False}
        settings |= dict.fromkeys(["speakers.map", "speakers.ids"])
        settings |= {f"select.{how}{what}": None for how in ("", "exclude_") for what in ("speakers", "emotions")}
    if updated or manifest.statistics.given:
        files["speakers.stats"] = "speaker_stats.json", {name: each.model_dump() for name, each in statistics.items()}
    for key, (name, content) in files.items():
        (out / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        settings[key] = name
    recipe = changed(recipe, settings, "the export")
    values = json.loads(json.dumps(flat(recipe)))
    _write_yaml(out / "recipe.yaml", {key: values[key] for key in differences(recipe, Recipe())})


def _write_yaml(path: Path, document: dict[str, Any]) -> None:
    path.write_text(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), encoding="utf-8")
