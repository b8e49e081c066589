"""Recipes from presets, YAML files and dotted keys."""

import json
import math
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ttsstream.errors import SettingsError, suggest
from ttsstream.recipe.model import MAX_RATE, Recipe
from ttsstream.recipe.nemo import is_nemo_features, nemo_settings
from ttsstream.utils.documents import parse_json, parse_yaml
from ttsstream.utils.text_files import read_text

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.yaml"))}
STORAGE_KEYS = ("audio.codec", "audio.trim_db", "audio.trim_margin", "audio.own_rates")  # no loader can change these
TABLE_KEYS = ("speakers.ids", "speakers.accent_ids", "speakers.map", "speakers.accent_map")  # or a file that holds one
FILE_KEYS = ("speakers.stats", "text.dictionary", "text.heteronyms", "text.symbols", *TABLE_KEYS)
# What the user accepts for one conversion or one load. No dataset stores it, or later users would accept it unasked.
CONSENT_KEYS = ("audio.resample_again", "speakers.join_by_name")
# The filters that say which rows of a corpus may be used at all. They stay with their dataset under any recipe.
CORPUS_FILTERS = (
    "select.speakers",
    "select.emotions",
    "select.languages",
    "select.corpora",
    "select.keys",
    "select.exclude_speakers",
    "select.exclude_emotions",
    "select.exclude_languages",
    "select.exclude_corpora",
    "select.exclude_keys",
    "select.at_least",
    "select.at_most",
    "select.skip_keys",
)
SYMBOL_PRESETS = ("corpus", "none", "fastpitch", "vits")


def flat(recipe: Recipe) -> dict[str, Any]:
    """Return every setting under its dotted key."""
    return {f"{name}.{key.removesuffix('_')}": value for name, section in recipe for key, value in section}


def differences(recipe: Recipe, other: Recipe, prefixes: tuple[str, ...] = ("",)) -> list[str]:
    """Return the keys with one of these beginnings that the two recipes set differently."""
    theirs = flat(other)
    return [key for key, value in flat(recipe).items() if key.startswith(prefixes) and value != theirs[key]]


def changed(recipe: Recipe, changes: Mapping[str, Any], origin: str) -> Recipe:
    """Return the recipe with dotted or nested keys replaced. `origin` says, in errors, where they came from."""
    known = flat(recipe)
    sections = recipe.model_dump()
    changes = dotted(changes)
    if "audio.sample_rate" in changes:  # null stands for own rates, until the converter has found the commonest
        rate = changes["audio.sample_rate"]
        changes = (
            {"audio.own_rates": rate is None} | changes | {"audio.sample_rate": MAX_RATE if rate is None else rate}
        )
    for key, value in changes.items():
        if key not in known:
            near = [name for name in known if name.split(".")[0] == key.split(".")[0]]
            raise SettingsError(f"{origin}: {key!r} is not a recipe key. {suggest(key, near or known)}")
        section, name = key.split(".")
        if key in TABLE_KEYS and isinstance(value, str | Path):
            value = read_yaml(value)
        sections.setdefault(section, {})[name] = value
    try:
        return Recipe.model_validate(sections)
    except ValidationError as error:
        raise SettingsError(f"{origin}: {explain(error)}.") from None


def at_load(stored: Recipe, config: str | None, overrides: Mapping[str, Any]) -> Recipe:
    """Return the recipe to load a dataset with: `config` in place of the stored one, and the overrides on top."""
    own = flat(stored)
    from_config = {} if config is None else _read_config(config)
    # A config also serves for converting, so its words on how the audio is stored are no request to change that.
    from_config.pop("audio.codec", None)
    from_config.pop("audio.own_rates", None)
    if from_config.get("audio.trim_db") is None:  # what is cut off stays so
        from_config.pop("audio.trim_db", None)

    as_stored = {key: own[key] for key in STORAGE_KEYS}
    changes = as_stored | from_config | dotted(overrides)
    if "audio.sample_rate" in changes and changes["audio.sample_rate"] is None:  # null stands for the stored rate
        changes["audio.sample_rate"] = stored.audio.sample_rate
    origin = f"config {config} and overrides" if config else "overrides"
    result = changed(Recipe() if config else stored, changes, origin)
    if fixed := differences(stored, result, STORAGE_KEYS):
        key = fixed[0]
        raise SettingsError(
            f"{origin}: {key} was fixed at {own[key]} when the dataset was converted. "
            f"Convert it again: ttsstream-shard URL --out NEW_URL {set_flags({key: flat(result)[key]})}"
        )
    return result


