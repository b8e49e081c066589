"""Stages: decoding, featurizing and collating as steps of a stock WebDataset pipeline."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ttsstream.audio.decode import decode_audio, decode_segment, read_header
from ttsstream.audio.storing import Stored, as_stored
from ttsstream.audio.user_code import Hooks, Tokenizer, UserCode
from ttsstream.errors import DataError, SettingsError
from ttsstream.features.registry import FEATURES
from ttsstream.features.resolve import BatchRequest
from ttsstream.features.utterance import Utterance
from ttsstream.format.columns import Column
from ttsstream.format.fields import TIMES, FieldMap, Record, bare
from ttsstream.format.foreign import AUDIO_FIELDS, by_clip, check_text_has_one_clip, fields_ending, record_of
from ttsstream.format.manifest import speaker_emotion
from ttsstream.format.sample import NO_PITCH, Sample, read_npy
from ttsstream.frontend.build import frontend_without_data
from ttsstream.frontend.frontend import Frontend
from ttsstream.frontend.text.spelling import spell
from ttsstream.frontend.text.symbols import split_symbols
from ttsstream.layouts.layout import plain
from ttsstream.layouts.registry import LayoutChoice
from ttsstream.loading.collate import Collator, RowValues
from ttsstream.loading.lengths import longest
from ttsstream.loading.padding import join_rows
from ttsstream.loading.sharing import StreamMemory
from ttsstream.loading.trainers import process_group, rank_and_world_size
from ttsstream.plan.hashing import key_of
from ttsstream.plan.options import whole_number
from ttsstream.plan.selection import passes_filters
from ttsstream.recipe.load import changed, configured
from ttsstream.recipe.model import Recipe

BY_NAME = FieldMap()
NUMBERS = "\0numbers"  # stands for all speakers whose names are their ids: those cannot share one


class Stages:
    """Computes ttsstream's features and batches inside your own `webdataset` pipeline, over any WebDataset shards.

    Use `featurize` as a `map` step, and `collate` as the collation function. Leave `.decode()` out of the pipeline,
    because `featurize` decodes the samples itself. Your pipeline decides the order of the samples, so you do not get a
    `TTSDataset`'s exact epochs or its exact resume. Reference clips are not available.

    Stages finds the text, the labels and the segment times under the same field names as a conversion does. Unlike a
    conversion, it does not remove a clip id from the start of a text. If the batch needs f0 and a sample has none
    stored, Stages tracks it. The stored f0 of a converted dataset is used whenever its rate and length match the
    recipe, whichever flavor of pYIN tracked it.

    For the shards of a converted dataset, pass that dataset's frontend as `config`. Without a frontend, Stages never
    sees the whole corpus, so you must provide what a conversion would have collected:

    - Set `text.symbols` to a fixed symbol table, or pass a tokenizer.
    - Set `speakers.stats` if the recipe standardizes f0 or energy by measured statistics.
    - Set `speakers.ids` if the batch has speaker ids and there are several speakers. If the speakers' names are
      numbers, you can set `speakers.numbered` instead.
    - Set `speakers.accent_ids` if the batch has language ids and there are several languages.

    Without such a table of ids, a second speaker or language raises an error. On several ranks, even the first name
    raises an error, because another rank may have met another name.

    By default, a sample gets new random draws each time that it comes. To make the draws reproducible, call
    `set_epoch`.

    Args:
        config: The settings for the features. Pass the `Frontend` of a dataset or a model, the name of a preset, or the
            path of a recipe's YAML file.
        overrides: Recipe keys to change. They are not allowed if `config` is a frontend.
        layout, tokenizer, hooks: These have the same meaning as for `TTSDataset`.
        text_field: The tar member or the JSON field that holds the text. By default the usual names are tried.
        seed: The seed for the random draws. Each epoch gets its own draws from this seed.

    Attributes:
        frontend: The `Frontend` in use, with the text pipeline, the id tables and the scaling of f0 and energy.

    Raises:
        SettingsError: The recipe needs a symbol table or statistics, and you have not provided them.

    Example:
        >>> import glob, webdataset
        >>> stages = Stages(TTSDataset("data/multi", batch_size=8).frontend)
        >>> urls = [f"pipe:cat {path}" for path in glob.glob("data/multi/shards/*.tar")]
        >>> shards = webdataset.WebDataset(urls, shardshuffle=False)
        >>> batches = shards.map(stages.featurize).batched(8, collation_fn=stages.collate)
        >>> next(iter(batches))["mel"].shape[:2]
        torch.Size([8, 80])
    """

    def __init__(
        self,
        config: Frontend | str = "default",
        *,
        overrides: Mapping[str, Any] | None = None,
        layout: LayoutChoice = "radmmm",
        tokenizer: Tokenizer | None = None,
        hooks: Hooks | None = None,
        text_field: str | None = None,
        seed: int = 0,
    ) -> None:
        self._user, self._memory = UserCode(tokenizer, hooks), StreamMemory()
        self._fields = FieldMap.parse(None, text_field)
        if isinstance(config, Frontend) and overrides:
            raise SettingsError("A frontend has its settings. Give the overrides to the TTSDataset that it comes from.")
        self.frontend = config if isinstance(config, Frontend) else _from_recipe(config, overrides or {}, tokenizer)
        recipe, self._layout, self._seed = self.frontend.recipe, layout, seed
        if recipe.reference.fields:
            raise SettingsError("A stream cannot choose a speaker's other clip. Load references with a TTSDataset.")
        self._collators: dict[tuple[tuple[str, str], ...], Collator] = {}
        # Until a sample shows the columns, any name that is none of ours is taken for one.
        named = {name.removesuffix("_shape") for name in (*(recipe.batch.fields or ()), *(recipe.batch.pad or ()))}
        self._collator = self._collator_for(
            dict.fromkeys(named - FEATURES.keys() - self._user.hooks.features.keys(), "")
        )
        self._needs_text = recipe.has_tokens or self._collator.resolution.demands_text
        self._filters_any_shard = not isinstance(config, Frontend)  # a frontend's filters are of its own dataset
        self._rank, self._world_size = rank_and_world_size(None, None)

    def __repr__(self) -> str:
        return f"Stages({self.frontend!r}, layout={self._collator.layout.name!r})"

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the random draws depend on from now on. Epochs count from 0.

        The choice also reaches workers that are already running.
        """
        self._memory.set_epoch(whole_number("epoch", epoch, least=0))

    def featurize(self, sample: Mapping[str, Any]) -> dict[str, Any] | None:
        """Decode one WebDataset sample, compute its features, and return an item for `collate`.

        The item is a dict. Its `__key__` is the sample's key. Its `frames` is the number of mel frames, which you can
        use to bucket the items by length.

        The result is None if the recipe's filters on labels, keys or numbers leave the sample out. The `map` step of
        `webdataset` skips such a result. If `config` is a frontend, its filters apply only to the shards of a converted
        dataset.

        Raises:
            DataError: The sample has no usable audio or no usable text.
            SettingsError: The sample's speaker or language cannot be given an id of its own.
        """
        key = str(sample.get("__key__"))
        try:
            stored = self._decode(key, sample)
        except SettingsError:
            raise
        except ValueError as error:
            raise DataError(
                f"{sample.get('__url__')}: the sample {key} is unusable: {str(error).rstrip('.')}."
            ) from None
        if stored is None:
            return None
        collator = self._collator_for(stored.columns)
        resolution, epoch = collator.resolution, self._memory.epoch_for(key, self._ranks()[0])
        utterance = Utterance(stored, resolution.setup(self.frontend, self._user, self._seed), epoch)
        lengths = longest(collator.lengths_of([utterance], resolution))
        if resolution.aligns and lengths["tokens"] > lengths["frames"]:
            raise DataError(f"{sample.get('__url__')}: the sample {key} is unusable: it has more tokens than frames.")
        return {"__key__": key, "frames": utterance.frames, "values": collator.values_of([utterance], resolution)}

    def collate(self, items: Sequence[Mapping[str, Any]]) -> Any:
        """Pad a list of items from `featurize`, and return them as one batch in the chosen layout."""
        rows = RowValues(*map(join_rows, zip(*(item["values"] for item in items), strict=True)))
        return plain(self._collator.deliver(self._collator.pad(rows, longest(rows.lengths))))

    def _collator_for(self, values: Mapping[str, Any]) -> Collator:
        """Return the collator for samples with columns like these. A stream has no manifest to declare them."""
        columns = {name: Column.of_value(value, 0, "samples") for name, value in sorted(values.items())}
        forms = tuple((name, column.form) for name, column in columns.items())
        if forms not in self._collators:
            request = BatchRequest(
                recipe=self.frontend.recipe,
                columns=columns,
                users_features=tuple(self._user.hooks.features),
                has_audio_hook=self._user.changes_audio,
            )
            self._collators[forms] = Collator(request, self._layout, self._user.pad, raw=False)
        return self._collators[forms]

    def _decode(self, key: str, fields: Mapping[str, Any]) -> Sample | None:
        """Return what a dataset would have stored of a sample, or None if the filters leave it out."""
        recipe = self.frontend.recipe
        clips = by_clip(fields)
        if self._needs_text:
            check_text_has_one_clip(clips)
        fields = clips[0]
        document = dict(record_of(fields, self._fields))
        labels = {"text": ""} | {name: value for name, value in self._fields.read(document).items() if value}
        if self._needs_text and "text" not in self._fields.choose(document):
            names = ", ".join(name for name in [*fields, *document] if not name.startswith("__"))
            raise ValueError(f"it has no text among {names:.200}; name the field that holds it")
        is_ours = {"cleaned", "idx", "audio"} <= document.keys()
        if (is_ours or self._filters_any_shard) and not passes_filters(recipe.select, key, document | labels):
            return None
        stored = _decode_audio(key, fields, document, recipe, is_ours)
        details: dict[str, Any] = {"idx": key_of(key) % 2**63, "audio": key} | labels | (document if is_ours else {})
        details |= {"sample_rate": stored.rate, **stored.details}
        sample = Sample(key, stored.samples, NO_PITCH, labels["text"], details, dict(details.pop("extras", {})))
        length = sample.length_at(recipe.audio.sample_rate)
        if length < recipe.mel.n_fft:
            raise ValueError("its audio is shorter than a window")
        if is_ours:
            arrays = {field.removesuffix(".npy"): read_npy(fields[field]) for field in fields_ending(fields, ("npy",))}
            pitch = arrays.pop("f0", NO_PITCH)
            sample.columns |= arrays
            if pitch.shape == (2, recipe.frames(length)):
                sample.pitch = pitch
        self._fill_in_labels(sample)
        self._fill_in_spelling(sample, is_ours)
        return sample

    def _fill_in_labels(self, sample: Sample) -> None:
        details = sample.details
        details["speaker"] = self._checked_name("speaker", details.get("speaker"), sample.key) or ""
        if self.frontend.recipe.speakers.combine_emotion and not self.frontend.speaker_ids:
            voice = speaker_emotion(details["speaker"], details.get("emotion", "neutral"))
            self._checked_name("voice", voice, sample.key)  # each emotion has an id of its own
        details["language"] = self._checked_name("language", details.get("language"), sample.key) or "en_US"

    def _fill_in_spelling(self, sample: Sample, is_ours: bool) -> None:
        """Clean the text, and refuse one that would give no token. Stored IPA is kept, since espeak-ng is slow."""
        frontend, recipe, details = self.frontend, self.frontend.recipe, sample.details
        phonemized = bool(details.get("phonemized"))
        has_ipa = is_ours and "{" in details["cleaned"] and "letters" not in details  # ARPAbet comes with its letters
        if not (has_ipa and recipe.text.phonemes == "ipa"):
            spelling = spell(sample.text, recipe.text, details["language"], frontend.lexicon, phonemized=phonemized)
            details |= spelling._asdict()
        if recipe.has_tokens:
            symbols = split_symbols(details["cleaned"], phonemized or recipe.text.reads_braces)
            if self._user.tokenizer is None:
                symbols = frontend.symbol_table.keep_known(symbols, details["cleaned"])
            if not symbols:
                raise ValueError("its text is empty, or has no symbol that the table knows")

    def _checked_name(self, label: str, name: str | None, key: str) -> str | None:
        """Return a sample's speaker, voice or language, after making sure that no other shares its id."""
        resolution, speakers = self._collator.resolution, self.frontend.speaker_table
        if label == "language":
            table, setting, has_ids = speakers.accent_ids, "speakers.accent_ids", resolution.has("accent_ids")
        else:
            table, setting, has_ids = speakers.ids, "speakers.ids", resolution.has("speaker_ids")
        if table:
            if name is None and has_ids and len(set(table.values())) > 1:
                raise SettingsError(
                    f"The sample {key} names no {label}, and the frontend has several. Put the {label} into the "
                    "sample's JSON, or leave the ids out with batch.fields."
                )
            return name or next(iter(table))
        if has_ids and not self._gets_an_id_of_its_own(label, name):
            raise _needs_table(label, name, key, setting)
        return name

    def _gets_an_id_of_its_own(self, label: str, name: str | None) -> bool:
        """Tell whether a name can do without a table of ids. It gets the id 0 then, unless it is a numbered speaker."""
        # A layout that leaves the ids out for a single speaker must know from a table that there are several.
        takes_numbers = label == "speaker" and not self._collator.resolution.has("_several_speakers")
        if takes_numbers and name is not None and self.frontend.speaker_table.number_in(name) is not None:
            return self._memory.is_only_name(label, NUMBERS)
        is_only_name_here = self._memory.is_only_name(label, name or "")
        _, world_size = self._ranks()
        return is_only_name_here and (world_size == 1 or not name)  # another rank may have met another name

    def _ranks(self) -> tuple[int, int]:
        """Return the rank and the world size. Lightning starts its group late, and a spawned worker has none."""
        return process_group() or (self._rank or 0, self._world_size)


