"""The trainer as it runs on an accelerator. Each test runs on the CPU too, so that it cannot go stale unseen."""

import pytest
import torch

from tests.helpers import ROOT, run
from tests.train.runs import column, load, record, train
from ttsstream import TTSDataset
from ttsstream_train.checkpoints import load_model

pytestmark = pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)


def test_float32_gives_the_losses_of_the_cpu(corpus, tmp_path, device):
    train(corpus.url, tmp_path / "host", "--device cpu --steps 1")

    train(corpus.url, tmp_path / "device", f"--device {device} --device-features --no-amp --steps 1")

    for name in "mel_loss", "alignment_loss":
        assert column(tmp_path / "device", name) == pytest.approx(column(tmp_path / "host", name), rel=0.02)


@pytest.mark.parametrize("workers", [0, 2])
def test_mixed_precision_learns_and_resumes_on_the_cpu(corpus, tmp_path, device, workers):
    flags = "--set select.limit=8 --epochs-per-checkpoint 100 --steps"

    train(corpus.url, tmp_path, f"{flags} 40 --device {device} --amp --device-features --workers {workers}")
    train(corpus.url, tmp_path, f"{flags} 42 --device cpu")

    losses = column(tmp_path, "mel_loss")
    assert len(losses) == 42 and sum(losses[-4:]) < 0.9 * sum(losses[:4])
    assert (record(tmp_path)["earlier"][0]["peak_memory_bytes"]["device"] > 0) == (device == "cuda")
    assert all(weight.is_cpu for weight in load(tmp_path, 40)["weights"].values())


def test_attention_builds_no_plan_for_each_shape(corpus, tmp_path, device):
    train(corpus.url, tmp_path, f"--device {device} --steps 1")
    data = TTSDataset(corpus.url, batch_size=4, overrides={"batch.fields": None})
    batch = {name: value.to(device) if torch.is_tensor(value) else value for name, value in next(iter(data)).items()}
    model, _ = load_model(str(tmp_path))

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:  # noqa: SIM117
        with torch.autocast(device, torch.bfloat16):
            model.to(device)(batch)

    called = {event.name for event in profile.events()}
    assert "aten::scaled_dot_product_attention" in called
    assert not [name for name in called if "cudnn_attention" in name]


def test_two_ranks_take_the_batches_of_one(corpus, tmp_path, monkeypatch, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    flags = f"--device {device} --model tiny --global-batch 8 --steps"
    train(corpus.url, tmp_path / "one", f"{flags} 4")

    for steps in 2, 4:
        run("ttsstream-train", *f"--data {corpus.url} --output {tmp_path}/two --processes 2 {flags} {steps}".split())

    assert column(tmp_path / "two", "keys_digest") == column(tmp_path / "one", "keys_digest")


def test_the_example_of_an_own_trainer_resumes(corpus, tmp_path, monkeypatch, device):
    for name, value in {"DEVICE_TYPE": device, "DATA_URL": corpus.url, "OUTPUT_DIR": tmp_path}.items():
        monkeypatch.setenv(name, str(value))

    for steps in "3", "5":
        monkeypatch.setenv("STEPS", steps)
        said = run("ttsstream-launch", ROOT / "examples/own_trainer/train.py").stdout

    assert "Resuming after step 3" in said and load(tmp_path, 5)["loader"]["step"] == 5
