"""A recipe's filters on labels, keys and numbers, for one sample of a stream, which has no index to select from."""

from typing import Any

from ttsstream.format.manifest import speaker_emotion
from ttsstream.format.records import LABELS
from ttsstream.recipe.model import Select


def passes_filters(settings: Select, key: str, details: dict[str, Any]) -> bool:
    """Tell whether a sample with this key and this JSON is selected. A missing label or number fails its filter."""
    names = {table: {str(details.get(label))} for label, table in LABELS.items()}
    names["speakers"].add(speaker_emotion(str(details.get("speaker")), details.get("emotion", "neutral")))
    names["emotions"] = {details.get("emotion", "neutral").casefold()}
    names["keys"] = {key, str(details.get("audio"))}
    for table, own in names.items():
        only, never = getattr(settings, table), getattr(settings, f"exclude_{table}") or ()
        fold = str.casefold if table == "emotions" else str
        if (only is not None and own.isdisjoint(map(fold, only))) or not own.isdisjoint(map(fold, never)):
            return False
    numbers = {
        name: value for name, value in (details | details.get("extras", {})).items() if isinstance(value, int | float)
    }
    high_enough = all(name in numbers and numbers[name] >= bound for name, bound in (settings.at_least or {}).items())
    low_enough = all(name in numbers and numbers[name] <= bound for name, bound in (settings.at_most or {}).items())
    return high_enough and low_enough and names["keys"].isdisjoint(settings.skip_keys or ())
