import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

from benchmarks.compare.check import check_workload
from benchmarks.compare.contenders.tasks import choose_batcher, make_sample
from benchmarks.compare.processes import can_run
from benchmarks.compare.setups import LHOTSE, WEBDATASET, WORKLOADS, Corpus, Setup
from benchmarks.corpus import BATCH_SIZE, Clip
from tests.helpers import ROOT, shared
from ttsstream.dsp.mel import filterbank, log_mel
from ttsstream.recipe.model import Mel


def compare(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.compare", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def first_table(report):
    return report.split("\n\n")[1].splitlines()[2:]


def test_the_comparison_says_why_it_skips(tmp_path):
    assert "has no metadata.csv" in compare(tmp_path)


@pytest.mark.slow
def test_the_comparison_runs_and_the_peers_give_our_features(tmp_path, seaweed):
    """The command fails if a contender's batch differs from our CPU features. Without a server, `seaweed` skips."""
    parts = [f"--only={part}" for part in ("loaders", "pitch", "conversion")]
    ratios = first_table(compare(shared("speech/ljspeech"), "--quick", "--out", tmp_path, *parts))
    results = json.loads((tmp_path / "results.json").read_text())

    assert len(ratios) == (15 if can_run(LHOTSE) else 14)
    assert results["pitch"]["identical_frames"] >= 0.999 * results["pitch"]["frames"]
    cached = [each for each in results["loaders"]["paths"].values() if each["source"] == "cache"]
    assert [each["turns"][0]["requests"] for each in cached] == [0, 0]
    assert "webdataset</text>" in (tmp_path / "loaders.svg").read_text()
    assert (tmp_path / "loaders.svg").stat().st_size < 40_000


@pytest.mark.slow
def test_the_workloads_run_and_the_peers_give_our_batches(tmp_path):
    rows = first_table(compare(shared("speech/ljspeech"), "--quick", "--out", tmp_path, "--only", "workloads"))
    results = json.loads((tmp_path / "results.json").read_text())["workloads"]

    assert len(rows) == len(WORKLOADS) + 1  # MP3 is packed too
    assert [round(results[each.name]["kbit_per_second"], -1) for each in WORKLOADS if each.format == "opus"] == [40]


@pytest.mark.parametrize(("task", "key"), [("f5", "mel"), ("vocos", "mel"), ("vocos", "audio"), ("tokens", "codes")])
def test_a_workload_takes_a_peers_batch_only_if_it_is_right(tmp_path, task, key):
    audio = np.random.default_rng(0).normal(0, 0.1, 20_000).astype(np.float32)
    soundfile.write(tmp_path / "clip.wav", audio, 24000, "FLOAT")
    np.save(tmp_path / "clip.npy", np.arange(80, dtype=np.int16).reshape(8, 10))
    mel = Mel(n_mels=100, fmax=None, scale="htk", norm="none")
    expected = {"audio": torch.from_numpy(audio), "mel": torch.from_numpy(log_mel(audio, 24000, mel))}
    torch.save({0: expected}, tmp_path / "expected.pt")
    corpus = Corpus(
        folder=tmp_path,
        rows=[Clip(tmp_path / ("clip.npy" if task == "tokens" else "clip.wav"), "ab")],
        shapes=[(79, 2)],
        filterbank=filterbank(24000, mel),
        workload=next(each for each in WORKLOADS if each.task == task),
        symbol_ids={"a": 1, "b": 2},
    )
    batch = choose_batcher(corpus)([make_sample(corpus, 0)] * BATCH_SIZE)

    check_workload(batch, Setup(WEBDATASET, corpus))
    batch[key][-1] *= 2
    with pytest.raises(ValueError, match="is not what"):
        check_workload(batch, Setup(WEBDATASET, corpus))


@pytest.mark.slow
def test_the_gpus_benchmark_runs_on_the_cpu():
    command = [sys.executable, "-m", "benchmarks.gpu", "--device=cpu", "--clips=40", "--steps=3"]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "loader, epoch 4: " in done.stdout and "trainer, tiny model: " in done.stdout
