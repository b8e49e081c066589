"""The decoders. A file goes to the first one that knows its content."""

from ttsstream.decoders import ffmpeg, libsndfile

DECODERS = [
    libsndfile.DECODER,
    ffmpeg.DECODER,
]
AUDIO_EXTENSIONS = tuple(dict.fromkeys(extension for decoder in DECODERS for extension in decoder.extensions))
