"""Which utterance a row is, and where it came from."""

from dataclasses import replace

from ttsstream.features.feature import Feature

CORPUS = Feature(
    "corpus", lambda utterance: utterance.sample.details.get("corpus", ""), column="corpus", gives_way=True
)
LAYOUT_KEY = Feature("_layout_key", lambda utterance: str(utterance.random_key("layout")))  # text stays on the host
FEATURES = (
    Feature("keys", lambda utterance: utterance.key),
    Feature("idx", lambda utterance: utterance.idx),
    # A function that is given the path may open the file, so what it derives counts as made from the audio.
    Feature("audiopaths", lambda utterance: utterance.sample.details["audio"], column="audio"),
    Feature("valid", lambda utterance: True),  # until collating makes the row a filler
    CORPUS,
    replace(CORPUS, name="_corpus"),  # for layouts, which need ours whatever the user calls "corpus"
    LAYOUT_KEY,
)
