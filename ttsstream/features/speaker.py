"""Who speaks, in which language, and that speaker's statistics."""

from ttsstream.features.example import Example
from ttsstream.features.feature import Feature


def _speaker_id(example: Example) -> int:
    table = example.frontend.speaker_table
    # Only Stages has no table, and it has made sure that two speakers do not both get 0.
    own = table.id_of(example.voice) if table.ids else table.number_in(example.voice) or 0
    return own + (example.change or 0) * table.stride


def _accent_id(example: Example) -> int:
    table = example.frontend.speaker_table
    return table.accent_id_of(example.details["language"]) if table.accent_ids else 0


STATISTICS = Feature("_statistics", lambda example: example.frontend.speaker_table.statistics_of(example.voice))
FEATURES = (
    Feature("speaker_f0_mean", lambda example: example[STATISTICS].f0(example.recipe.speakers.f0_stats)[0]),
    Feature("speaker_f0_std", lambda example: example[STATISTICS].f0(example.recipe.speakers.f0_stats)[1]),
    Feature("speaker_energy_mean", lambda example: example[STATISTICS].energy_mean),
    Feature("speaker_energy_std", lambda example: example[STATISTICS].energy_std),
    Feature("speaker_ids", _speaker_id),
    Feature("accent_ids", _accent_id),
    Feature("language", lambda example: example.details["language"]),
    # As text it stays on the host, where a layout can look at it.
    Feature("_several_speakers", lambda example: "yes" * (example.frontend.num_speakers > 1)),
)
