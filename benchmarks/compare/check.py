"""Makes sure that a contender does the same work as ttsstream's CPU features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.signal
import soundfile
import torch

from benchmarks.compare.contenders.features import Features
from benchmarks.compare.contenders.tasks import FLOORS, PEAK_DB
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE, SEGMENT

MEL_TOLERANCE, TOLERANCE = 5e-3, 1e-4  # the log enlarges the rounding errors of the quietest bands
# In the workloads the peers resample with soxr, and `f5` with a short sinc. The two differ in the top bands.
# ttsstream also scales a clip down that decodes to more than full scale.
SAME_BANDS, MEAN_MEL_TOLERANCE = 88, 0.05
SEGMENT_TOLERANCE, PEAK_TOLERANCE_DB = 0.2, 0.5  # the first is a share of the segment's RMS


def check(batch: Mapping[str, Any], setup: Setup) -> None:
    """Raise unless each row, with its padding, equals our CPU features. A raw batch must hold each clip's samples."""
    expected = torch.load(setup.corpus.folder / "expected.pt", weights_only=True)
    for row, idx in enumerate(batch["idx"].tolist()):
        item = expected[idx % len(expected)]
        item = item | {"output_lengths": torch.tensor(len(item["f0"]))}
        if setup.contender.variant == "exact":
            del item["attn_prior"]
        elif setup.contender.on_device:
            audio = torch.from_numpy(soundfile.read(setup.corpus.rows[idx].path, dtype="int16")[0])
            item = {"audio": audio, "text": item["text"], "output_lengths": item["output_lengths"]}
        for name, tensor in item.items():
            padded = torch.zeros_like(batch[name][row])
            padded[tuple(map(slice, tensor.shape))] = tensor
            if not torch.allclose(batch[name][row], padded, rtol=0, atol=MEL_TOLERANCE if name == "mel" else TOLERANCE):
                raise ValueError(f"{setup.contender.label}: {name} of row {idx} differs from our CPU features.")


def check_workload(batch: Mapping[str, Any], setup: Setup) -> None:
    """Raise unless each row holds what the workload asks for, with ttsstream's whole clips as the reference."""
    corpus = setup.corpus
    assert corpus.workload
    task = corpus.workload.task
    expected = None if task == "tokens" else torch.load(corpus.folder / "expected.pt", weights_only=True)
    if len(batch["idx"]) != BATCH_SIZE:
        raise ValueError(f"{setup.contender.label}: a batch has {len(batch['idx'])} rows.")
    for row, idx in enumerate(batch["idx"].tolist()):
        if expected is None:
            is_right = _has_tokens(batch, row, corpus, idx)
        elif task == "f5":
            is_right = _has_clip(batch, row, expected[idx % len(expected)]["mel"], corpus.rows[idx].text)
        else:
            is_right = _has_segment(batch, row, expected[idx % len(expected)]["audio"].double().numpy(), corpus)
        if not is_right:
            raise ValueError(f"{setup.contender.label}: row {idx} is not what {corpus.workload.name} asks for.")


def _has_tokens(batch: Mapping[str, Any], row: int, corpus: Corpus, idx: int) -> bool:
    path, text = corpus.rows[idx]
    codes, tokens = torch.from_numpy(np.load(path)).long(), [corpus.symbol_ids[character] for character in text]
    has_text = batch["text"][row, : batch["input_lengths"][row]].tolist() == tokens
    return has_text and torch.equal(batch["codes"][row, :, : codes.shape[1]], codes)


def _has_clip(batch: Mapping[str, Any], row: int, mel: torch.Tensor, text: str) -> bool:
    own = batch["mel"][row, :, : batch["output_lengths"][row]]
    return batch["text_raw"][row] == text and _is_like(own, mel)


def _has_segment(batch: Mapping[str, Any], row: int, clip: Any, corpus: Corpus) -> bool:
    """Tell whether the audio is some part of the clip at one of Vocos's levels, and the mel is that audio's."""
    audio = batch["audio"][row, 0].numpy()
    powers = scipy.signal.correlate(clip**2, np.ones(SEGMENT), "valid")
    products = scipy.signal.correlate(clip, audio.astype(np.float64), "valid")
    start = np.argmax(products / np.sqrt(powers))
    gain = products[start] / powers[start]
    is_part = np.linalg.norm(audio - gain * clip[start : start + SEGMENT]) < SEGMENT_TOLERANCE * np.linalg.norm(audio)
    is_levelled = (
        PEAK_DB[0] - PEAK_TOLERANCE_DB < 20 * np.log10(gain * abs(clip).max()) < PEAK_DB[1] + PEAK_TOLERANCE_DB
    )
    mel = Features(corpus).filter_bands(audio).clamp(min=FLOORS["vocos"]).log()
    return bool(is_part and is_levelled and _is_like(batch["mel"][row], mel))


def _is_like(mel: torch.Tensor, other: torch.Tensor) -> bool:
    return mel.shape == other.shape and bool((mel - other)[:SAME_BANDS].abs().mean() < MEAN_MEL_TOLERANCE)
