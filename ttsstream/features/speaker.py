"""Who speaks, in which language, and that speaker's statistics."""

from ttsstream.features.feature import Feature
from ttsstream.features.utterance import Utterance


def _voice(utterance: Utterance) -> str:
    table = utterance.setup.frontend.speaker_table
    return table.voice(utterance.sample.details["speaker"], utterance.compute(EMOTION))


def _speaker_id(utterance: Utterance) -> int:
    table, voice = utterance.setup.frontend.speaker_table, utterance.compute(VOICE)
    if table.ids:
        own_id = table.id_of(voice)
    else:  # only Stages has no table, and it has made sure that two speakers do not both get 0
        own_id = table.number_in(voice) or 0
    if utterance.setup.transforms and utterance.signal.change:  # each augmentation makes a speaker of its own
        return own_id + utterance.signal.change * table.stride
    return own_id


def _accent_id(utterance: Utterance) -> int:
    table = utterance.setup.frontend.speaker_table
    return table.accent_id_of(utterance.compute(LANGUAGE)) if table.accent_ids else 0


def _f0_figure(name: str, place: int) -> Feature:
    """Return the feature for the mean, at place 0, or the deviation of the speaker's f0."""
    return Feature(
        name,
        lambda utterance: utterance.compute(STATISTICS).f0(utterance.recipe.speakers.f0_stats)[place],
        inputs=(STATISTICS,),
        settings=("speakers.f0_stats",),
    )


EMOTION = Feature(
    "_emotion",
    lambda utterance: utterance.sample.details.get("emotion", "neutral"),
    column="emotion",
    is_on=lambda recipe: recipe.speakers.combine_emotion,
)
VOICE = Feature("_voice", _voice, inputs=(EMOTION,), column="speaker", settings=("speakers.combine_emotion",))
LANGUAGE = Feature("language", lambda utterance: utterance.sample.details["language"], column="language")
STATISTICS = Feature(
    "_statistics",
    lambda utterance: utterance.setup.frontend.speaker_table.statistics_of(utterance.compute(VOICE)),
    inputs=(VOICE,),
)
FEATURES = (
    _f0_figure("speaker_f0_mean", 0),
    _f0_figure("speaker_f0_std", 1),
    Feature("speaker_energy_mean", lambda utterance: utterance.compute(STATISTICS).energy_mean, inputs=(STATISTICS,)),
    Feature("speaker_energy_std", lambda utterance: utterance.compute(STATISTICS).energy_std, inputs=(STATISTICS,)),
    Feature("speaker_ids", _speaker_id, inputs=(VOICE,)),
    Feature("accent_ids", _accent_id, inputs=(LANGUAGE,)),
    LANGUAGE,
    # As text it stays on the host, where a layout can look at it.
    Feature("_several_speakers", lambda utterance: "yes" if utterance.setup.frontend.num_speakers > 1 else ""),
)
