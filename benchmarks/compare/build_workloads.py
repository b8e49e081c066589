"""Writes a workload's corpus as somebody's tars, indexes them in place, and stores what all loaders must give."""

import io
import math
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import soundfile
import soxr
import torch
from numpy.typing import NDArray

from benchmarks.compare.contenders import tars
from benchmarks.compare.contenders.indexing import convert_tars
from benchmarks.compare.setups import PACKED_SOURCE, Corpus, Workload
from benchmarks.corpus import BATCH_SIZE, CODE_RATE, CODEBOOKS, F5_BANDS, F5_RATE, HOP, N_FFT, RATE, Clip
from ttsstream import TTSDataset, Utterance
from ttsstream_shard import derive

# libsndfile's defaults give about 65 kbit/s for MP3, and 38 for Opus.
ENCODINGS: dict[str, dict[str, Any]] = {
    "mp3": {"samplerate": F5_RATE, "format": "MP3"},
    "flac": {"samplerate": 48000, "format": "FLAC", "subtype": "PCM_16"},
    "opus": {"samplerate": F5_RATE, "format": "OGG", "subtype": "OPUS"},
}
NOISE_FLOOR = 2 / 32768  # its deviation; FLAC would store the empty band of upsampled audio almost for free
CODEBOOK_SIZE = 1024
TOKEN_COPIES = 4  # times as many, since tokens load so fast that the start of each pass would count
TOKEN_RECIPE = (f"audio.sample_rate={F5_RATE}", "f0.track=false", "f0.scale=none", "energy.kind=none")


def build_workload(workload: Workload, clips: list[Clip], copies: int, folder: Path) -> Corpus:
    """Return the corpus of a workload's format, with half of `copies` of each clip."""
    if workload.task == "tokens":
        return _build_tokens(workload, clips, TOKEN_COPIES * copies // 2, folder)
    corpus = _write_audio(workload, workload.format, clips, copies // 2, folder)
    convert_tars(corpus, folder / "ours", "--in-place", "--config", "f5")
    if PACKED_SOURCE in workload.contenders:
        convert_tars(corpus, folder / "packed", "--config", "f5", "--set", "audio.codec=source")

    expected = {}
    for batch in TTSDataset(folder / "ours", batch_size=BATCH_SIZE, overrides={"batch.audio": True}):
        for row, idx in enumerate(batch["idx"].tolist()):
            mel = batch["mel"][row, :, : batch["output_lengths"][row]]
            audio = batch["audio"][row, 0, : batch["audio_lengths"][row]]
            expected[idx % len(clips)] = {"mel": mel.clone(), "audio": audio.clone()}
    torch.save(expected, folder / "expected.pt")
    return corpus


def _build_tokens(workload: Workload, clips: list[Clip], copies: int, folder: Path) -> Corpus:
    """Ours derives the codes beside tars of MP3. The peers get tars that hold only the JSON and the codes."""
    audio = _write_audio(workload, "mp3", clips, copies, folder / "audio")
    convert_tars(audio, folder / "ours", "--in-place", *(f"--set={each}" for each in TOKEN_RECIPE))
    with redirect_stderr(io.StringIO()):
        derive(folder / "ours", {"codes": _encode}, frame_rates={"codes": CODE_RATE})

    for path, _ in audio.rows[: len(clips)]:
        np.save(path.with_suffix(".npy"), _make_up_codes(soundfile.info(path).frames))
    symbols = TTSDataset(folder / "ours", batch_size=1, overrides={"batch.fields": ["text"]}).frontend.symbols
    corpus = replace(
        audio,
        folder=folder,
        rows=[Clip(path.with_suffix(".npy"), text) for path, text in audio.rows],
        symbol_ids={symbol: number for number, symbol in enumerate(symbols)},
    )
    tars.write(corpus)
    return corpus


def _write_audio(workload: Workload, ending: str, clips: list[Clip], copies: int, folder: Path) -> Corpus:
    """Row n is clip n % len(clips), with its words in another order, or the catalog would compress to nothing."""
    (folder / "clips").mkdir(parents=True)
    generator, encoding = np.random.default_rng(0), ENCODINGS[ending]
    encoded, shapes = [], []
    for path, text in clips:
        audio = soxr.resample(soundfile.read(path, dtype="float32")[0], RATE, encoding["samplerate"])
        if ending == "flac":
            audio = (audio + generator.normal(0, NOISE_FLOOR, len(audio))).clip(-1, 1)
        encoded.append(Clip(folder / "clips" / f"{path.stem}.{ending}", text))
        soundfile.write(encoded[-1].path, audio, **encoding)
        shapes.append((1 + len(audio) * F5_RATE // encoding["samplerate"] // HOP, len(text)))
    corpus = Corpus(
        folder=folder,
        rows=[Clip(path, " ".join(generator.permutation(text.split()))) for path, text in encoded * copies],
        shapes=shapes,
        filterbank=librosa.filters.mel(sr=F5_RATE, n_fft=N_FFT, n_mels=F5_BANDS, htk=True, norm=None),
        workload=workload,
    )
    tars.write(corpus)
    return corpus


def _encode(utterance: Utterance) -> NDArray[np.int16]:
    return _make_up_codes(len(utterance.audio))


def _make_up_codes(samples: int) -> NDArray[np.int16]:
    shape = CODEBOOKS, math.ceil(samples * CODE_RATE / F5_RATE)
    return np.random.default_rng(samples).integers(0, CODEBOOK_SIZE, shape, np.int16)
