"""Tiny corpora in which every clip has audio of its own."""

import io
import json
import zlib

import numpy as np
import soundfile

from tests.shard.samples import tar_of

RATE = 22050


def voice(name, hertz=150, seconds=0.3, rate=RATE):
    """Return 16-bit samples of a buzz with a little noise, which is another for each name."""
    noise = np.random.default_rng(zlib.crc32(str(name).encode())).normal(0, 0.005, round(seconds * rate))
    phase = 2 * np.pi * hertz * np.arange(len(noise)) / rate
    return np.rint(32768 * (sum(0.15 * np.sin(k * phase) / k for k in range(1, 9)) + noise)).astype(np.int16)


def rows(count, prefix="c", hertz=150, rate=RATE, seconds=0.3, **fields):
    """Return rows for `convert`, with the keys c0, c1 and so on."""
    names = [f"{prefix}{number}" for number in range(count)]
    return [
        {"id": name, "audio": voice((name, hertz), hertz, seconds, rate), "sample_rate": rate, "text": "a ha", **fields}
        for name in names
    ]


def write_clip(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE)


def write_list(path, speakers, hertz=150):
    """Write a list with a clip for each speaker, or for each None a clip without one, and return its path."""
    lines = []
    for number, speaker in enumerate(speakers):
        write_clip(path.parent / f"wavs/{path.stem}{number}.wav", voice((path.parts[-3:], number), hertz))
        lines.append(f"wavs/{path.stem}{number}.wav|Say it again." + ("" if speaker is None else f"|{speaker}"))
    header = "audio|text" if speakers[0] is None else "audio|text|speaker"
    path.write_text("\n".join([header, *lines]))
    return path


def sample(key, samples, form="wav", **labels):
    """Return a sample of a WebDataset shard, undecoded."""
    soundfile.write(audio := io.BytesIO(), samples, RATE, format=form)
    return {"__key__": key, form: audio.getvalue(), "json": json.dumps({"text": "a ha", **labels}).encode()}


def write_tar(path, samples):
    members = {f"{each['__key__']}.{name}": value for each in samples for name, value in each.items() if name[0] != "_"}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tar_of(members))
    return path


def column(data, name="key"):
    return data.catalog[name].to_pylist()
