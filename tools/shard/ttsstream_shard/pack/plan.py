"""From a command's request to a job: the recipe, the rows with their keys, the id tables and the shards."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from ttsstream.datasets.latest import Head
from ttsstream.datasets.packed import PackedDataset
from ttsstream.errors import DataError, SettingsError, some
from ttsstream.format.columns import LABELS, RECORD
from ttsstream.format.manifest import File, Tables, speaker_emotion
from ttsstream.format.statistics import GivenStatistics
from ttsstream.format.unusable import Unusable
from ttsstream.frontend.build import as_numbers, id_tables, voices_of
from ttsstream.frontend.given_statistics import read_given_statistics
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.ipa import espeak
from ttsstream.frontend.text.symbols import PAD, named_table
from ttsstream.plan.selection import check_names
from ttsstream.recipe.load import FIXED_KEYS, changed, configured, differences, flat, parse_assignments
from ttsstream.recipe.model import MAX_RATE, Recipe, Text
from ttsstream.storage.store import Store
from ttsstream_shard.corpus.gather import gather, give_keys, hold_out
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.rows import Corpus, Row
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.pack.checks import recipe_warnings
from ttsstream_shard.pack.prepare import Resources, storable_rate, warm_up
from ttsstream_shard.pack.sources import Inputs, open_sources, read_inputs
from ttsstream_shard.pack.write import SAMPLE_ROWS, assign_shards, sample_of
from ttsstream_shard.versions.job import Job
from ttsstream_shard.versions.update import Changes, compare

LIBRARIES = ("ttsstream", "numpy", "scipy", "numba", "soxr", "pyarrow")
# Old and new rows must be made alike, and the statistics must go on fitting them.
KEPT_BY_UPDATE = (*FIXED_KEYS, "mel.", "text.", "speakers.stats")
ROW_FIELDS = ("idx", "key", "line", "audio", "text", "split", *LABELS, "seconds", "offset", "place", "extras")


@dataclass(frozen=True, kw_only=True)
class Request:
    sources: Sequence[str]
    flags: Mapping[str, Any]  # the fields of `Spec` that were given
    config: str | None
    assignments: Sequence[str]
    held_out: Mapping[str, str | float]
    shard_size: int
    update: bool
    remove: str | None


def set_up(
    request: Request, store: Store, head: Head, scratch: Path, say: Callable[[str], None]
) -> tuple[Job, Resources, dict[int, list[Row]]]:
    inputs = read_inputs(request.sources, request.flags, say)
    base = PackedDataset.open(store, head.version or None) if request.update else None
    earlier = base or next((source.dataset for source in inputs.sources if source.dataset), None)
    has_text = _has_text(inputs, base)
    recipe = _recipe(request, inputs, earlier, base, has_text)
    resources = _resources(recipe, earlier, has_text, keep=base is not None)
    if not _lacks_rate(recipe):  # wrong settings show before the lists are read
        _check_recipe(recipe, say)
    lists = {split: path for split, path in request.held_out.items() if isinstance(path, str)}
    held_out = [Spec.model_validate({**request.flags, "path": path, "split": split}) for split, path in lists.items()]
    corpus = gather(open_sources(inputs, held_out, scratch), say)

    shares = {split: share for split, share in request.held_out.items() if isinstance(share, float)}
    changes = Changes(new=corpus.rows)
    inherited = dict(earlier.manifest.provenance.get("held_out", {})) if earlier else {}
    if base:
        shares = inherited | shares
        changes = compare(corpus, base, Lines(request.remove) if request.remove else None, request.flags["corpus"])
        say(f"{len(changes.new):,} rows are new, {len(changes.replaced):,} changed, {len(changes.removed):,} to remove")
    hold_out(changes.new, shares)
    give_keys(changes.new, changes.used_keys)
    rows = changes.replaced + changes.new
    if _lacks_rate(recipe):
        recipe = changed(
            recipe, {"audio.sample_rate": _commonest_rate(rows), "audio.own_rates": True}, "The commonest rate"
        )
        resources = replace(resources, recipe=recipe)
        _check_recipe(recipe, say)
    _check_rows(rows, recipe)
    tables = _tables(rows, resources, earlier.manifest.tables if earlier else None, keep=base is not None)
    recipe = _without_absent_names(recipe, inputs.settings, tables, say)
    check_names(recipe.select, tables)
    id_tables(tables, recipe)
    first = 1 + max(int(shard.name[7:].partition("-")[0]) for shard in base.manifest.shards) if base else 0
    shards = assign_shards(rows, recipe, request.shard_size, first)

    digest = hashlib.sha256(resources.lexicon or b"").hexdigest()
    lexicon = File(name=f"lexicon-{digest[:16]}.gz", bytes=len(resources.lexicon or b""), sha256=digest)
    job = Job(
        id="",
        recipe=recipe,
        tables=tables,
        given=_given_statistics(recipe, tables, earlier, keep=base is not None),
        lexicon=lexicon if resources.lexicon else None,
        provenance=_provenance(corpus, inherited | shares, base, changes.removals),
        rows=corpus.listed,
        shards=tuple(shards),
        updates=base.manifest.version if base else None,
        removed=tuple(changes.removed),
        has_text=has_text,
        head=head,
        rejections=tuple(corpus.rejections),
        notes=corpus.notes,
    )
    # A copy, because one name that is shared with the rows would keep Python from giving their memory back.
    fields = json.loads(json.dumps(job.model_dump())) | {"id": _identify(job, shards)}
    return Job.model_validate(fields), resources, shards


def _has_text(inputs: Inputs, base: PackedDataset | None) -> bool:
    kinds = {not source.spec.no_text: source.spec.path for source in inputs.sources} | (
        {base.has_text: base.url} if base else {}
    )
    if len(kinds) > 1:
        raise SettingsError(
            f"{kinds[True]} is taken with its text, and {kinds[False]} without. A dataset has text in every row or in "
            "none, so give --no-text for all of its sources or for none."
        )
    return next(iter(kinds), True)


def _lacks_rate(recipe: Recipe) -> bool:
    return recipe.audio.own_rates and recipe.audio.sample_rate == MAX_RATE


def _commonest_rate(rows: list[Row]) -> int:
    """Of two that are as common, the higher."""
    counts: Counter[int] = Counter()
    for row in sample_of(rows, SAMPLE_ROWS):
        with suppress(Unusable):
            counts[storable_rate(row.origin.clips.read(row).sample_rate)] += 1
    return max(counts, key=lambda rate: (counts[rate], rate), default=MAX_RATE)


def _check_recipe(recipe: Recipe, say: Callable[[str], None]) -> None:
    say(f"Loading the {'f0 tracker' if recipe.f0.track else 'mel kernel'}; its first run on a machine compiles it")
    warm_up(recipe)
    for warning in recipe_warnings(recipe):
        say(f"warning: {warning}")


def _recipe(
    request: Request, inputs: Inputs, earlier: PackedDataset | None, base: PackedDataset | None, has_text: bool
) -> Recipe:
    config = request.config or (None if base else inputs.config)  # the sources' only suggests one
    if earlier and not config:
        recipe = changed(earlier.manifest.recipe, parse_assignments(request.assignments), "--set")
    else:
        recipe = configured(config or "default", request.assignments, inputs.settings)
    if not has_text:
        recipe = recipe.model_copy(update={"text": Text(symbols="none")})
        recipe = changed(recipe, {"select.min_tokens": None, "select.max_tokens": None}, "--no-text")
    if not base:
        return recipe
    old = base.manifest.recipe
    if _lacks_rate(recipe):
        recipe = changed(recipe, {"audio.sample_rate": old.audio.sample_rate, "audio.own_rates": True}, "--update")
    kept = (*KEPT_BY_UPDATE, "energy.", "speakers.combine") if old.speakers.stats else KEPT_BY_UPDATE
    for key in differences(recipe, old, kept):
        raise SettingsError(
            f"--update cannot change {key} from {flat(old)[key]} to {flat(recipe)[key]}. Leave --config and --set out, "
            f"or convert the dataset itself: ttsstream-shard {base.store.url} --out NEW_URL --set {key}=..."
        )
    return recipe


def _without_absent_names(
    recipe: Recipe, settings: Mapping[str, Any], tables: Tables, say: Callable[[str], None]
) -> Recipe:
    """RAD-MMM's filters may name what its corpora lack, where our own take that for a typing error."""
    present = {name.casefold() for name in tables.emotions} | set(tables.speakers)
    for key, names in flat(recipe).items():
        if isinstance(settings.get(key), set) and settings[key] == set(names or ()):
            absent = {name for name in names if (name.casefold() if "emotions" in key else name) not in present}
            if absent and (absent != set(names) or "exclude" in key):
                say(f"{key}: no row has {some(sorted(absent))}")
                recipe = changed(recipe, {key: set(names) - absent or None}, key)
    return recipe


