"""The libraries that decode audio files, a file for each. `audio/decode.py` checks what they give."""
