"""Speaker statistics as users give them in a file."""

from collections.abc import Iterable

from pydantic import TypeAdapter, ValidationError

from ttsstream.errors import SettingsError, some
from ttsstream.format.statistics import GivenStatistics, SpeakerStatistics
from ttsstream.recipe.load import explain
from ttsstream.utils.documents import parse_json
from ttsstream.utils.text_files import read_text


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
