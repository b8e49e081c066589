"""A made-up corpus that sounds a little like speech: buzzing vowels between hissing consonants."""

from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
from numpy.typing import NDArray

FORMANTS = {"a": (730, 1090), "e": (530, 1840), "i": (270, 2290), "o": (570, 840), "u": (300, 870)}
CONSONANTS = "fhkst"
VOICES = {"alto": 190.0, "bass": 105.0, "soprano": 260.0}  # Hz
EMOTIONS = {"neutral": 0.06, "excited": 0.2}  # how far the pitch swings


def sentence(generator: np.random.Generator, syllables: int) -> str:
    parts = [generator.choice(list(CONSONANTS)) + generator.choice(list(FORMANTS)) for _ in range(syllables)]
    return "".join(part + (" " if generator.random() < 0.35 else "") for part in parts).strip()


def speak(
    text: str, generator: np.random.Generator, *, hertz: float = 190, swing: float = 0.06, sample_rate: int = 22050
) -> NDArray[np.float32]:
    """Return about 70 ms of audio for each character."""
    sounds = []
    for place, letter in enumerate(text):
        length = int(sample_rate * generator.uniform(0.7, 1.3) * (0.1 if letter in FORMANTS else 0.05))
        if letter in FORMANTS:
            pitch = hertz * (1 + swing * np.sin(place + np.linspace(0, 1, length)))
            sound = scipy.signal.sawtooth(2 * np.pi * np.cumsum(pitch) / sample_rate)
            peaks = [scipy.signal.iirpeak(formant, 4, sample_rate) for formant in FORMANTS[letter]]
            sound = 0.1 * sound + 0.5 * sum(scipy.signal.lfilter(*peak, sound) for peak in peaks)
        else:
            sound = generator.normal(0, 0.001 if letter == " " else 0.03, length)
        sounds.append(sound * scipy.signal.windows.tukey(length, 0.2))
    audio = np.concatenate(sounds)
    return np.asarray(audio + generator.normal(0, 3e-4, len(audio)), np.float32)


def write_corpus(list_path: Path, clips: int, *, syllables: tuple[int, int] = (6, 50), seed: int = 0) -> Path:
    """Write a five-column list, and its clips in wavs/ beside it."""
    generator, lines = np.random.default_rng(seed), []
    (list_path.parent / "wavs").mkdir(parents=True, exist_ok=True)
    for number in range(clips):
        voice, emotion = generator.choice(list(VOICES), p=(0.6, 0.3, 0.1)), generator.choice(list(EMOTIONS))
        text = sentence(generator, int(generator.integers(*syllables, endpoint=True)))
        audio = speak(text, generator, hertz=VOICES[voice], swing=EMOTIONS[emotion])
        name = f"wavs/{list_path.stem}{number:04d}.wav"
        soundfile.write(list_path.parent / name, audio, 22050)
        lines.append(f"{name}|{text}|{voice}|{emotion}|{len(audio) / 22050:.3f}\n")
    list_path.write_text("".join(lines), encoding="utf-8")
    return list_path
