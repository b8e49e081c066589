"""Frontends from a stored dataset, from a recipe alone, and from an earlier one that a new dataset extends."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ttsstream.errors import SettingsError, some, suggest
from ttsstream.format.manifest import LocalSpeakers, Tables
from ttsstream.format.statistics import ByName, GivenStatistics, SpeakerStatistics, Statistics
from ttsstream.frontend.frontend import Frontend
from ttsstream.frontend.speaker_table import SpeakerTable
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.symbols import PAD, end_symbols, extend_table, named_table
from ttsstream.recipe.load import differences, explain, flat, set_flags
from ttsstream.recipe.model import Recipe
from ttsstream.utils.documents import parse_json
from ttsstream.utils.text_files import read_text

# A model's weights depend on these, so a dataset must be loaded with them. It takes the model's other settings over.
MUST_MATCH = ("audio.sample_rate", "mel.", "text.cleaner", "text.phonemes")
UNMEASURED = SpeakerStatistics(f0_mean=0, f0_std=1, log_f0_mean=0, log_f0_std=1, energy_mean=0, energy_std=1)


def check_compatible(earlier: Frontend, recipe: Recipe) -> None:
    old, new = flat(earlier.recipe), flat(recipe)
    if keys := [key for key in differences(recipe, earlier.recipe, MUST_MATCH) if key != "mel.noise"]:
        raise SettingsError(
            f"The frontend is of other features: {'; '.join(f'{k} was {old[k]} and is {new[k]}' for k in keys)}. "
            f"Load the dataset with the model's config, or with overrides={ {key: old[key] for key in keys} }, or "
            f"convert it with {set_flags({key: old[key] for key in keys})}"
        )


def frontend_for(
    tables: Tables,
    measured: Statistics,
    ids: tuple[dict[str, int], dict[str, int]],
    *,
    lexicon: bytes | None,
    phonemized: dict[str, bool],
    recipe: Recipe,
    overridden: Collection[str],
    earlier: Frontend | None,
    local_speakers: tuple[LocalSpeakers, ...],
) -> Frontend:
    """Return the frontend of a dataset that is read with `recipe`.

    `ids` are the dataset's own `id_tables`. For the `overridden` keys, the recipe counts and not the dataset's tables.
    """
    settings, (own_ids, accents) = recipe.speakers, ids
    statistics = _statistics(measured, recipe, voices_of(tables, recipe), "speakers.stats" in overridden)
    if settings.map:  # before an earlier frontend's are added, which may know the old name as another voice
        statistics = _rename_statistics(statistics, settings.map)
    overall, symbols = measured.overall(recipe.energy), _symbols(tables, recipe, overridden)

    if earlier:  # its ids stay, and this dataset's further names follow them
        old = earlier.speaker_table
        phonemized = phonemized | earlier.phonemized
        accents = _extend_ids(old.accent_ids, accents)
        symbols = (*earlier.symbols, *_unknown_names(symbols[1:], earlier.symbols))
        if keeps_statistics(earlier, recipe, overridden):
            statistics, overall = statistics | old.statistics, old.overall
            if aliases := {name: new for name, new in (settings.map or {}).items() if name not in old.ids}:
                statistics = _rename_statistics(statistics, aliases)

    speakers, stride, size = _lay_out_embedding(own_ids, tables, recipe, earlier)
    if "speakers.ids" in overridden and settings.ids and not own_ids.items() <= speakers.items():
        raise SettingsError("speakers.ids differs from the frontend's table. Use speakers.map to reuse one of its ids.")
    table = SpeakerTable(recipe, speakers, accents, stride, size, statistics, overall)
    return Frontend(_add_end_symbols(symbols, recipe), table, lexicon, phonemized, local_speakers)


def _lay_out_embedding(
    own_ids: dict[str, int], tables: Tables, recipe: Recipe, earlier: Frontend | None
) -> tuple[dict[str, int], int, int]:
    """Return the speakers' ids, the stride between a speaker's augmented copies, and the embedding's rows."""
    if earlier:
        old = earlier.speaker_table
        stride = old.stride if old.recipe.augment.changes else old.size
    elif recipe.speakers.ids:
        stride = _next_id(own_ids)
    elif recipe.speakers.combine_emotion:
        stride = tables.speaker_emotion_stride or len(tables.speaker_emotions)
    else:
        stride = tables.speaker_stride
    kept, rows, copies = own_ids, 0, len(recipe.augment.changes) or 1
    if earlier:
        kept, rows = earlier.speaker_ids, earlier.num_speakers
    elif copies > 1:  # an id that an update has added may be that of an earlier speaker's copy
        kept = {name: number for name, number in own_ids.items() if number < stride}
    ids = _extend_ids(kept, own_ids, stride, copies, taken=rows)
    return ids, stride, max(rows, _next_id(ids) + (copies - 1) * stride)


