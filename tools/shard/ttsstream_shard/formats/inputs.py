"""The command's SOURCE arguments: the YAML files that stand for several, and the order in which all are read."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ttsstream.errors import SettingsError, some, suggest
from ttsstream.format.fields import FieldMap
from ttsstream.writing import PRESETS, explain, read_yaml, without_secrets
from ttsstream_shard.corpus.filesystem import forget_stores
from ttsstream_shard.corpus.lines import Lines, OneColumn, list_at
from ttsstream_shard.corpus.records import have_text
from ttsstream_shard.corpus.spec import PATH_KEYS, Labels, Listing, Spec
from ttsstream_shard.formats import radmmm_yaml
from ttsstream_shard.formats.base import OPTIONAL, Source, SourceContext
from ttsstream_shard.formats.registry import sources_for


@dataclass
class Inputs:
    """The sources of one command."""

    sources: list[Source] = field(default_factory=list)
    config: str | None = None  # the recipe that the sources suggest
    settings: dict[str, Any] = field(default_factory=dict)  # and the keys that they set
    opened: list[tuple[Source, Labels]] = field(default_factory=list)

    def unused(self, flags: Mapping[str, Any]) -> list[str]:
        """Return the flags that no source has made use of, once all are read."""
        given = [key for key in (*sorted(OPTIONAL), "speaker", "language") if flags.get(key) not in (None, False)]
        used = {
            key
            for source, labels in self.opened
            for key in source.settings | labels.used
            if getattr(source.spec, key) == flags.get(key)
        }
        return [f"--{key.replace('_', '-')}" for key in given if key not in used]


def read_inputs(
    arguments: Sequence[str], flags: Mapping[str, Any], say: Callable[[str], None], *, in_place: bool = False
) -> Inputs:
    """Return the sources that the arguments stand for. `flags` apply to each that does not say otherwise."""
    inputs = Inputs()
    forget_stores()
    for argument in arguments:
        entries: list[dict[str, Any]] = [{"path": argument}]
        if argument.lower().endswith((".yaml", ".yml")):
            document = read_yaml(argument)
            if radmmm_yaml.is_data_config(document):
                entries, settings = radmmm_yaml.read_data_config(argument, document, say)
                inputs.config, inputs.settings = "radmmm", inputs.settings | settings
            else:
                entries = _read_source_entries(argument, document, inputs)
        for entry in entries:
            given = {key: value for key, value in entry.items() if value is not None}
            inputs.sources += sources_for(spec_of(argument, dict(flags) | given), in_place=in_place)
    return inputs


def open_sources(
    inputs: Inputs, held_out: Sequence[Spec], scratch: Path
) -> Iterator[tuple[Spec, str, Listing | Lines]]:
    """Yield the train sources for `gather`, and then the others.

    A held-out source belongs to the train source before it in a YAML file, and to the first one if it is a flag's.
    """
    paths = [source.spec.path for source in inputs.sources if source.spec.split == "train"]
    train: list[Listing] = []
    waiting: list[tuple[Source, int]] = []
    for source in inputs.sources:
        if source.spec.split == "train":
            train.append(source.read(SourceContext(scratch, paths)))
            inputs.opened.append((source, train[-1].labels))
            yield source.spec, source.fingerprint(), train[-1]
        else:
            waiting.append((source, max(0, len(train) - 1)))
    for source, owner in [*waiting, *((source, 0) for spec in held_out for source in sources_for(spec))]:
        content = _open_held_out(source, SourceContext(scratch, part_of=train[owner] if train else None))
        if isinstance(content, Listing):
            inputs.opened.append((source, content.labels))
        yield source.spec, source.fingerprint(), content


def _open_held_out(source: Source, context: SourceContext) -> Listing | Lines:
    """Return a held-out source's rows, or its lines if those only name rows of other sources."""
    if not source.spec.no_audio or source.dataset or source.sample_records() is not None:
        with suppress(OneColumn):
            return source.read(context)
    return Lines(list_at(source.spec.path), source.spec.encoding)


def fit_to_records(source: Source) -> None:
    """Check a source that lists rows without audio. If its records have no text, it is taken as with --no-text."""
    spec, place, records = source.spec, without_secrets(source.spec.path), source.sample_records()
    if records is None:
        raise SettingsError(
            f"{place}: --no-audio reads Parquet, Arrow, JSON and our own datasets. Give such a file, or convert this "
            "source with its audio, and then copy that dataset with --no-audio."
        )
    if not any(column.endswith(":npy") for column in FieldMap.parse(spec.columns).own):
        fields = f" Its fields are {some(records[0], 30)}." if records else ""
        raise SettingsError(
            f"{place}: --no-audio needs an array in place of the audio. Name one, as in --columns codes:npy.{fields}"
        )
    if records and not (spec.no_text or have_text(spec, records)):
        source.spec = spec.model_copy(update={"no_text": True, "is_no_text_inferred": True})


def _read_source_entries(path: str, document: Any, inputs: Inputs) -> list[dict[str, Any]]:
    """Return the keys of each source in a YAML file of ours, and put its `config` into `inputs`."""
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


def spec_of(origin: str, entry: dict[str, Any]) -> Spec:
    """Return the Spec with these keys. An error names `origin`."""
    unknown = [key for key in entry if key not in Spec.model_fields]
    if unknown:
        raise SettingsError(
            f"{origin}: a source has no key {unknown[0]!r}. {suggest(str(unknown[0]), Spec.model_fields)}"
        )
    if not entry.get("path"):
        raise SettingsError(f"{origin}: a source has no path. Give its list, folder or shards.")
    try:
        return Spec.model_validate(entry)
    except ValidationError as error:
        raise SettingsError(f"{origin}: {explain(error)}.") from None
