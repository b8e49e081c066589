"""The waveform, as [1, samples] in [-1, 1], and its lengths. A raw batch has it as stored, with each row's gain."""

from ttsstream.dsp.waveform import to_float
from ttsstream.features.feature import Feature

# The lengths change with the audio, but the index has them. Only a feature that needs WAVEFORM has the audio fetched.
SAMPLE_COUNT = Feature(
    "audio_lengths",
    lambda utterance: utterance.samples,
    column="audio",
    settings=("audio.sample_rate",),
    on_request=True,
)
FRAME_COUNT = Feature(
    "output_lengths",
    lambda utterance: utterance.frames,
    inputs=(SAMPLE_COUNT,),
    settings=("mel.hop_length", "mel.center"),
)
WAVEFORM = Feature(
    "audio",
    lambda utterance: utterance.signal.audio,
    column="audio",
    settings=("audio.sample_rate", "audio.resampler"),
    axes=("samples",),
)
GAIN = Feature(
    "_gain", lambda utterance: utterance.signal.gain, column="audio", settings=("audio.peak", "audio.rms_db")
)
AUDIO = Feature(
    "audio",
    lambda utterance: to_float(utterance.compute(WAVEFORM), utterance.compute(GAIN))[None],
    inputs=(WAVEFORM, GAIN),
    axes=("samples",),
    on_device=lambda batch: (batch.compute(WAVEFORM).float() * batch.compute(GAIN)[:, None])[:, None],
    on_request=True,
)
FEATURES = (
    FRAME_COUNT,
    AUDIO,
    SAMPLE_COUNT,
    Feature("segment_start", lambda utterance: utterance.span.start, on_request=True),
)
