"""Small corpora whose clips are told apart by their lengths."""

import io
from pathlib import Path

import numpy as np
import soundfile

from tests.helpers import catalog, convert, write_tone

OUT, QUICK = Path("out"), "--set f0.track=false"
RATE = 22050
TEXTS = ["One, two.", "Grüß dich!", 'He said "no".', "Is it so?"]


def seconds_of(number):
    return 0.8 + number / 20


def write_clip(path, number, **options):
    return write_tone(path, seconds_of(number), **options)


def encoded(number, form="WAV"):
    soundfile.write(file := io.BytesIO(), samples(number), RATE, format=form)
    return file.getvalue()


def samples(number):
    return 0.3 * np.sin(np.arange(round(seconds_of(number) * RATE)) / 20, dtype=np.float32)


def write_files(folder, files):
    """A number stands for that clip."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            write_clip(path, content, **{"format": "WAV"} if name.endswith(".opus") else {})
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def rows_in(*columns, url=OUT):
    """Return each row's clip, with these columns."""
    return [(round((entry["seconds"] - 0.8) * 20), *(entry[name] for name in columns)) for entry in catalog(url)]


def take(*sources, flags="", code=0):
    """Convert into out/ in the current folder."""
    return convert(*sources, out="out", flags=f"{QUICK} --overwrite {flags}", code=code)
