"""The command's SOURCE arguments: which kind each is, and the YAML files that stand for several."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ttsstream.datasets.packed import PackedDataset
from ttsstream.errors import SettingsError, suggest
from ttsstream.recipe.load import PRESETS, explain, read_yaml
from ttsstream.storage.store import Store
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.rows import Listing
from ttsstream_shard.corpus.spec import PATH_KEYS, Labels, Spec, corpus_name
from ttsstream_shard.formats import folder, nemo
from ttsstream_shard.formats import packed as stored
from ttsstream_shard.formats import tars as shards
from ttsstream_shard.formats.filelist import FileList, OneColumn
from ttsstream_shard.pack import radmmm_yaml as radmmm


@dataclass
class Inputs:
    specs: list[Spec] = field(default_factory=list)
    config: str | None = None  # the recipe that the sources suggest
    settings: dict[str, Any] = field(default_factory=dict)  # and the keys that they set
    datasets: dict[str, PackedDataset] = field(default_factory=dict)  # those of our own among them


def read_inputs(arguments: Sequence[str], flags: Mapping[str, Any], say: Callable[[str], None]) -> Inputs:
    """`flags` apply to every source that does not say otherwise."""
    inputs = Inputs()
    for argument in arguments:
        entries: list[dict[str, Any]] = [{"path": argument}]
        if argument.lower().endswith((".yaml", ".yml")):
            document = read_yaml(argument)
            if radmmm.is_data_config(document):
                entries, settings = radmmm.read_data_config(argument, document, say)
                inputs.config, inputs.settings = "radmmm", inputs.settings | settings
            else:
                entries = _listed_sources(argument, document, inputs)
        for entry in entries:
            inputs.specs.append(_spec(argument, dict(flags) | {k: v for k, v in entry.items() if v is not None}))
    for spec in inputs.specs:
        is_url = "://" in spec.path and not shards.SHARD.fullmatch(spec.path)
        if is_url or all(Path(spec.path, name).exists() for name in ("manifest.json", "versions")):
            inputs.datasets[spec.path] = PackedDataset.open(Store(spec.path))
    return inputs


def open_sources(inputs: Inputs, held_out: Sequence[Spec], scratch: Path) -> Iterator[tuple[Spec, Listing | Lines]]:
    """Yield the train sources, and then the others. Plain `Lines` only name clips of earlier ones.

    A held-out source belongs to the train source before it in a YAML file, and to the first one if it is a flag's.
    """
    namesakes = [spec.path for spec in inputs.specs if spec.split == "train"]
    owners: list[tuple[Labels, FileList | None]] = []
    waiting: list[tuple[Spec, int]] = []
    for spec in inputs.specs:
        if spec.split == "train":
            listing, labels, file_list = _open(spec, inputs, scratch, namesakes, (None, None))
            owners.append((labels, file_list))
            yield spec, listing
        else:
            waiting.append((spec, max(0, len(owners) - 1)))
    for spec, number in [*waiting, *((spec, 0) for spec in held_out)]:
        try:
            yield spec, _open(spec, inputs, scratch, (), owners[number] if owners else (None, None))[0]
        except OneColumn:
            yield spec, Lines(spec.path, spec.encoding)


def _open(
    spec: Spec, inputs: Inputs, scratch: Path, namesakes: Sequence[str], owner: tuple[Labels | None, FileList | None]
) -> tuple[Listing, Labels, FileList | None]:
    if spec.path.startswith("pipe:"):
        raise SettingsError(f"{spec.path} would run a shell. Give the shards' URL, such as s3://bucket/a-{{0..9}}.tar.")
    if shards.SHARD.fullmatch(spec.path):
        labels = Labels(spec, shards.shard_set_name(spec.path), owner[0])
        return shards.shards_listing(labels, scratch), labels, None
    if spec.path in inputs.datasets:
        source = inputs.datasets[spec.path]
        labels = Labels(spec, next(iter(source.manifest.tables.corpora)))
        return stored.stored_listing(source, labels), labels, None
    if os.path.isdir(spec.path):
        if not (usual := Path(spec.path, "metadata.csv")).exists():
            labels = Labels(spec, os.path.basename(os.path.abspath(spec.path)), owner[0])
            return folder.folder_listing(labels), labels, None
        spec = spec.model_copy(update={"path": str(usual)})  # LJSpeech's folder
    lines, labels = Lines(spec.path, spec.encoding), Labels(spec, corpus_name(spec.path, namesakes), owner[0])
    if nemo.is_manifest(lines):
        return nemo.manifest_listing(lines, labels), labels, None
    file_list = FileList(lines, labels, owner[1])
    return file_list.listing(), labels, file_list


def _listed_sources(path: str, document: Any, inputs: Inputs) -> list[dict[str, Any]]:
    if not isinstance(document, dict) or not isinstance(document.get("sources"), list) or not document["sources"]:
        raise SettingsError(
            f"{path} has neither a list of `sources`, each with its `path`, nor RAD-MMM's data.training_files. "
            "Give a recipe's YAML file with --config."
        )

    def beside(name: Any) -> Any:
        return os.path.join(os.path.dirname(path), name) if isinstance(name, str) and "://" not in name else name

    shared = {key: value for key, value in document.items() if key not in ("sources", "config")}
    if config := document.get("config"):
        inputs.config = str(config if str(config) in PRESETS else beside(config))
    entries = [shared | (entry if isinstance(entry, dict) else {"path": entry}) for entry in document["sources"]]
    return [{key: beside(value) if key in PATH_KEYS else value for key, value in entry.items()} for entry in entries]


def _spec(origin: str, entry: dict[str, Any]) -> Spec:
    for key in entry.keys() - Spec.model_fields.keys():
        raise SettingsError(f"{origin}: a source has no key {key!r}. {suggest(str(key), Spec.model_fields)}")
    if not entry.get("path"):
        raise SettingsError(f"{origin}: a source has no path. Give its list, folder or shards.")
    try:
        return Spec.model_validate(entry)
    except ValidationError as error:
        raise SettingsError(f"{origin}: {explain(error)}.") from None
