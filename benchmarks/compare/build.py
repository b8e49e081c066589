"""Writes the same rows in each loader's own format, on disk and on S3, and the outputs that all of them must give."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import librosa
import soundfile
import torch

from benchmarks.bucket import Bucket
from benchmarks.compare.heats import start_contenders
from benchmarks.compare.setups import CLASSIC, PEERS, Corpus
from benchmarks.corpus import BATCH_SIZE, HOP, N_FFT, RATE, Clip, repeated, shard
from ttsstream import Storage, TTSDataset
from ttsstream.dsp.pitch import track_pitch
from ttsstream.recipe.model import F0


def build(clips: list[Clip], copies: int, folder: Path, bucket: Bucket) -> Corpus:
    rows = repeated(clips, copies, folder / "wavs")
    url = bucket.upload(shard(rows, folder / "ours"))
    storage = Storage(cache_dir=folder / "cache")
    data = TTSDataset(url, batch_size=BATCH_SIZE, overrides={"prior.kind": "radmmm"}, storage=storage)
    expected = {  # this epoch fills the cache too
        idx % len(clips): _unpadded(batch, row) for batch in data for row, idx in enumerate(batch["idx"].tolist())
    }
    torch.save(expected, folder / "expected.pt")
    audios = [soundfile.read(path, dtype="float32")[0] for path, _ in clips]
    corpus = Corpus(
        folder=folder,
        rows=rows,
        pitches=[track_pitch(audio, RATE, F0(), frame_length=N_FFT, hop_length=HOP) for audio in audios] * copies,
        shapes=[(len(item["f0"]), len(item["text"])) for item in expected.values()],
        symbol_ids={symbol: number for number, symbol in enumerate(data.frontend.symbols)},
        filterbank=librosa.filters.mel(sr=RATE, n_fft=N_FFT, n_mels=80, fmax=8000),
        bucket=f"s3://{bucket.name}",
        endpoints=bucket.endpoints,
    )
    with start_contenders((CLASSIC, *PEERS), corpus) as remotes:
        for peer, remote in remotes.items():
            remote.call("write")
            if (folder / peer.module).exists():
                bucket.upload(folder / peer.module)
    tars = [path for name in ("tars", "shar") for path in (folder / name).glob("*.tar")]
    return replace(corpus, presigned={path: bucket.presigned(f"{path.parent.name}/{path.name}") for path in tars})


def _unpadded(batch: dict[str, Any], row: int) -> dict[str, torch.Tensor]:
    frames, tokens = batch["output_lengths"][row], batch["input_lengths"][row]
    item = {name: batch[name][row, ..., :frames] for name in ("mel", "f0", "voiced_mask", "p_voiced", "energy_avg")}
    item |= {"text": batch["text"][row, :tokens], "attn_prior": batch["attn_prior"][row, :frames, :tokens]}
    return {name: tensor.clone() for name, tensor in item.items()}
