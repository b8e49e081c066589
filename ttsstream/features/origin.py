"""Which utterance a row is, and where it came from."""

from ttsstream.features.feature import Feature

FEATURES = (
    Feature("keys", lambda example: example.key),
    Feature("idx", lambda example: example.idx),
    Feature("audiopaths", lambda example: example.details["audio"]),
    Feature("valid", lambda example: True),  # until collating makes the row a filler
    Feature("_corpus", lambda example: example.details.get("corpus", "")),
    Feature("_layout_key", lambda example: str(example.random_key("layout"))),  # as text it stays on the host
)
