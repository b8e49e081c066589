"""Plants the usual faults of speech corpora in clips, to practise cleaning and to measure `ttsstream check`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
import soxr
from numpy.random import Generator
from numpy.typing import NDArray

from ttsstream.sample_corpus.speech import VOICES, sentence, speak

Audio = NDArray[np.float32]
CLIPS_OF_EACH_VOICE = 30


@dataclass(frozen=True)
class Clip:
    """One row of a corpus, with its audio."""

    name: str
    audio: Audio
    rate: int
    text: str
    speaker: str
    language: str = "en_US"
    emotion: str = "neutral"
    fault: str = ""  # the one that was planted


def _add_at(clip: Clip, sound: NDArray[np.float64], snr: float) -> Clip:
    gain = clip.audio.std() / sound.std() * 10 ** (-snr / 20)
    mixed = clip.audio + gain * sound
    return replace(clip, audio=(mixed / max(1, np.abs(mixed).max())).astype(np.float32))


def _insert_silence(clip: Clip, at: int, generator: Generator) -> Clip:
    silence = generator.normal(0, clip.audio.std() / 300, round(generator.uniform(2, 4) * clip.rate))
    return replace(clip, audio=np.insert(clip.audio, at, silence))


def clipped(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, audio=(clip.audio / np.abs(clip.audio).max() * generator.uniform(2, 6)).clip(-1, 1))


def clipped_and_turned_down(clip: Clip, other: Clip, generator: Generator) -> Clip:
    audio = clipped(clip, other, generator).audio
    return replace(clip, audio=audio * (clip.audio.std() / audio.std()))


def noise(clip: Clip, other: Clip, generator: Generator) -> Clip:
    colour = generator.choice([0, 0.9])  # white, or mostly low
    sound = scipy.signal.lfilter([1], [1, -colour], generator.normal(size=len(clip.audio)))
    return _add_at(clip, sound, generator.uniform(0, 12))


def hum(clip: Clip, other: Clip, generator: Generator) -> Clip:
    phase = 2 * np.pi * generator.choice([50, 60]) * np.arange(len(clip.audio)) / clip.rate
    return _add_at(clip, np.sin(phase) + np.sin(2 * phase) / 2 + np.sin(3 * phase) / 3, generator.uniform(0, 12))


def telephone(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, audio=soxr.resample(soxr.resample(clip.audio, clip.rate, 8000), 8000, clip.rate))


def quiet(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, audio=clip.audio * np.float32(10 ** (-generator.uniform(18, 35) / 20)))


def long_pause(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return _insert_silence(clip, len(clip.audio) // 2, generator)


def silence_at_an_end(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return _insert_silence(clip, int(generator.choice([0, len(clip.audio)])), generator)


def no_speech(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, audio=generator.normal(0, generator.uniform(0.001, 0.02), len(clip.audio)).astype(np.float32))


def wrong_sample_rate(clip: Clip, other: Clip, generator: Generator) -> Clip:
    factor = generator.choice([22050 / 16000, 16000 / 22050])
    return replace(clip, audio=soxr.resample(clip.audio, clip.rate * factor, clip.rate))


def cut_audio(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, audio=clip.audio[: round(generator.uniform(0.4, 0.7) * len(clip.audio))])


def cut_text(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, text=clip.text[: max(1, round(generator.uniform(0.4, 0.7) * len(clip.text)))].strip())


def swapped_text(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, text=other.text)


def wrong_speaker(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, speaker=other.speaker)


def duplicate(clip: Clip, other: Clip, generator: Generator) -> Clip:
    return replace(clip, name=f"{clip.name}-again", audio=clip.audio * np.float32(generator.uniform(0.3, 0.9)))


# Each gets the clip to spoil, and a clip of another speaker with another text.
FAULTS: list[Callable[[Clip, Clip, Generator], Clip]] = [
    *(clipped, clipped_and_turned_down, noise, hum, telephone, quiet, long_pause, silence_at_an_end, no_speech),
    *(wrong_sample_rate, cut_audio, cut_text, swapped_text, wrong_speaker, duplicate),
]


def plant_faults(clips: Sequence[Clip], count: int, seed: int) -> list[Clip]:
    """Return the clips with one fault in each of `count` of them. The faults come in turn, and a duplicate is added."""
    generator, spoiled = np.random.default_rng(seed), list(clips)
    for number, row in enumerate(generator.choice(len(clips), count, replace=False), seed * count):
        clip, plant = clips[row], FAULTS[number % len(FAULTS)]
        others = [each for each in clips if each.speaker != clip.speaker and each.text != clip.text]
        others = [each for each in others if each.language == clip.language] or others
        faulty = replace(plant(clip, others[generator.integers(len(others))], generator), fault=plant.__name__)
        if plant is duplicate:
            spoiled.append(faulty)
        else:
            spoiled[row] = faulty
    return spoiled


def write_spoiled_corpus(folder: Path) -> dict[str, str]:
    """Write a corpus with one clip for each fault, and return what each of its files holds."""
    generator, clips = np.random.default_rng(0), []
    for voice, hertz in VOICES.items():
        for number in range(CLIPS_OF_EACH_VOICE):
            text = sentence(generator, int(generator.integers(8, 30)))
            clips.append(Clip(f"{voice}{number:02d}", speak(text, generator, hertz=hertz), 22050, text, voice))
    texts = {clip.name: clip.text for clip in clips}
    clips = plant_faults(clips, len(FAULTS), seed=0)

    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    for clip in clips:
        soundfile.write(folder / "wavs" / f"{clip.name}.wav", clip.audio, clip.rate)
    rows = (f"wavs/{clip.name}.wav|{clip.text}|{clip.speaker}\n" for clip in clips)
    (folder / "list.txt").write_text("".join(rows))
    planted = (f"wavs_{clip.name}|{clip.fault}|{texts.get(clip.name, clip.text)}\n" for clip in clips if clip.fault)
    (folder / "planted.txt").write_text("".join(planted))
    return {
        "wavs/": f"{len(clips)} clips by three voices",
        "list.txt": "their file list: audio|text|speaker",
        "planted.txt": f"the {len(FAULTS)} spoiled clips: key|fault|right text",
    }
