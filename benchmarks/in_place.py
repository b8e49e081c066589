"""Somebody's tars of MP3 and of WAV: the index's size, indexing, loading beside webdataset, and [text, codes].

python -m benchmarks.in_place [LJSPEECH_FOLDER]
"""

import io
import json
import os
import statistics
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.io.wavfile
import soundfile
import threadpoolctl
import torch
import webdataset

from benchmarks.compare.contenders.features import BUFFER, Features, collate
from benchmarks.cores import OWN_CORE
from benchmarks.corpus import BATCH_SIZE, DEFAULT_FOLDER, HOP, RATE, Clip, read_clips
from ttsstream import TTSDataset, TTSLoader, Utterance
from ttsstream.dsp.mel import filterbank
from ttsstream_shard import derive
from ttsstream_shard.cli import app

COPIES, TARS, ROUNDS = 17, 4, 5
CODECS = {"8 codebooks at 75 Hz": (8, 75), "1 codebook at 50 Hz": (1, 50)}


def write_tars(clips: list[Clip], kind: str, folder: Path) -> list[Path]:
    """Each copy's text is in another order, or the catalog would compress to nothing."""
    sounds, generator = [], np.random.default_rng(0)
    for path, _ in clips:
        soundfile.write(stream := io.BytesIO(), soundfile.read(path, dtype="int16")[0], RATE, format=kind)
        sounds.append(stream.getvalue())
    folder.mkdir()
    with webdataset.ShardWriter(str(folder / "%06d.tar"), maxcount=len(clips) * COPIES // TARS, verbose=0) as writer:
        for n in range(len(clips) * COPIES):
            text = " ".join(generator.permutation(clips[n % len(clips)].text.split()))
            labels = {"text": text, "speaker": f"S{n // 20:05d}", "language": "en", "dnsmos": generator.uniform(3, 4)}
            writer.write({"__key__": f"EN_B00000_W{n:06d}", kind: sounds[n % len(clips)], "json": labels})
    return sorted(folder.iterdir())


def index(tars: list[Path], out: Path, *flags: str) -> None:
    arguments = [str(tars[0].parent / "*.tar"), "--out", str(out), "--in-place", "--overwrite", "--workers", "1"]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        app([*arguments, "--columns", "dnsmos:number", "--set", "prior.kind=radmmm", *flags], standalone_mode=False)


def decode_alone(tars: list[Path]) -> None:
    for path in tars:
        with tarfile.open(path, "r|") as tar:
            for member in tar:
                if (file := tar.extractfile(member)) and not member.name.endswith(".json"):
                    soundfile.read(io.BytesIO(file.read()), dtype="float32")


def stock_batches(tars: list[Path], data: TTSDataset) -> Iterable[Any]:
    """The tars have no f0, so it gets zeros for nothing, while ours reads its sidecars."""
    symbols = {symbol: number for number, symbol in enumerate(data.frontend.symbols)}
    corpus: Any = SimpleNamespace(filterbank=np.array(filterbank(RATE, data.frontend.recipe.mel)), symbol_ids=symbols)
    features = Features(corpus)

    def item(sample: dict[str, Any]) -> dict[str, torch.Tensor]:
        if "wav" in sample:
            audio = scipy.io.wavfile.read(io.BytesIO(sample["wav"]))[1] * np.float32(1 / 32768)
        else:
            audio = soundfile.read(io.BytesIO(sample["mp3"]), dtype="float32")[0]
        pitch = np.zeros((2, 1 + len(audio) // HOP), np.float32)
        return features(0, audio, json.loads(sample["json"])["text"], pitch)

    samples = webdataset.WebDataset(list(map(str, tars)), shardshuffle=TARS).shuffle(BUFFER)
    return samples.batched(BATCH_SIZE, lambda some: collate(list(map(item, some))))  # type: ignore[no-any-return]


def against(ours: Callable[[], object], theirs: Callable[[], object], seconds: float) -> str:
    """They take turns, after a round to warm up."""
    times = np.array([[cpu_seconds(job) for job in (ours, theirs)] for _ in range(1 + ROUNDS)])[1:]
    ratios, (own, other) = times[:, 1] / times[:, 0], seconds / np.median(times, axis=0)
    return (
        f"{statistics.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f}); "
        f"{own:,.0f} and {other:,.0f} times real time"
    )


def cpu_seconds(job: Callable[[], object]) -> float:
    started = time.process_time()
    job()
    return time.process_time() - started


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def made_up_codes(books: int, hertz: int, utterance: Utterance) -> np.ndarray:
    return np.zeros((books, len(utterance.audio) * hertz // RATE), np.int16)


def measure(clips: list[Clip], kind: str, folder: Path) -> None:
    tars, out = write_tars(clips, kind, folder / "tars"), folder / "index"
    seconds, size = sum(soundfile.info(path).duration for path, _ in clips) * COPIES, sum(map(os.path.getsize, tars))
    index(tars, out)
    tables = sum(path.stat().st_size for name in ("index", "catalog") for path in out.glob(f"{name}-*"))
    print(
        f"{kind}, {size * 8 / seconds / 1000:.0f} kbit/s: the index and the catalog are {tables / size:.2%} of the tars"
    )
    without_f0 = partial(index, tars, folder / "plain", "--set", "f0.track=false")
    print(f"  indexing without f0 / decoding alone: {against(without_f0, partial(decode_alone, tars), seconds)}")
    data = TTSDataset(out, batch_size=BATCH_SIZE)
    loaders = partial(drain, TTSLoader(data)), partial(drain, stock_batches(tars, data))
    print(f"  loading / webdataset: {against(*loaders, seconds)}")
    for name, codec in CODECS.items():
        with redirect_stderr(io.StringIO()):
            derive(out, {"codes": partial(made_up_codes, *codec)})
        drain(
            loader := TTSLoader(TTSDataset(out, batch_size=BATCH_SIZE, overrides={"batch.fields": ["text", "codes"]}))
        )
        print(f"  [text, codes] with {name} reads {loader.stats()['bytes'] / size:.1%} of the tars' bytes", flush=True)


def main(corpus: Path) -> None:
    os.sched_setaffinity(0, OWN_CORE)
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    for kind in ("mp3", "wav") if (clips := read_clips(corpus)) else ():
        with tempfile.TemporaryDirectory() as folder:
            measure(clips, kind, Path(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DEFAULT_FOLDER)
