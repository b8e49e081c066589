"""A worker's first job: turn rows into samples, and leave their bytes in a spool file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.features.mel import filterbank, log_mel
from ttsstream.features.pitch import track_pitch
from ttsstream.features.waveform import to_float
from ttsstream.format.sample import Sample, checksum, encode_sample
from ttsstream.recipe.model import Recipe
from ttsstream.text.spelling import spell
from ttsstream_shard.audio import read_clip
from ttsstream_shard.rows import Note, Rejection, Row, Unusable
from ttsstream_shard.statistics import Sums, frame_sums


@dataclass(frozen=True, slots=True)
class Prepared:
    row: Row
    details: dict[str, Any]
    sums: Sums
    notes: list[Note]
    spool: Path
    start: int
    size: int
    checksum: int


def prepare_rows(rows: list[Row], recipe: Recipe, spool: Path) -> list[Prepared | Rejection]:
    results: list[Prepared | Rejection] = []
    with spool.open("wb") as file:
        for row in rows:
            try:
                sample, notes = _sample(row, recipe)
            except Unusable as error:
                results.append(row.rejected(*error.args))
                continue
            data = encode_sample(sample, recipe.audio.codec)
            results.append(
                Prepared(
                    row=row,
                    details=sample.details,
                    sums=frame_sums(
                        sample.pitch[0], log_mel(to_float(sample.audio), recipe.audio.sample_rate, recipe.mel)
                    ),
                    notes=[row.noted(note) for note in notes],
                    spool=spool,
                    start=file.tell(),
                    size=len(data),
                    checksum=checksum(data),
                )
            )
            file.write(data)
    return results


def warm_up(recipe: Recipe) -> None:
    """Compile the kernels once, before the workers would each do it, and find wrong f0 settings early."""
    silence = np.zeros(recipe.mel.n_fft, np.int16)
    _pitch(silence, recipe)
    log_mel(to_float(silence), recipe.audio.sample_rate, recipe.mel)


def recipe_warnings(recipe: Recipe) -> Iterator[str]:
    """Yield what is legal in a recipe but probably not meant."""
    rate = recipe.audio.sample_rate
    if empty := int((~filterbank(rate, recipe.mel).any(axis=1)).sum()):
        yield f"{empty} mel bands are narrower than an FFT bin, and stay constant. Lower mel.n_mels or raise mel.n_fft."
    if (lowest := rate / recipe.f0.longest_lag(rate, recipe.mel.n_fft)) > recipe.f0.fmin:
        yield f"f0 below {lowest:.0f} Hz does not fit into a frame, and will be tracked wrongly. Raise mel.n_fft."


def _sample(row: Row, recipe: Recipe) -> tuple[Sample, list[str]]:
    cleaned = spell(row.text, recipe.text, row.language, None).cleaned
    if not cleaned:
        raise Unusable("empty text", f"{row.audio} has no transcript. Add one, or remove the row.")
    audio, notes, source_bytes, source_checksum = read_clip(row.path, recipe.audio.sample_rate)
    if len(audio) < recipe.mel.n_fft:
        raise Unusable(
            "too short",
            f"{row.audio} has {len(audio)} samples, less than a window of {recipe.mel.n_fft}. Remove the row.",
        )
    if not audio.any():
        raise Unusable("digital silence", f"every sample of {row.audio} is zero. Replace it, or remove the row.")
    if len(cleaned) > (frames := recipe.frames(len(audio))):
        raise Unusable(
            "more tokens than frames",
            f"the text has {len(cleaned)} tokens but {row.audio} has only {frames} frames, too few to align. "
            "Check that the transcript belongs to this clip.",
        )
    # Tracked on the stored samples, so that anyone can get the same f0 from the shard alone.
    pitch = _pitch(audio, recipe)
    if not pitch[0].any():
        notes.append("no voiced frame")
    details = {
        name: getattr(row, name) for name in ("idx", "audio", "split", "corpus", "speaker", "emotion", "language")
    }
    details |= {"cleaned": cleaned, "phonemized": False, "sample_rate": recipe.audio.sample_rate, "samples": len(audio)}
    details |= {"source_bytes": source_bytes, "source_checksum": source_checksum}
    return Sample(row.key, audio, pitch, row.text, details), notes


def _pitch(audio: NDArray[np.int16], recipe: Recipe) -> NDArray[np.float32]:
    rate, mel = recipe.audio.sample_rate, recipe.mel
    return track_pitch(to_float(audio), rate, recipe.f0, frame_length=mel.n_fft, hop_length=mel.hop_length)
