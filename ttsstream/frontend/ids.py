"""The ids of speakers and languages, and their rows in a model's speaker embedding."""

from collections.abc import Collection, Iterable, Mapping
from itertools import count, takewhile
from typing import NamedTuple

from ttsstream.errors import SettingsError, some, suggest
from ttsstream.format.manifest import Tables
from ttsstream.frontend.frontend import Frontend
from ttsstream.recipe.model import Recipe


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


def _filter_names(names: Iterable[str], only: Collection[str] | None, never: Collection[str] | None) -> list[str]:
    def among(name: str, listed: Collection[str]) -> bool:
        return name in listed or name.rpartition("-")[0] in listed  # a filter may leave out the emotion

    if only is None and not never:
        return list(names)
    return [name for name in names if (only is None or among(name, only)) and not among(name, never or ())]


def _id_table(
    key: str, stored: Mapping[str, int], wanted: set[str], given: dict[str, int] | None, renames: dict[str, str] | None
) -> dict[str, int]:
    """Return the `given` ids, or else the stored ones after the renamings. Refuse a `wanted` name that has none."""
    if not given and not renames:
        return dict(stored)
    renames = renames or {}
    if renames and stored.keys().isdisjoint(renames):  # one map may serve several datasets, so one match is enough
        old = next(iter(renames))
        raise SettingsError(f"{key.replace('ids', 'map')} renames the unknown {old!r}. {suggest(old, stored)}")

    table = dict(given) if given else _rename_ids(stored, renames)
    missing = [name for name in sorted(wanted) if renames.get(name, name) not in table]
    if missing:
        raise SettingsError(f"{key} has no id for {some(missing)}. Add them, rename them, or filter them out.")
    return table


def _rename_ids(stored: Mapping[str, int], renames: Mapping[str, str]) -> dict[str, int]:
    """Return the stored ids, where each new name that has none takes over the id of its first old name."""
    table = dict(stored)
    for old, new in renames.items():
        if old not in stored or new in stored or new in table:
            continue
        table[new] = stored[old]
        if old not in renames.values():  # otherwise another name is renamed to it, and needs its id
            del table[old]
    return table


def as_numbers(names: list[str]) -> dict[str, int] | None:
    """Return the ids that the names stand for, if all are whole numbers."""
    numbers = {name: int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 8}
    if len(set(numbers.values())) != len(set(names)):
        return None
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


def voices_of(tables: Tables, recipe: Recipe) -> dict[str, int]:
    """Return the stored ids of the speakers, or under `speakers.combine_emotion` of each speaker's emotions."""
    return tables.speaker_emotions if recipe.speakers.combine_emotion else tables.speakers


def number_speakers(tables: Tables) -> Tables:
    """Return the ids that conversions with `speakers.numbered` would have given, so that updates move none.

    Speakers are their own numbers up to the first update that brought a name. Later speakers get the next free ids.
    """
    names = sorted(tables.speakers, key=tables.speakers.__getitem__)  # in the order in which they were added
    first_names = names[: tables.speaker_stride]  # those of the first conversion
    numbered_names = list(takewhile(lambda name: as_numbers([name]), names))
    ids = as_numbers(numbered_names)
    if not ids or len(numbered_names) < tables.speaker_stride:
        return tables
    stride = max(ids[name] for name in first_names) + 1
    return tables.model_copy(update={"speakers": extend_ids(ids, tables.speakers), "speaker_stride": stride})


class Embedding(NamedTuple):
    """The rows of a speaker embedding. Augmented copy k of a speaker has the row `id + k * stride`."""

    ids: dict[str, int]
    stride: int
    size: int


def lay_out_embedding(own_ids: dict[str, int], tables: Tables, recipe: Recipe, earlier: Frontend | None) -> Embedding:
    """Give a dataset's speakers their rows, after those that the model of an `earlier` frontend has already."""
    copies = len(recipe.augment.changes) or 1
    if earlier:
        old = earlier.speaker_table
        stride = old.stride if old.recipe.augment.changes else old.size
        kept_ids, rows_taken = earlier.speaker_ids, earlier.num_speakers
    else:
        stride = _choose_stride(own_ids, tables, recipe)
        kept_ids, rows_taken = own_ids, 0
        if copies > 1:  # an id that an update has added may be that of an earlier speaker's copy
            kept_ids = {name: number for name, number in own_ids.items() if number < stride}
    ids = extend_ids(kept_ids, own_ids, stride=stride, copies=copies, rows_taken=rows_taken)
    return Embedding(ids, stride, size=max(rows_taken, next_id(ids) + (copies - 1) * stride))


def _choose_stride(own_ids: dict[str, int], tables: Tables, recipe: Recipe) -> int:
    """Return the number of ids in a given table, or else in the first conversion, which no update changes."""
    if recipe.speakers.ids:
        return next_id(own_ids)
    if recipe.speakers.combine_emotion:
        return tables.speaker_emotion_stride or len(tables.speaker_emotions)
    return tables.speaker_stride


def extend_ids(
    old: Mapping[str, int], new: Mapping[str, int], *, stride: int = 0, copies: int = 1, rows_taken: int = 0
) -> dict[str, int]:
    """Keep the old ids, and number the further names of `new` after them, in the order of their own ids.

    In an `Embedding` with several copies, an id is free only if the rows of all its copies are.
    """

    def rows_of(number: int) -> list[int]:
        return [number + copy * stride for copy in range(copies)]

    table = dict(old)
    if copies == 1 and new.keys() <= old.keys():
        return table
    old_ids = set(old.values())
    used_rows = {row for number in old_ids for row in rows_of(number)}
    if len(used_rows) < len(old_ids) * copies:
        raise SettingsError("The frontend's speakers leave no ids for more augment.changes. Use as many as it had.")

    candidates = count(max(next_id(old), rows_taken))
    for name in sorted(new, key=new.__getitem__):
        if name not in old:
            table[name] = next(number for number in candidates if used_rows.isdisjoint(rows_of(number)))
            used_rows.update(rows_of(table[name]))
    return table


def next_id(ids: Mapping[str, int]) -> int:
    return max(ids.values(), default=-1) + 1