def given_settings(config: str | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dotted keys that a config and overrides set in so many words, also those that they set to null."""
    return ({} if config is None else _read_config(config)) | dotted(overrides)


def corpus_filters(recipe: Recipe, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return a stored recipe's CORPUS_FILTERS by dotted key, without those that the `given` settings lift with null."""
    lifted = {key for key, value in (given or {}).items() if value is None}
    stored = flat(recipe)
    return {key: stored[key] for key in CORPUS_FILTERS if stored[key] is not None and key not in lifted}


def check_pitch_range(recipe: Recipe) -> None:
    """Refuse to track f0 down to a period that does not fit into a frame: such a voice would get a wrong f0."""
    rate, settings = recipe.audio.sample_rate, recipe.f0
    lowest = rate / settings.longest_lag(rate, recipe.mel.n_fft)
    if lowest > settings.fmin:
        raise SettingsError(
            f"f0.fmin is {settings.fmin:g} Hz, but at {rate:,} Hz a frame of {recipe.mel.n_fft:,} samples is too short "
            f"to track f0 below {math.ceil(lowest)} Hz. Raise mel.n_fft, or set f0.fmin={math.ceil(lowest)} if no "
            "voice is deeper."
        )


def configured(config: str, assignments: Iterable[str] = (), settings: Mapping[str, Any] | None = None) -> Recipe:
    """Return the recipe that `--config` and `--set` describe. `settings` come between the two."""
    changes = _read_config(config) | dict(settings or {}) | parse_assignments(assignments)
    return changed(Recipe(), changes, f"--config {config} and --set")


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE flags. Values stay text for the recipe to convert, so a speaker 007 or `no` keeps its name."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise SettingsError(f"--set {assignment}: write it as KEY=VALUE, such as --set audio.sample_rate=16000.")
        changes[key] = _parse_yaml(value, f"--set {key}") if value[:1] in ("[", "{") or value == "null" else value
    return changes


def set_flags(settings: Mapping[str, Any]) -> str:
    """Return the --set flags for these keys, quoted for a shell. It undoes `parse_assignments`."""
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    return shlex.join(word for key, text in texts.items() for word in ("--set", f"{key}={text}"))


def explain(error: ValidationError) -> str:
    """Put pydantic's first complaint into one line."""
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ")
    place = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return f"{place} is missing"
    return f"{place} is {first['input']!r:.80}: {problem[0].lower()}{problem[1:]}" if place else problem


def _read_config(config: str) -> dict[str, Any]:
    """Return the dotted keys that a preset or a YAML file sets, with those of the preset that it extends."""
    path = PRESETS.get(config, Path(config))
    try:
        text = read_text(path)
    except ValueError as error:
        raise SettingsError(
            f"--config {config}: not a preset, nor a readable file ({error}). {suggest(config, PRESETS)}"
        ) from None
    document = _parse_yaml(text, str(path)) or {}
    if not isinstance(document, dict):
        raise SettingsError(f"{path}: a recipe is a mapping of sections, such as `audio: {{sample_rate: 16000}}`.")
    if is_nemo_features(document):
        return _read_config("nemo") | nemo_settings(document, str(path))
    base = str(document.pop("extends", "default"))
    if base not in PRESETS:
        raise SettingsError(f"{path}: `extends` names the unknown preset {base!r}. {suggest(base, PRESETS)}")
    changes = dotted(document)
    for key in FILE_KEYS:
        if isinstance(name := changes.get(key), str) and name not in SYMBOL_PRESETS:
            changes[key] = str(path.parent / name)
    return changes if base == "default" else _read_config(base) | changes


def read_yaml(path: str | Path) -> Any:
    """Return a YAML or JSON file's content, with every scalar but null as text."""
    try:
        text = read_text(path)
    except ValueError as error:
        raise SettingsError(f"Cannot read {path}: {error}. Check the path.") from None
    with suppress(ValueError):  # YAML refuses the tabs and the surrogate pairs that JSON allows
        return parse_json(text, parse_int=str, parse_float=str)
    return _parse_yaml(text, str(path))


def _parse_yaml(text: str, origin: str) -> Any:
    try:
        return parse_yaml(text)
    except ValueError as error:
        raise SettingsError(f"{origin}: {error}. Correct it.") from None


def dotted(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested settings under dotted keys, such as mel.n_mels."""
    result: dict[str, Any] = {}
    for key, value in changes.items():
        if isinstance(value, Mapping) and "." not in str(key):
            result |= {f"{key}.{name}": inner for name, inner in value.items()}
        elif not (value is None and key in Recipe.model_fields):  # an empty section
            result[str(key)] = value
    return result