class NamesInUse(NamedTuple):
    """The voices and the languages that filters leave."""

    voices: set[str]
    languages: set[str]


def names_in_use(tables: Tables, recipe: Recipe) -> NamesInUse:
    select, voices = recipe.select, voices_of(tables, recipe)
    only = select.speakers
    if only and not recipe.speakers.combine_emotion:  # NAME-EMOTION keeps rows that have NAME's id
        only = tuple(name if name in voices else name.rpartition("-")[0] for name in only)
    return NamesInUse(
        set(_filter_names(voices, only, select.exclude_speakers)),
        set(_filter_names(tables.languages, select.languages, select.exclude_languages)),
    )


def id_tables(tables: Tables, recipe: Recipe, among: NamesInUse | None = None) -> tuple[dict[str, int], dict[str, int]]:
    """Return the speakers' and the languages' ids, after any given tables and renamings.

    A given table must have the names that the recipe's filters leave, `among` those that other filters have left.
    """
    settings, voices = recipe.speakers, voices_of(tables, recipe)
    if not settings.has_tables:
        return dict(voices), dict(tables.languages)
    speakers, languages = names_in_use(tables, recipe)
    if among:
        speakers, languages = speakers & among.voices, languages & among.languages
    return (
        _id_table("speakers.ids", voices, speakers, settings.ids, settings.map),
        _id_table("speakers.accent_ids", tables.languages, languages, settings.accent_ids, settings.accent_map),
    )


def number_speakers(tables: Tables) -> Tables:
    """Return the ids that conversions with `speakers.numbered` would have given, so that updates move none."""
    names = sorted(tables.speakers, key=tables.speakers.__getitem__)
    count = next((number for number, name in enumerate(names) if not as_numbers([name])), len(names))
    ids = as_numbers(names[:count]) if count >= tables.speaker_stride else None  # that many came at first
    if not ids:
        return tables
    stride = max(ids[name] for name in names[: tables.speaker_stride]) + 1
    return tables.model_copy(update={"speakers": _extend_ids(ids, tables.speakers), "speaker_stride": stride})


def keeps_statistics(earlier: Frontend | None, recipe: Recipe, overridden: Collection[str]) -> bool:
    """Tell whether a model's statistics stay. They do unless they are of another energy, or of data without f0."""
    if not earlier or differences(recipe, earlier.recipe, ("energy.",)) or "speakers.stats" in overridden:
        return False
    return earlier.speaker_table.overall.f0_mean > 0 or (recipe.f0.scale == earlier.recipe.f0.scale)


def as_numbers(names: list[str]) -> dict[str, int] | None:
    """Return the ids that the names stand for, if all are whole numbers."""
    numbers = {name: int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 8}
    if len(set(numbers.values())) != len(set(names)):
        return None
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


def voices_of(tables: Tables, recipe: Recipe) -> dict[str, int]:
    return tables.speaker_emotions if recipe.speakers.combine_emotion else tables.speakers


def frontend_without_data(recipe: Recipe) -> Frontend:
    """Return what a recipe knows by itself. It has no speakers and no languages but those of given tables."""
    settings = recipe.speakers
    speakers = settings.ids or {}
    given = read_given_statistics(settings.stats, speakers or None) if settings.stats else {}
    figures = {name: UNMEASURED.model_copy(update=entry.model_dump(exclude_none=True)) for name, entry in given.items()}
    table = SpeakerTable(
        recipe=recipe,
        ids=dict(speakers),
        accent_ids=dict(settings.accent_ids or {}),
        stride=_next_id(speakers) or 1,
        size=(_next_id(speakers) or 1) * (len(recipe.augment.changes) or 1),
        statistics=ByName.of(SpeakerStatistics, figures),
        overall=figures.get("default", UNMEASURED),
    )
    lexicon = build_lexicon(recipe.text) if recipe.text.phonemes == "arpabet" else None
    return Frontend(_add_end_symbols(named_table(recipe.text.symbols) or (PAD,), recipe), table, lexicon, {})


def _filter_names(names: Iterable[str], only: Collection[str] | None, never: Collection[str] | None) -> list[str]:
    def among(name: str, listed: Collection[str]) -> bool:
        return name in listed or name.rpartition("-")[0] in listed  # a filter may leave out the emotion

    if only is None and not never:
        return list(names)
    return [name for name in names if (only is None or among(name, only)) and not among(name, never or ())]


