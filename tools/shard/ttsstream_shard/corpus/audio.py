"""A decoded clip as a `Recording`: mono, with what tells whether its source has changed, and with any warnings."""

import numpy as np
import xxhash

from ttsstream.writing import DecodedAudio
from ttsstream_shard.corpus.rows import Recording


def recording_of(audio: DecodedAudio, source: bytes) -> Recording:
    channels, mono, notes = audio.channels, audio.mono, []
    if 0.99 <= audio.peak <= 1:
        at_limit = np.abs(channels).max(axis=1) >= audio.peak - 2 / 32768
        notes += ["clipped in the recording"] * bool((at_limit[2:] & at_limit[1:-1] & at_limit[:-2]).any())
    return Recording(mono, audio.sample_rate, len(source), xxhash.xxh3_64_hexdigest(source), tuple(notes))
