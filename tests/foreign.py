"""Somebody else's WebDataset shards, written by the stock library from made-up speech."""

import io
import json

import numpy as np
import soundfile
import soxr

from ttsstream.sample_corpus.speech import write_corpus


def clips(folder, count, seed=1):
    """Return each one's samples, rate, text and speaker."""
    rows = [line.split("|") for line in write_corpus(folder / "list.txt", count, syllables=(3, 9), seed=seed).open()]
    return [(*soundfile.read(folder / path, dtype="float32"), text, speaker) for path, text, speaker, *_ in rows]


def encoded(audio, rate, kind, new_rate=None, channels=1, **options):
    audio = soxr.resample(audio, rate, new_rate) if new_rate else audio
    soundfile.write(stream := io.BytesIO(), np.stack([audio] * channels, 1), new_rate or rate, format=kind, **options)
    return stream.getvalue()


def write_tar(path, samples):
    import webdataset  # late, so that a worker that wants `codes` is spared torch

    path.parent.mkdir(parents=True, exist_ok=True)
    with webdataset.TarWriter(str(path)) as tar:
        for sample in samples:
            tar.write(sample)
    return path


def emilia(folder, speech, tars=3, first=0):
    """Write KEY.mp3 at 24 kHz and KEY.json, as Emilia has them. Return the JSON by key."""
    documents = {}
    for number, part in enumerate(np.array_split(range(len(speech)), tars), first):
        samples = []
        for i in part.tolist():
            audio, rate, text, speaker = speech[i]
            key = f"EN_B{number:05d}_W{i:06d}"
            documents[key] = {"text": text, "speaker": speaker, "language": "en", "dnsmos": 3 + i % 10 / 10}
            samples.append(
                {"__key__": key, "mp3": encoded(audio, rate, "MP3", 24000), "json": json.dumps(documents[key]).encode()}
            )
        write_tar(folder / f"EN-B{number:06d}.tar", samples)
    return documents


def codes(utterance):
    """A stand-in for a codec: four codebooks at 50 Hz, from the audio alone."""
    steps = np.abs(utterance.audio[: len(utterance.audio) // 441 * 441]).reshape(-1, 441).mean(1)
    return (steps * 1000 * np.arange(1, 5)[:, None]).astype(np.int16)
