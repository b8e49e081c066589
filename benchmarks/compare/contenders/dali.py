"""DALI's CPU pipeline, as its audio examples advise: its webdataset reader, decoder, spectrogram and mel filterbank.

It reads webdataset's shards through its default buffer of 1,024 utterances, and S3 with its own client. It has no
operator for the prior, so that, the log and the collation are torch's, as for the others.
"""

import io
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def

from benchmarks.compare.contenders.features import SHARDS, Features, Item, collate
from benchmarks.compare.contenders.features import prepare as prepare
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE, HOP, N_FFT, RATE

BATCHES_AHEAD = 3


def write(corpus: Corpus) -> None:
    """Index the shards with its own tool. The indexes stay on the local disk."""
    for tar in (corpus.folder / "tars").glob("*.tar"):
        tool = Path(sys.executable).with_name("wds2idx")
        subprocess.run([sys.executable, tool, tar, corpus.folder / f"{tar.stem}.idx"], check=True)


def loader(setup: Setup, endless: bool) -> Iterator[Item]:
    features = Features(setup.corpus)

    def graph() -> Any:
        paths = [f"{setup.place('tars')}/{number:06d}.tar" for number in range(SHARDS)]
        indexes = [f"{setup.corpus.folder}/{number:06d}.idx" for number in range(SHARDS)]
        wav, text, pitch = fn.readers.webdataset(
            paths=paths, index_paths=indexes, ext=["wav", "txt", "npy"], random_shuffle=True
        )
        audio, window = fn.decoders.audio(wav, downmix=True)[0], features.window.tolist()
        spectrum = fn.spectrogram(audio, nfft=N_FFT, window_length=N_FFT, window_step=HOP, window_fn=window, power=1)
        return fn.mel_filter_bank(spectrum, sample_rate=RATE, nfilter=80, freq_high=8000), text, pitch

    def item(mel: Any, text: Any, pitch: Any) -> Item:
        idx = int(text.source_info().rpartition(":")[2].partition(".")[0])  # the tar, the offset and the member
        f0 = torch.from_numpy(np.load(io.BytesIO(np.asarray(pitch).tobytes())))
        return features.item(idx, torch.from_numpy(np.asarray(mel)), np.asarray(text).tobytes().decode(), *f0)

    pipeline = pipeline_def(graph)(batch_size=BATCH_SIZE, num_threads=1, device_id=None, seed=0)
    while True:
        yield collate([item(*row) for row in zip(*pipeline.run(), strict=True)])