def _is_stored(keys: Iterable[str], recipe: Recipe, earlier: PackedDataset, keep: bool) -> bool:
    """Tell whether to take from a dataset what these keys' files held. Only an update prefers that to the files."""
    settings = flat(recipe)
    gone = any(settings[key] and not os.path.exists(settings[key]) for key in keys)
    return not differences(recipe, earlier.manifest.recipe, tuple(keys)) and (keep or gone)


def _resources(recipe: Recipe, earlier: PackedDataset | None, has_text: bool, keep: bool) -> Resources:
    text, lexicon = recipe.text, None
    if text.phonemes == "arpabet":
        stored = earlier and _is_stored(("text.dictionary", "text.heteronyms"), recipe, earlier, keep)
        lexicon = (earlier.lexicon() if earlier and stored else None) or build_lexicon(text)
    elif text.dictionary or text.heteronyms:
        raise SettingsError("text.dictionary and text.heteronyms are for ARPAbet. Add --set text.phonemes=arpabet.")
    if earlier and text.symbols not in ("corpus", "none") and _is_stored(["text.symbols"], recipe, earlier, keep):
        return Resources(recipe, earlier.manifest.tables.symbols, lexicon, has_text)
    return Resources(recipe, named_table(text.symbols), lexicon, has_text)


