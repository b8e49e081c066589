"""The table of decoders, the fastest first. A file goes to the first one that can do the job and knows its content.

Only the last two notice a file that is damaged or cut short, so a conversion or an indexing reads with those.
libsndfile's entry makes the checks of an MP3, and then lends libmpg123 the decoding.
"""

from ttsstream.decoders import ffmpeg, flac, libsndfile, mpg123, opus

DECODERS = [
    flac.DECODER,
    mpg123.DECODER,
    opus.DECODER,
    libsndfile.DECODER,
    ffmpeg.DECODER,
]
AUDIO_EXTENSIONS = tuple(extension for decoder in DECODERS if decoder.open for extension in decoder.extensions)
