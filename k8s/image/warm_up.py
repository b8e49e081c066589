"""Compiles every kernel into NUMBA_CACHE_DIR while the image is built, by using them all."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import ttsstream
import ttsstream_train
from ttsstream.cli.vocoders import GRIFFIN_LIM, Vocoder
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.recipe.model import Audio
from ttsstream.sample_corpus.speech import write_corpus

# Older numbas tell a changed source by its time stamp, and an image's layers keep only whole seconds.
for package in (ttsstream, ttsstream_train):
    for source in Path(package.__file__).parent.rglob("*.py"):
        os.utime(source, (int(source.stat().st_mtime),) * 2)

from ttsstream_train.model.aligner import monotonic_search  # noqa: E402

with tempfile.TemporaryDirectory() as folder:
    clips = write_corpus(Path(folder, "clips.txt"), 2)
    for preset in ("default", "radmmm"):
        url, flags = Path(folder, preset), ["--config", preset, "--workers", "1"]
        subprocess.run([sys.executable, "-m", "ttsstream_shard", clips, "--out", url, *flags], check=True)
        batch = (data := ttsstream.TTSDataset(url, batch_size=2)).largest_batch()
    resampled = {"audio.resampler": "sinc", "audio.sample_rate": 24_000}
    ttsstream.TTSDataset(Path(folder, "default"), batch_size=2, overrides=resampled).largest_batch()
    at_recipes_rate(np.zeros(4096, np.float32), 48_000, Audio(resampler="sinc"))  # as for decoded MP3
    monotonic_search(batch["attn_prior"], batch["input_lengths"], batch["output_lengths"])
    with suppress(ttsstream.SettingsError):  # without the extra librosa, whose kernels these are
        Vocoder(GRIFFIN_LIM, data.frontend.recipe).wav(batch["mel"][0].numpy())
