"""RAD-MMM's data YAML: its corpora and splits as sources, and its feature settings as recipe keys."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ttsstream.errors import SettingsError
from ttsstream_shard.corpus.columns import FIVE_COLUMNS

SPLITS = {"training_files": "train", "validation_files": "val"}
CORPUS_KEYS = ("basedir", "sampling_rate", "filelist_basedir", "filelist", "language", "phonemized", "lmdbpath")
AUG_KEYS = ("aug_types", "aug_scales", "aug_probabilities", "randomize_transform")
RENAMED = {
    "sampling_rate": "audio.sample_rate",
    "filter_length": "mel.n_fft",
    "hop_length": "mel.hop_length",
    "win_length": "mel.win_length",
    "n_mel_channels": "mel.n_mels",
    "mel_fmin": "mel.fmin",
    "mel_fmax": "mel.fmax",
    "mel_noise_scale": "mel.noise",
    "f0_min": "f0.fmin",
    "f0_max": "f0.fmax",
    "distance_tx_unvoiced": "f0.distance_transform",
    "betabinom_scaling_factor": "prior.scaling",
    "dur_min": "select.min_seconds",
    "dur_max": "select.max_seconds",
    "combine_speaker_and_emotion": "speakers.combine_emotion",
    "prepend_space_to_text": "text.prepend_space",
    "append_space_to_text": "text.append_space",
    "add_bos_eos_to_text": "text.bos_eos",
    "speaker_ids": "speakers.ids",
    "accent_ids": "speakers.accent_ids",
    "speaker_map": "speakers.map",
    "accent_map": "speakers.accent_map",
}
# A switch, its recipe key, and the values for on and for off. A later switch that is off wins.
SWITCHES = (
    ("use_log_f0", "f0.scale", "log", "hz"),
    ("use_scaled_energy", "energy.kind", "scaled_mean", "mean"),
    ("use_prior_interpolator", "prior.kind", "radmmm", "exact"),
    ("use_f0", "f0.scale", None, "none"),
    ("use_energy_avg", "energy.kind", None, "none"),
    ("use_attn_prior_masking", "prior.kind", None, "none"),
    ("return_audio", "batch.audio", True, False),
)


def is_data_config(document: Any) -> bool:
    return (
        isinstance(document, dict) and isinstance(document.get("data"), dict) and "training_files" in document["data"]
    )


def read_data_config(
    path: str, document: dict[str, Any], say: Callable[[str], None]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return the sources and the recipe keys. What is read is taken out of `data`; the rest is named as ignored."""
    data = dict(document["data"])
    try:
        sources = list(_read_sources(path, data))
        settings = _read_settings(path, data)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else f"a value has the wrong form: {error}"
        raise SettingsError(f"{path}: {cause}. Compare the file with RAD-MMM's own data configuration.") from None
    corpora = [corpus for split in SPLITS for corpus in (document["data"].get(split) or {}).values()]
    ignored = {*data, *document.keys() - {"data"}, *(key for c in corpora for key in c if key not in CORPUS_KEYS)}
    ignored |= {
        f"wave_aug_config.{key}" for key in document["data"].get("wave_aug_config") or () if key not in AUG_KEYS
    }
    if ignored:
        say(f"{path}: ignoring {', '.join(sorted(map(str, ignored)))}")
    for difference in _describe_differences(document["data"], sources):
        say(f"{path}: {difference}")
    return sources, settings


def _describe_differences(data: dict[str, Any], sources: list[dict[str, Any]]) -> Iterator[str]:
    """Name the absent keys that RAD-MMM fills in otherwise than the preset does."""
    if "use_multilingual_model" not in data and any(source["language"] != "en_US" for source in sources):
        yield (
            "each corpus keeps its language. Without use_multilingual_model RAD-MMM takes all for en_US; "
            "for that, set it to false."
        )
    bounds = [data.get(name, "the preset's") for name in ("dur_min", "dur_max")]
    if bounds != [None, None] and (data.get("dur_min") is None or data.get("dur_max") is None):
        yield (
            f"clips are filtered by duration (dur_min: {bounds[0]}, dur_max: {bounds[1]}). Without both keys RAD-MMM "
            "keeps every clip; for that, set both to null."
        )


def _read_sources(path: str, data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    multilingual = _is_on(data.pop("use_multilingual_model", True))
    names = [data.pop(key, None) for key in ("lmdb_cache_path", "betabinom_cache_path")]
    cache = next(filter(os.path.exists, (_find_path(path, name) for name in names if name)), None)
    for key, split in SPLITS.items():
        for name, corpus in (data.pop(key, None) or {}).items():
            audio_cache = _find_path(path, corpus["lmdbpath"]) if corpus.get("lmdbpath") else None
            root = os.path.join(corpus["basedir"], corpus["sampling_rate"])
            yield {
                "path": _find_path(path, os.path.join(corpus.get("filelist_basedir") or "", corpus["filelist"])),
                "split": split,
                "corpus": name,
                "language": (multilingual and corpus.get("language")) or "en_US",
                "audio_root": root if audio_cache else _find_path(path, root),
                "columns": ",".join(FIVE_COLUMNS),
                "phonemized": _is_on(corpus["phonemized"]) if "phonemized" in corpus else None,
                "features": cache,
                "audio_cache": audio_cache,
            }


def _read_settings(path: str, data: dict[str, Any]) -> dict[str, Any]:
    settings = {key: data.pop(name) for name, key in RENAMED.items() if name in data}
    settings["mel.noise"] = settings.get("mel.noise") or 0
    for name, key, on, off in SWITCHES:
        if name in data:
            value = on if _is_on(data.pop(name)) else off
            if value is not None:
                settings[key] = value
    if "f0_pred_type" in data:
        settings["speakers.f0_stats"] = "log" if data.pop("f0_pred_type") == "norm_log_f0" else "hz"
    if statistics := data.pop("speaker_stats_path", None):
        settings["speakers.stats"] = _find_path(path, statistics)
    for table in ("speakers", "emotions"):
        for names, keep in data.pop(f"include_{table}", None) or ():
            names = {names} if isinstance(names, str) else set(names)
            key = f"select.{table}" if _is_on(keep) else f"select.exclude_{table}"
            settings[key] = names & settings.get(key, names) if _is_on(keep) else names | settings.get(key, names)
    augmentation = data.pop("wave_aug_config", None)
    if _is_on(data.pop("use_wave_augmentations", False)):
        kinds = [str(kind).lower().removeprefix("scale_").removesuffix("s") for kind in augmentation["aug_types"]]
        changes = zip(kinds, augmentation["aug_scales"], augmentation["aug_probabilities"], strict=True)
        settings["augment.changes"] = list(changes)
        settings["augment.random_scale"] = _is_on(augmentation.get("randomize_transform", False))
    return settings


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1", "keep")


def _find_path(config: str, name: str) -> str:
    """Return the path that a name means. RAD-MMM usually runs in the folder above its configurations."""
    folder = Path(config).absolute().parent
    return str(next((base / name for base in (folder, Path(), folder.parent) if (base / name).exists()), name))
