"""Which utterance a row is, and where it came from."""

from ttsstream.features.feature import Feature

FEATURES = (
    Feature("keys", lambda utterance: utterance.key),
    Feature("idx", lambda utterance: utterance.idx),
    # A function that is given the path may open the file, so what it derives counts as made from the audio.
    Feature("audiopaths", lambda utterance: utterance.sample.details["audio"], column="audio"),
    Feature("valid", lambda utterance: True),  # until collating makes the row a filler
    Feature("_corpus", lambda utterance: utterance.sample.details.get("corpus", ""), column="corpus"),
    Feature("_layout_key", lambda utterance: str(utterance.random_key("layout"))),  # as text it stays on the host
)
