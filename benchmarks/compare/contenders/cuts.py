"""Lhotse on a workload's own tars: an indexed manifest of cuts, each of which points to its member of a tar.

It shuffles fully, and reads a member only when its batch is made. Whole clips are bucketed as in `shar`.
The manifest has each clip's peak, so that of a segment's clip only that part is decoded.
"""

import tarfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from lhotse import AudioSource, CutSet, MonoCut, Recording, SupervisionSegment, set_current_audio_backend
from lhotse.array import Array
from lhotse.dataset import DynamicBucketingSampler, DynamicCutSampler
from lhotse.shar.lazy_pointer import encode_pointer

from benchmarks.compare.contenders.features import BUFFER
from benchmarks.compare.contenders.shar import find_bucket_edges
from benchmarks.compare.contenders.tasks import Batch, IndexedClip, Row, Task
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE, F5_RATE, HOP


def write(corpus: Corpus) -> None:
    (corpus.folder / "cuts").mkdir()
    with CutSet.open_writer(corpus.folder / "cuts" / "cuts.jsonl") as writer:
        for path in sorted(corpus.folder.glob("tars/*.tar")):
            with tarfile.open(path) as tar:
                for member in (each for each in tar if not each.name.endswith(".json")):
                    end = member.offset_data + member.size
                    writer.write(_make_cut(corpus, Path(member.name).stem, encode_pointer(path, member.offset, end)))


def prepare(corpus: Corpus) -> None:
    set_current_audio_backend("LibsndfileBackend")


def loader(setup: Setup, endless: bool) -> Iterator[Batch]:
    corpus, task = setup.corpus, Task(setup.corpus)
    cuts = CutSet.from_file(corpus.folder / "cuts" / "cuts.jsonl", shuffle=True).repeat(preserve_id=True)
    options: dict[str, Any] = {"max_cuts": BATCH_SIZE, "rank": 0, "world_size": 1}
    if corpus.workload and corpus.workload.task == "vocos":
        sampler, load = DynamicCutSampler(cuts, **options), _open_row
    else:
        edges = find_bucket_edges(corpus, F5_RATE)
        sampler = DynamicBucketingSampler(cuts, duration_bins=edges, buffer_size=BUFFER, shuffle=True, **options)
        load = _load_row
    for batch in sampler:
        yield task.make_batch(map(load, batch))


def _make_cut(corpus: Corpus, key: str, pointer: str) -> Any:
    path, text = corpus.rows[int(key)]
    if path.suffix == ".npy":
        seconds = corpus.shapes[int(key) % len(corpus.shapes)][0] * HOP / F5_RATE
        codes = Array("shar_ptr_array", "", pointer, list(np.load(path).shape))
        cut = MonoCut(key, 0, seconds, 0, custom={"codes": codes})
    else:
        sound = soundfile.info(path)
        cut = Recording(key, [AudioSource("shar_ptr", [0], pointer)], sound.samplerate, sound.frames, sound.duration)
        cut = cut.to_cut()
        cut.peak = _measure_peak(path)
    cut.supervisions = [SupervisionSegment(key, key, 0, cut.duration, text=text)]
    return cut


@cache
def _measure_peak(path: Path) -> float:
    return float(abs(soundfile.read(path, dtype="float32")[0]).max())


def _open_row(cut: Any) -> Row:
    recording, rate = cut.recording, cut.sampling_rate

    def decode(start: int, end: int) -> Any:
        return recording.load_audio(offset=start / rate, duration=(end - start) / rate)[0]

    return Row(int(cut.id), cut.supervisions[0].text, IndexedClip(recording.num_samples, cut.peak, decode), rate)


def _load_row(cut: Any) -> Row:
    if cut.has_recording:
        return Row(int(cut.id), cut.supervisions[0].text, cut.load_audio()[0], cut.sampling_rate)
    return Row(int(cut.id), cut.supervisions[0].text, cut.load_codes())
