"""NeMo's feature YAML, read as data: its `_target_` names only tell the featurizers apart."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from ttsstream.errors import SettingsError, some

COMMON = {
    "sample_rate": ("audio.sample_rate",),
    "hop_length": ("mel.hop_length",),
    "win_length": ("mel.win_length", "mel.n_fft"),
}
KEYS = {
    "MelSpectrogramFeaturizer": COMMON
    | {"mel_dim": ("mel.n_mels",), "lowfreq": ("mel.fmin",), "highfreq": ("mel.fmax",), "mel_norm": ("mel.norm",)},
    "PitchFeaturizer": COMMON | {"pitch_fmin": ("f0.fmin",), "pitch_fmax": ("f0.fmax",)},
}
COMPRESSION = ("log", "log_zero_guard_type", "log_zero_guard_value")


def is_nemo_features(document: dict[str, Any]) -> bool:
    return any(isinstance(value, dict) and "_target_" in value for value in document.values())


def nemo_settings(document: dict[str, Any], origin: str) -> dict[str, Any]:
    """Return the recipe keys that the file sets, on top of the `nemo` preset."""
    settings: dict[str, Any] = {}
    featurizers = list(_featurizers(document, origin))
    if not featurizers:
        raise SettingsError(f"{origin} has no {' or '.join(KEYS)}. Give NeMo's feature YAML, not its model's.")
    for kind, arguments in featurizers:
        for name, value in arguments.items():
            for key in KEYS[kind].get(name, ()):
                if settings.setdefault(key, value) != value:
                    raise SettingsError(f"{origin}: the featurizers differ in {name}. Give them the same value.")
        if kind == "MelSpectrogramFeaturizer":
            settings |= _compression(arguments, origin)
            if str(arguments.get("volume_norm")).lower() == "false":
                settings["audio.peak"] = None
        used = ("_target_", "volume_norm", *COMPRESSION, *KEYS[kind])
        if ignored := [name for name in arguments if name not in used and not name.endswith("_name")]:
            warnings.warn(f"{origin}: ignoring {some(ignored)} of the {kind}", stacklevel=2)
    return settings


def _featurizers(document: dict[str, Any], origin: str) -> Iterator[tuple[str, dict[str, Any]]]:
    def resolved(value: Any) -> Any:
        if not (reference := re.fullmatch(r"\$\{(.*)\}", str(value))):
            return value
        if reference[1] not in document:
            raise SettingsError(f"{origin}: {value} is not a key at the top of the file. Write the value there.")
        return document[reference[1]]

    for section in document.values():
        if isinstance(section, dict) and (kind := str(section.get("_target_")).rpartition(".")[2]) in KEYS:
            yield kind, {name: resolved(value) for name, value in section.items()}


def _compression(arguments: dict[str, Any], origin: str) -> dict[str, Any]:
    guard = arguments.get("log_zero_guard_value", "1")
    if str(arguments.get("log")).lower() == "false":
        return {"mel.compression": "none"}
    if arguments.get("log_zero_guard_type") == "clamp":
        return {"mel.compression": "log", "mel.floor": guard}
    if guard not in ("1", "1.", "1.0"):
        raise SettingsError(f"{origin}: ln(mel + {guard}) is not offered. Add 1, or use log_zero_guard_type: clamp.")
    return {}