def _given_statistics(
    recipe: Recipe, tables: Tables, earlier: PackedDataset | None, keep: bool
) -> dict[str, GivenStatistics] | None:
    if not (path := recipe.speakers.stats):
        return None
    given = {}
    if earlier and _is_stored(["speakers.stats"], recipe, earlier, keep):
        given = dict(earlier.manifest.statistics.given or {})
    voices = voices_of(tables, recipe)
    return given | (read_given_statistics(path, new) if (new := [v for v in voices if v not in given]) else {})


def _check_rows(rows: list[Row], recipe: Recipe) -> None:
    """Find now what would stop the run hours later."""
    columns = {origin: origin.own_columns() for origin in dict.fromkeys(row.origin for row in rows)}
    if len(set(columns.values())) > 1:
        names = "; ".join(f"{origin.name} has {', '.join(sorted(own)) or 'none'}" for origin, own in columns.items())
        raise SettingsError(f"The sources differ in the columns of your own: {names}. Give all the same ones.")
    if recipe.text.phonemes.startswith("ipa"):
        for language in {row.language for row in rows if not row.origin.phonemized}:
            espeak(language)


def _tables(rows: list[Row], resources: Resources, old: Tables | None, keep: bool) -> Tables:
    """Number the names of all listed rows, so that a clip that turns out to be unreadable renumbers nobody."""
    names = {table: {getattr(row, column) for row in rows} for column, table in LABELS.items()}
    names["speaker_emotions"] = {speaker_emotion(row.speaker, row.emotion) for row in rows}
    ids: dict[str, Any] = {}
    for table, present in names.items():
        known: dict[str, int] = getattr(old, table) if old else {}
        known = known if keep or not present.isdisjoint(known) else {}
        if table == "speakers" and resources.recipe.speakers.numbered and (numbers := as_numbers([*known, *present])):
            known = numbers if not keep or known.items() <= numbers.items() else known
        first = max(known.values(), default=-1) + 1
        ids[table] = known | {name: number for number, name in enumerate(sorted(present - set(known)), first)}
    for column, table in LABELS.items():
        if len(ids[table]) > min(np.iinfo(RECORD[column]).max, 2**24):
            raise DataError(f"The lists name {len(ids[table]):,} {table}, more than an index holds. Check --columns.")
    if old and keep:
        return old.model_copy(
            update=ids | {"speaker_emotion_stride": old.speaker_emotion_stride or len(old.speaker_emotions)}
        )
    stride = max(ids["speakers"].values(), default=-1) + 1
    return Tables(**ids, speaker_stride=stride, symbols=resources.symbols or (PAD,))


def _provenance(
    corpus: Corpus, shares: dict[str, float], base: PackedDataset | None, removals: str | None
) -> dict[str, object]:
    libraries = {name: version(name) for name in LIBRARIES} | {"libsndfile": soundfile.__libsndfile_version__}
    provenance: dict[str, object] = {"sources": corpus.sources, "libraries": libraries}
    optional = {"held_out": shares, "updates": base and base.manifest.version, "removals": removals}
    return provenance | {name: value for name, value in optional.items() if value}


def _identify(job: Job, shards: Mapping[int, list[Row]]) -> str:
    digest = hashlib.sha256(ascii(job.model_dump(exclude={"head", "rejections", "notes"})).encode())
    for number, rows in shards.items():
        for row in rows:
            origin = row.origin.phonemized, row.origin.extras, row.origin.tracks is None
            digest.update(ascii([number, origin, *(getattr(row, name) for name in ROW_FIELDS)]).encode())
    return digest.hexdigest()[:16]
