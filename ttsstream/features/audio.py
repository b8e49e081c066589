"""The waveform, as [1, samples] in [-1, 1]. A raw batch has it as stored, and each row's gain beside it."""

from ttsstream.dsp.waveform import to_float
from ttsstream.features.feature import Feature

STORED = Feature("audio", lambda example: example.audio, ("samples",))
GAIN = Feature("_gain", lambda example: example.gain)
AUDIO = Feature(
    "audio",
    lambda example: to_float(example.audio, example.gain)[None],
    ("samples",),
    lambda batch: (batch[STORED].float() * batch[GAIN][:, None])[:, None],
    needs=(STORED, GAIN),
    on_request=True,
)
FEATURES = (
    AUDIO,
    Feature("audio_lengths", lambda example: len(example.audio), on_request=True),
    Feature("segment_start", lambda example: example.start, on_request=True),
)
