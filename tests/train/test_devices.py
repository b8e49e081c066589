"""Devices, precisions, and what else differs from node to node."""

import math
import resource
from functools import partial

import numpy as np
import pytest
import torch

from tests.train.runs import column, load, record, saved_steps, train
from ttsstream import Sampling, Shapes, StorageError, TTSDataset
from ttsstream.storage.store import Store
from ttsstream_train import devices
from ttsstream_train.model.fastpitch import FastPitch


def test_a_gpu_that_cannot_be_used_is_never_passed_over_in_silence(corpus, tmp_path, monkeypatch):
    rank = {"NUM_GPUS": "8", "LOCAL_RANK": "0"}
    monkeypatch.delenv("DEVICE_TYPE")
    monkeypatch.setattr(devices, "DRIVERS", dict.fromkeys(devices.DRIVERS, tmp_path / "absent"))

    assert "Training on the CPU" not in train(corpus.url, tmp_path, "--steps 1")
    assert "Training on the CPU, although NUM_GPUS is set" in train(corpus.url, tmp_path, "--steps 1", env=rank)
    assert "Training on the CPU" not in train(corpus.url, tmp_path, "--steps 1 --device cpu", env=rank)
    monkeypatch.setitem(devices.DRIVERS, "cuda", tmp_path)
    assert "although this node has a driver for cuda" in train(corpus.url, tmp_path, "--steps 1")
    assert "error: --device cuda: " in train(corpus.url, tmp_path, env={"DEVICE_TYPE": "cuda"}, code=1)
    assert "torch_npu is not installed" in train(corpus.url, tmp_path, "--device npu", code=1)


@pytest.mark.skipif(not hasattr(torch.backends.cuda, "enable_cudnn_sdp"), reason="needs a torch with that attention")
def test_taking_a_gpu_turns_cudnns_attention_off(monkeypatch):
    for name, answer in {"is_available": True, "device_count": 1, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    torch.backends.cuda.enable_cudnn_sdp(True)

    assert devices.take_device("cuda", 0, 1) == torch.device("cuda", 0)

    is_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert not is_enabled


def test_every_attention_mask_has_a_shape_that_ascend_takes(corpus, tmp_path, monkeypatch):
    attend, lengths = torch.nn.functional.scaled_dot_product_attention, set()

    def attend_as_ascend(query, key, value, attn_mask):
        batch, heads, length, _ = query.shape
        assert attn_mask.shape in [(batch, heads, length, length), (batch, 1, length, length), (1, 1, length, length)]
        lengths.add(length)
        return attend(query, key, value, attn_mask=attn_mask)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend_as_ascend)

    train(corpus.url, tmp_path, "--steps 1")

    assert len(lengths) > 2  # of tokens and of frames, in training and in validation


@pytest.mark.skipif(torch.__version__ < "2.5", reason="an earlier torch has no float16 on the CPU")
def test_without_bfloat16_it_scales_float16_and_resumes_with_that_scale(corpus, tmp_path, monkeypatch):
    flags = "--device cpu --set select.limit=8 --set select.max_seconds=0.6 --batch-size 2 --warmup-steps 1000"
    train(corpus.url, tmp_path / "plain", f"{flags} --steps 12")
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=2.0**22))  # far too high

    said = train(corpus.url, tmp_path / "whole", f"{flags} --amp --steps 12")
    for steps in (6, 12):
        train(corpus.url, tmp_path / "parts", f"{flags} --amp --steps {steps}")

    norms, saved = column(tmp_path / "whole", "gradient_norm"), load(tmp_path / "whole", 12)
    assert (
        0 < norms.count(None) == said.count("to lower float16's loss scale") == 22 - math.log2(saved["scaler"]["scale"])
    )
    assert norms[-1] == pytest.approx(column(tmp_path / "plain", "gradient_norm")[-1], rel=0.1)
    torch.testing.assert_close(load(tmp_path / "parts", 12)["weights"], saved["weights"], rtol=0, atol=0)


def test_a_refused_delete_does_not_end_the_run(corpus, tmp_path, monkeypatch):
    def refuse(store, name):
        raise StorageError("Access denied.")

    monkeypatch.setattr(Store, "remove", refuse)

    said = train(corpus.url, tmp_path, "--steps 3 --steps-per-checkpoint 1 --keep-checkpoints 2")

    assert saved_steps(tmp_path) == [1, 2, 3] and "cannot be deleted. Access denied." in said


def test_the_limit_of_open_files_is_raised(corpus, tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, hard))
    try:
        train(corpus.url, tmp_path, "--steps 1")
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == min(hard, 65536)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_budget_of_frames_sampling_and_shapes_give_the_datasets_batches(corpus, tmp_path, monkeypatch):
    seen, forward = [], FastPitch.forward
    monkeypatch.setattr(FastPitch, "forward", lambda model, batch: (seen.append(batch), forward(model, batch))[1])
    flags = "--max-frames 800 --set sampling.by=speaker --set sampling.weights.bass=3 --set shapes.frame_multiple=16"

    train(corpus.url, tmp_path, f"{flags} --steps 3")

    options = {"sampling": Sampling(by="speaker", weights={"bass": 3}), "shapes": Shapes(frame_multiple=16)}
    expected = TTSDataset(corpus.url, max_frames=800, **options)
    assert [batch["keys"] for batch in seen[:3]] == [batch["keys"] for batch in expected][:3]
    assert all(batch["mel"].shape[2] % 16 == 0 and batch["f0"].numel() <= 800 for batch in seen)
    assert sorted(key for batch in seen[3:] for key in batch["keys"]) == corpus.keys_where(split="val")
    assert record(tmp_path)["settings"]["global_batch"] is None


def test_under_a_budget_a_step_counts_as_a_batch_of_its_size_does(corpus, tmp_path):
    train(corpus.url, tmp_path / "budget", "--set select.limit=6 --steps 1 --max-frames 5000 --accumulation 2")
    train(corpus.url, tmp_path / "fixed", "--set select.limit=6 --steps 1 --batch-size 6")

    for name in ("utterances", "gradient_norm"):
        np.testing.assert_allclose(column(tmp_path / "budget", name), column(tmp_path / "fixed", name), rtol=1e-3)


@pytest.mark.slow
def test_a_compiled_model_trains_alike_and_its_run_goes_on_without_compiling(corpus, tmp_path):
    flags = "--set shapes.max_shapes=1 --steps"
    train(corpus.url, tmp_path / "plain", f"{flags} 3")
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]

    train(corpus.url, tmp_path / "compiled", f"{flags} 2 --compile")
    train(corpus.url, tmp_path / "compiled", f"{flags} 3")

    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before
    np.testing.assert_allclose(column(tmp_path / "compiled", "loss"), column(tmp_path / "plain", "loss"), rtol=1e-3)