def _decode_audio(key: str, fields: Mapping[str, Any], document: Record, recipe: Recipe, is_ours: bool) -> Stored:
    """Return a sample's audio as a dataset would hold it."""
    data = next((fields[field] for field in fields_ending(fields, AUDIO_FIELDS)), None)
    if not isinstance(data, bytes):
        raise ValueError("it has no audio, or that is decoded already; leave .decode() out")
    segment = _find_segment(key, data, document)
    decoded = decode_segment(io.BytesIO(data), key, *segment) if segment else decode_audio(data, key)
    # A TTSDataset resamples our own shards as it loads them too. Of a segment, only that much need be resampled.
    at_own_rate = is_ours or bool(recipe.segment.samples and not recipe.audio.trim_db)
    audio, rate = decoded.mono, decoded.sample_rate
    return as_stored(audio, rate, recipe.audio, at_own_rate=at_own_rate, trims=not is_ours, rounds=False)


def _find_segment(key: str, data: bytes, document: Record) -> tuple[float, float | None] | None:
    """Return the start and the seconds that a sample's JSON gives, unless its audio is just that segment."""
    name, listed = BY_NAME.first(document, "start")
    if listed is None:
        return None
    header = read_header(io.BytesIO(data), key)
    start, end, seconds = (_read_seconds(document, role, header.sample_rate) for role in TIMES)
    if start is None or (end, seconds, bare(name) == "offset") == (None, None, False):
        return None
    if end is not None:
        seconds = round(end - start, 9) if end > start else None
    if bare(name) != "offset" and seconds and header.is_cut_already(start, seconds):
        return None
    return start, seconds