def _id_table(
    key: str, stored: Mapping[str, int], wanted: set[str], given: dict[str, int] | None, renames: dict[str, str] | None
) -> dict[str, int]:
    """Return the given or the stored ids after the renamings, and refuse a `wanted` name that has none."""
    table, renames = dict(given or stored), renames or {}
    for old, new in renames.items():
        if stored.keys().isdisjoint(renames):  # one map may serve several datasets, but it fits this one nowhere
            raise SettingsError(f"{key.replace('ids', 'map')} renames the unknown {old!r}. {suggest(old, stored)}")
        if old in stored and not given and new not in stored and new not in table:
            table[new] = stored[old] if old in renames.values() else table.pop(old)
    if (given or renames) and (missing := [name for name in sorted(wanted) if renames.get(name, name) not in table]):
        raise SettingsError(f"{key} has no id for {some(missing)}. Add them, rename them, or filter them out.")
    return table


def _extend_ids(
    old: Mapping[str, int], new: Mapping[str, int], stride: int = 0, copies: int = 1, taken: int = 0
) -> dict[str, int]:
    """Keep the old ids, and number further names after them, so that no two augmented copies share an id."""
    if copies == 1 and new.keys() <= old.keys():
        return dict(old)
    table, used = dict(old), {n + k * stride for n in old.values() for k in range(copies)}
    if len(used) < len(set(old.values())) * copies:
        raise SettingsError("The frontend's speakers leave no ids for more augment.changes. Use as many as it had.")
    free = (n for n in count(max(_next_id(old), taken)) if used.isdisjoint(n + k * stride for k in range(copies)))
    for name in _unknown_names(sorted(new, key=new.__getitem__), old):
        table[name] = next(free)
        used.update(table[name] + k * stride for k in range(copies))
    return table


def _unknown_names(names: Iterable[str], known: Collection[str]) -> list[str]:
    return [name for name in names if name not in known]


def _next_id(ids: Mapping[str, int]) -> int:
    return max(ids.values(), default=-1) + 1


def _add_end_symbols(symbols: tuple[str, ...], recipe: Recipe) -> tuple[str, ...]:
    return extend_table(symbols, [symbol for end in end_symbols(recipe.text) for symbol in end])


def _symbols(stored: Tables, recipe: Recipe, overridden: Collection[str]) -> tuple[str, ...]:
    if "text.symbols" not in overridden:
        return stored.symbols
    table = named_table(recipe.text.symbols)
    if table is None:
        return extend_table(stored.symbols, stored.dropped_symbols)
    if lost := _unknown_names([*stored.symbols[1:], *stored.dropped_symbols], table):
        logging.getLogger("ttsstream").warning(
            f"text.symbols lacks {len(lost):,} of the dataset's symbols, which are dropped: {some(lost)}"
        )
    return table


def _statistics(
    measured: Statistics, recipe: Recipe, voices: Collection[str], overridden: bool
) -> ByName[SpeakerStatistics]:
    """Return each voice's measured statistics, with the values of a `speakers.stats` file in their place."""
    settings = recipe.speakers
    given = measured.given if settings.stats else None
    if settings.stats and overridden:
        given = ByName.of(GivenStatistics, read_given_statistics(settings.stats, voices))
    own = measured.speaker_emotions if settings.combine_emotion else measured.speakers
    computed = measured.computed(voices, own, recipe.energy)
    if given:
        rows = given.rows_of(voices)
        np.copyto(computed.array, given.array[rows], where=(rows >= 0)[:, None] & ~np.isnan(given.array[rows]))
    return computed


def _rename_statistics(statistics: ByName[SpeakerStatistics], renames: Mapping[str, str]) -> ByName[SpeakerStatistics]:
    """Give names that share an id the same statistics, or a scaling could not be undone by the id."""
    present = {old: new for old, new in sorted(renames.items(), reverse=True) if old in statistics}
    rows = {new: statistics.rows[old] for old, new in present.items()} | statistics.rows
    return replace(statistics, rows=rows | {old: rows[new] for old, new in present.items()})


def read_given_statistics(path: str, speakers: Iterable[str] | None) -> dict[str, GivenStatistics]:
    """Return the entry of each speaker from the file that `speakers.stats` names, matching in any letter case.

    Where the speakers are not known yet, return all entries, of which one must be `default`.
    """
    try:
        entries = TypeAdapter(dict[str, GivenStatistics]).validate_python(parse_json(read_text(path)))
    except ValueError as error:
        raise SettingsError(
            f"speakers.stats: cannot use {path}: {explain(error) if isinstance(error, ValidationError) else error}. "
            f"It must be JSON that gives each speaker {', '.join(SpeakerStatistics.model_fields)}."
        ) from None
    speakers = [*entries, "default"] if speakers is None else speakers
    folded = {name.casefold(): entry for name, entry in entries.items()}
    found = {name: entries.get(name) or folded.get(name.casefold()) or entries.get("default") for name in speakers}
    if missing := [name for name, entry in found.items() if entry is None]:
        raise SettingsError(
            f"speakers.stats: {path} has no entry for {some(missing)}. "
            "Add those speakers or a `default` entry, or leave speakers.stats out to have the statistics computed."
        )
    return {name: entry for name, entry in found.items() if entry}
