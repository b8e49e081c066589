"""What the tests of several formats make their sources with."""

import io
import json
import os
import tarfile

import numpy as np
import soundfile

from tests.helpers import catalog

FRAMES = 44  # of half a second
RAMP = np.linspace(100, 200, FRAMES, dtype=np.float32)  # no tracker would find this in a steady tone


def labels(url, *columns):
    return [tuple(entry[column] for column in columns) for entry in catalog(url)]


def audio_of(sample):
    return soundfile.read(io.BytesIO(sample["wav"]), dtype="int16")[0]


def write_lines(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def tar_of(members):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as tar:
        for name, content in members.items():
            (header := tarfile.TarInfo(name)).size, header.mtime = len(content), 0.5
            tar.addfile(header, io.BytesIO(content))
    return stream.getvalue()