def _read_seconds(document: Record, role: str, sample_rate: int) -> float | None:
    """Return a time that is a number or h:mm:ss.fff, or else None, as for a date."""
    name, value = BY_NAME.first(document, role)
    per_second = {"s": 1, "ms": 1000, "samples": sample_rate}[BY_NAME.unit_of(role, name)]
    with suppress(ValueError):
        parts = reversed(str(value).replace(",", ".").split(":"))
        return sum(float(part) * 60.0**place for place, part in enumerate(parts)) / per_second
    return None


def _needs_table(label: str, name: str | None, key: str, setting: str) -> SettingsError:
    return SettingsError(
        f"The sample {key} has the {label} {name!r}, and a stream cannot number its {label}s alike in all workers and "
        f'ranks. Give Stages a frontend, or a table in overrides={{"{setting}": {{{name!r}: 0, ...}}}}. If the model '
        "needs no such ids, leave them out with batch.fields."
    )


def _from_recipe(config: str, overrides: Mapping[str, Any], tokenizer: Tokenizer | None) -> Frontend:
    """Return the frontend of a recipe, or refuse one that needs a whole corpus."""
    recipe = changed(configured(str(config)), overrides, "overrides")
    if tokenizer is not None and recipe.text.symbols == "none":
        recipe = changed(recipe, {"text.symbols": "corpus"}, "tokenizer")
    if recipe.text.symbols == "corpus" and recipe.has_tokens and tokenizer is None:
        raise SettingsError(
            "A stream cannot build its symbol table. Give Stages a frontend, a tokenizer such as str.encode, "
            'or overrides={"text.symbols": "fastpitch"} or a file of symbols.'
        )
    standardized = recipe.energy.standardize or (recipe.f0.scale == "standard" and recipe.f0.statistics != "fixed")
    if standardized and not recipe.speakers.stats:
        raise SettingsError(
            "This recipe standardizes by statistics, which a stream cannot measure. "
            'Give Stages a frontend, or overrides={"speakers.stats": FILE}.'
        )
    return frontend_without_data(recipe)
